"""Fitted tables and relations become imputers, which hold the same result of validation."""

import numpy as np

from kernfill.model.migrations import Graph, Record


def migrate(graph: Graph) -> None:
    for relation in graph.records("fitted.relation"):
        old, space = relation["validated"], relation["observed"]["space"]
        old.pop("influence")
        parts = space.fields.get("parts", (space,))
        estimate, truth = old.pop("held_out"), old.pop("truth").reshape(-1, len(parts))
        calibrations = old.pop("calibrations") or (None,)
        sizes = [len(part.fields.get("labels", "1")) for part in parts]
        pieces = np.split(estimate["scores"], np.cumsum(sizes)[:-1], axis=1)
        targets = []
        for calibration, scores, codes in zip(calibrations, pieces, truth.T, strict=True):
            decoded = estimate["codes"] if len(parts) == 1 else None
            own = Record("estimate", **{**estimate.fields, "scores": scores, "codes": decoded})
            held_out = Record("held-out", rows=np.arange(len(codes)), estimate=own)
            targets.append(
                Record("target", calibration=calibration, held_out=held_out, truth=codes)
            )
        old["targets"] = tuple(targets)
    for table in graph.records("fitted.table"):
        columns, targets = table.pop("columns"), []
        for column, codes in zip(columns, table["rows"]["codes"].T, strict=True):
            held_out, calibration = column["held_out"], column["baseline_calibration"]
            fallback = Record("fallback", scores=column["baseline"], calibration=calibration)
            measured = {"held_out": held_out, "truth": codes[held_out["rows"]]}
            targets.append(
                Record("target", calibration=column["calibration"], fallback=fallback, **measured)
            )
        predictor = table.pop("predictor")
        table["validated"] = Record(
            "validated",
            learner=table.pop("learner"),
            predictor=predictor if columns else None,
            targets=tuple(targets),
            grades=tuple(column["grade"] for column in columns),
        )
    graph.rename_fields("model", fitted="imputer")
    graph.rename_fields("fitted.relation", notes="guesses")
    graph.rename_class("fitted.relation", "imputer.relation")
    graph.rename_class("fitted.table", "imputer.table")
