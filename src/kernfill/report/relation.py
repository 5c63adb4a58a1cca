"""The report of a relation."""

from dataclasses import replace

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.data.observations import Cells, Observations
from kernfill.data.repeats import find_cells
from kernfill.data.spaces import Binary, Number, Scalar
from kernfill.learners.base import Estimate, Source
from kernfill.model.imputer import Run
from kernfill.model.relation import RelationImputer
from kernfill.numerics.parallel import Resources
from kernfill.report import measures, sections
from kernfill.report.content import Listing, Picture, Report
from kernfill.uncertainty.summary import at_most

_MOST_CELLS_STUDIED = 20_000
_SHOWN_ENTITIES = 80
_SHOWN_LAYERS = 6


@sections.gathered.register
def relation_report(fitted: RelationImputer, run: Run | None, resources: Resources) -> Report:
    observed, fit, codings = fitted.observed, fitted.validated, fitted.layout.values.codings
    blank = fitted.blank if run is None else run.queries.cells[run.queries.blank]
    studied = blank[at_most(np.arange(len(blank)), _MOST_CELLS_STUDIED)]
    estimate = Estimate.stacked(list(fitted.estimates(studied, resources, spread=True)))
    parts = estimate.parts(observed.space)
    seen = observed.targets[:: 1 + len(observed) // _MOST_CELLS_STUDIED].T

    errors = np.zeros(len(studied))
    for calibration, part in zip(fit.calibrations, parts, strict=False):
        errors += calibration.uncertainty(part) if len(part) else 0
    least_certain = studied[np.argsort(-errors)[: max(1, sections.LEAST_CERTAIN // len(parts))]]
    cold = (
        np.mean(estimate.source != Source.MODEL)
        if len(estimate) and any(g.leans_on for g in fit.grades)
        else 0.0
    )
    warning = (
        f"Fills extrapolate: {cold:.1%} of them concern an entity with no observed cell, and rest "
        "on its features or on averages alone."
    )
    pictures, caption = _pictures(fitted, resources)
    return Report(
        title=sections.title(run),
        facts=[
            (" × ".join(f"{size:,}" for size in observed.shape), " × ".join(observed.keys)),
            (f"{len(observed):,}", "facts listed" if observed.absent_zero else "cells observed"),
            *([] if observed.absent_zero else [(f"{len(blank):,}", "gaps filled")]),
            *sections.gain_fact(fitted.grades[: 1 if observed.absent_zero else None]),
        ],
        warnings=[warning] if cold else [],
        gaps=_coverage(observed, blank),
        scores=[sections.score(grade) for grade in fitted.grades[: sections.MOST_ROWS]],
        scores_left_off=max(0, len(fitted.grades) - sections.MOST_ROWS),
        distributions=[
            measures.distribution(coding, values, part.decoded(coding.space))
            for coding, values, part in zip(codings, seen, parts, strict=True)
            if len(part)
        ][: sections.MOST_FIGURES],
        reliabilities=sections.reliabilities(fitted, range(len(codings))[: sections.MOST_FIGURES]),
        least_certain=sections.least_certain(fitted.cells_at(least_certain, 0.9, resources)),
        pictures=pictures,
        pictures_caption=caption,
        reading=sections.reading(fitted.readings(run)),
        notes=sections.notes(run),
    )


def _coverage(observed: Observations, blank: Cells) -> Listing:
    """The median number of cells known of the entity at an observed cell, and at a gap."""
    rows = []
    for axis, (key, size) in enumerate(zip(observed.keys, observed.shape, strict=True)):
        counts = _cell_counts(observed, axis)
        at_gaps = f"{np.median(counts[blank.index[:, axis]]):,.0f}" if len(blank) else ""
        at_observed = f"{np.median(counts[observed.cells.index[:, axis]]):,.0f}"
        rows.append((key, f"{size:,}", f"{np.sum(counts[:size] == 0):,}", at_observed, at_gaps))
    header = ("Key", "Entities", "With no cell", "Cells known, where observed", "Where missing")
    return Listing(header, rows)


def _cell_counts(observed: Observations, axis: int) -> Ints:
    """For each entity, on all axes that name it; and a last 0 for an unknown one."""
    named = observed.cells.index[:, observed.axes_like(axis)]
    return np.bincount(named.ravel(), minlength=observed.shape[axis] + 1)


def _pictures(fitted: RelationImputer, resources: Resources) -> tuple[list[Picture], str]:
    """The best-observed corner of the first two axes; layer by layer, if there are any."""
    observed = fitted.observed
    shared = [axis for axis in range(len(observed.keys)) if len(observed.axes_like(axis)) > 1]
    down, across = shared[:2] or sorted(np.argsort(observed.shape, kind="stable")[-2:].tolist())
    rows = _arranged(fitted, down)
    columns = rows if shared else _arranged(fitted, across)
    others = [axis for axis in range(len(observed.keys)) if axis not in (down, across)]
    sample = observed.cells.index[:: 1 + len(observed) // _MOST_CELLS_STUDIED][:, others]
    layers, counts = np.unique(sample, axis=0, return_counts=True)
    spaces = observed.spaces
    panels: list[Picture] = []
    for layer in layers[np.argsort(-counts, kind="stable")[: max(1, _SHOWN_LAYERS // len(spaces))]]:
        index = np.empty((len(rows) * len(columns), len(observed.keys)), dtype=np.int32)
        index[:, down], index[:, across] = (
            np.repeat(rows, len(columns)),
            np.tile(columns, len(rows)),
        )
        index[:, others] = layer
        cells = fitted.layout.canonical(Cells.at(index, len(observed.context_names)))
        found = find_cells(observed, cells.index)
        estimate = Estimate.stacked(list(fitted.estimates(cells, resources, spread=False)))
        names = [observed.entities(axis).ids[at] for axis, at in zip(others, layer, strict=True)]
        parts = estimate.parts(observed.space)[:_SHOWN_LAYERS]
        for at, (coding, part) in enumerate(zip(fitted.layout.values.codings, parts, strict=False)):
            known = observed.targets[found, at]
            grid = coding.to_values(np.where(found >= 0, known, _brightness(coding.space, part)))
            title = ", ".join([*names, coding.name] if len(spaces) > 1 or not names else names)
            labels = not isinstance(coding.space, Number | Binary)
            shape, keys = (len(rows), len(columns)), (observed.keys[down], observed.keys[across])
            panels.append(Picture(title, grid.reshape(shape), *keys, categories=labels))
    if len(set(spaces)) == 1:
        scale = min(p.grid.min() for p in panels), max(p.grid.max() for p in panels)
        panels = [replace(panel, scale=scale) for panel in panels]
    caption = (
        f"The {len(rows)} by {len(columns)} best-observed entities, with similar ones side by side"
    )
    if len(panels) > 1:
        return panels, f"{caption}: the main layers, observed and filled cells together."
    seen = np.where(found.reshape(panels[0].grid.shape) >= 0, panels[0].grid, np.nan)
    pair = [replace(panels[0], title="observed", grid=seen), replace(panels[0], title="completed")]
    return pair, f"{caption}. White cells were not observed."


def _arranged(fitted: RelationImputer, axis: int) -> Ints:
    """The entities with the most cells, along the main direction in which they differ."""
    observed = fitted.observed
    counts = _cell_counts(observed, axis)[:-1]
    chosen = np.argsort(-counts, kind="stable")[:_SHOWN_ENTITIES]
    vectors = fitted.validated.predictor.entity_vectors(axis)[chosen]
    if not vectors.size:
        return chosen
    main = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)[0][:, 0]
    return chosen[np.argsort(main, kind="stable")]


def _brightness(space: Scalar, estimate: Estimate) -> Floats:
    """A number, the chance of a yes, or a label's code."""
    if isinstance(space, Binary):
        return np.clip((1 + estimate.scores[:, 1] - estimate.scores[:, 0]) / 2, 0, 1)
    if isinstance(space, Number):
        return np.clip(estimate.scores[:, 0], *space.bounds)
    return estimate.decoded(space)
