"""The public functions and classes."""

import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kernfill.data.building import Description
from kernfill.data.column import Fill, Guess
from kernfill.data.declared import Declared
from kernfill.errors import InputError, KernfillWarning
from kernfill.io import ReadOptions, read_sheet, write_whole
from kernfill.io.adapters import as_frame, is_a, is_empty_frame
from kernfill.kernels import Kernel
from kernfill.model.cells import CellsTable, joined
from kernfill.model.choices import checked_level, make_resources, make_settings, whole_number
from kernfill.model.decisions import Loss
from kernfill.model.file import write_model
from kernfill.model.inputs import (
    Input,
    Names,
    TableInput,
    fit_input,
    names,
    pairs,
    read_input,
    read_like,
    read_sides,
    run_notes,
    tokens_of,
)
from kernfill.model.relation import FittedRelation
from kernfill.model.runs import Run, reading_for, run_on
from kernfill.model.saving import Saved, load_saved
from kernfill.model.table import FittedTable
from kernfill.numerics.parallel import Resources, blas_threads

if TYPE_CHECKING:
    import pandas as pd

_BYTES_A_SAMPLED_CELL = 400


class Relation:
    """A function from tuples of entities to values, seen in some cells.

    `data` is a pandas, polars or Arrow table, a NumPy array, a path, a SciPy sparse matrix or a
    NetworkX graph. With neither `keys` nor `matrix`, a frame is a table of records.

    Args:
        keys: Two or more columns that name entities; for a matrix, names for its two axes.
        value: The column with the value, blank where it is to be filled. Several make a vector.
        matrix: Whether it is a wide matrix, whose first column (or pandas index) and header name
            the entities.
        same: Keys that name the same entities, as the two ends of an edge do.
        symmetric: Whether the order of those two keys does not matter.
        absent: "zero" for a list of true facts: what is not listed is presumed false.
        features: By key, a table about its entities, ids first. It may have gaps.
        similarity: By key, a square matrix, ids first and in the header.
        context: Columns that describe the cell itself, such as its time.
        combinations: "observed" fills a vector or a set only with combinations that occur.
        types: By column, a kind such as `Ordinal([...])` or "real:0..100", in place of a guess.
        ignore: Columns of a table, or of features, that are neither used nor filled.
        na: Further tokens for a gap, or a mapping from columns to theirs.
        not_applicable: Tokens for cells to leave alone, or a boolean mask of the data's shape.
        fill_limits: Whether a table's cells such as `<0.5` are filled too, within their limit.
    """

    def __init__(
        self,
        data: Any,
        keys: Names = None,
        value: Names = None,
        *,
        matrix: bool = False,
        same: Names = None,
        symmetric: bool = False,
        absent: str | None = None,
        features: Mapping[str, Any] | None = None,
        similarity: Mapping[str, Any] | None = None,
        context: Names = None,
        combinations: str = "all",
        types: Mapping[Any, Declared] | None = None,
        ignore: Names = None,
        na: Any = None,
        not_applicable: Any = None,
        fill_limits: bool = False,
    ) -> None:
        if absent not in (None, "zero") or combinations not in ("all", "observed"):
            raise InputError('absent is None or "zero", and combinations is "all" or "observed"')
        if not isinstance(types, Mapping | None):
            raise InputError('types go by column, as in types={"grade": "ordinal:C,B,A"}')
        mask = not_applicable if len(getattr(not_applicable, "shape", ())) == 2 else None
        tokens = tokens_of(not_applicable) if mask is None else ()
        description = Description(
            names(keys),
            names(value),
            matrix,
            names(same),
            symmetric,
            absent == "zero",
            names(context),
            combinations == "observed",
            {str(name): kind for name, kind in (types or {}).items()},
            names(ignore),
        )
        reading = ReadOptions(na=tokens_of(na), not_applicable=tokens)
        self._input = read_input(
            data, description, reading, pairs(features), pairs(similarity), fill_limits, mask
        )

    def __repr__(self) -> str:
        if isinstance(self._input, TableInput):
            sheet = self._input.sheet
            return f"<Relation: {len(sheet.blank_rows):,} rows × {len(sheet.columns):,} columns>"
        observed = self._input.built.observed
        axes = (f"{size:,} {key}" for key, size in zip(observed.keys, observed.shape, strict=True))
        return f"<Relation: {' × '.join(axes)} → {observed.space.kind}, {len(observed):,} observed>"


class Model:
    """A fitted table or relation, from `kernfill.fit` or `kernfill.load`. It never refits."""

    def __init__(self, saved: Saved, resources: Resources, own: Run | None = None) -> None:
        self._saved = saved
        self._resources = resources
        self._own = own

    def __repr__(self) -> str:
        fitted = self._saved.fitted
        what = "table" if isinstance(fitted, FittedTable) else "relation"
        return f"<Model: a {what}, fitted by {fitted.learner}>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what a model file holds: neither the user's frame nor a cluster."""
        resources = Resources(self._resources.jobs, self._resources.memory)
        return {"_saved": self._saved, "_resources": resources, "_own": None}

    @property
    def scores(self) -> "pd.DataFrame":
        """Held-out error beside the baseline's, and what each column or value leaned on."""
        import pandas as pd

        columns = ["column", "measure", "model", "baseline", "cells", "uses_baseline", "leans_on"]
        return pd.DataFrame([asdict(grade) for grade in self._saved.fitted.grades], columns=columns)

    def fill(self, data: Any = None) -> Any:
        """The fitted data, or other `data` like it, with its gaps filled and nothing else changed.

        A frame or an array comes back as the same type; a path, as a pandas frame.
        """
        if is_a(data, "dask.dataframe", "DataFrame"):
            return self._fill_partitions(data)
        if is_empty_frame(data):
            return data
        with blas_threads(self._resources.jobs):
            run = self._run(data)
            return _written(run, run.fills(self._resources))

    def sample(self, n: int, data: Any = None) -> list[Any]:
        """`n` copies with their gaps drawn at random, for multiple imputation. See `pool`."""
        with blas_threads(self._resources.jobs):
            run = self._run(data)
            draws = run.draws(whole_number("n", n, least=1), self._resources)
        return [_written(run, fills) for fills in draws]

    def predict(
        self,
        queries: Any = None,
        *,
        level: float = 0.9,
        known: Any = None,
        features: Mapping[str, Any] | None = None,
        similarity: Mapping[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """The cells table: each cell's value, with its interval or probability.

        Args:
            queries: For a table, further rows, whose gaps are predicted. For a relation, a frame
                of keys. By default, the gaps of the fitted data.
            level: The chance that an interval covers the truth.
            known: A few observed cells of entities that are new to the model, laid out as the
                fitted data was.
            features: By key, features of new entities.
            similarity: By key, a similarity matrix of the fitted and the new entities.
        """
        level, resources = checked_level(level), self._resources
        if is_empty_frame(queries):
            return _frame(self._saved.fitted.no_cells(resources))
        with blas_threads(resources.jobs):
            fitted = self._saved.fitted
            if isinstance(fitted, FittedTable) and known is None and not (features or similarity):
                if queries is None:
                    return _frame(fitted.cells(fitted.rows, level, resources))
                return _frame(self._run(queries).cells(level, resources))
            fitted = self._relation(known, features, similarity)
            if queries is None:
                return _frame(fitted.own_cells(level, resources))
            sheet = read_sheet(queries, reading_for(fitted, self._saved.reading))
            return _frame(fitted.queried_cells(sheet, level, resources))

    def top(self, k: int, per: str, *, known: Any = None) -> "pd.DataFrame":
        """For each entity of the key `per`, the `k` unobserved cells with the highest values."""
        with blas_threads(self._resources.jobs):
            fitted = self._relation(known, None, None)
            blocks = fitted.top(whole_number("k", k, least=1), per, 0.9, self._resources)
            return _frame(joined(list(blocks)))

    def suggest(self, k: int) -> "pd.DataFrame":
        """The `k` cells whose measurement would most reduce the error on the rest, best first."""
        count = whole_number("k", k, least=1)
        with blas_threads(self._resources.jobs):
            return _frame(self._saved.fitted.suggestions(count, self._resources))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page about the gaps, the fills and how good they are."""
        from kernfill.report.gathering import report_page

        with blas_threads(self._resources.jobs):
            write_whole(path, report_page(self._saved.fitted, self._own, self._resources))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file. Like any kernel model it holds observed values: share it as data."""
        write_model(path, self._saved)

    def _run(self, data: Any) -> Run:
        if data is None:
            if self._own is None:
                raise InputError(
                    "a saved model does not keep the frame that it was fitted on: pass the data, "
                    "as in model.fill(data)"
                )
            return self._own
        fitted = self._saved.fitted
        run = run_on(fitted, read_like(fitted, data, self._saved.reading), self._resources)
        warn_of(run.notes())
        return run

    def _relation(
        self, known: Any, features: Mapping[str, Any] | None, similarity: Mapping[str, Any] | None
    ) -> FittedRelation:
        fitted, reading = self._saved.fitted, self._saved.reading
        if not isinstance(fitted, FittedRelation):
            raise InputError("this model is of a table, which has no keys: fit a Relation instead")
        return fitted.knowing(
            None if known is None or is_empty_frame(known) else read_like(fitted, known, reading),
            read_sides(pairs(features), reading_for(fitted, reading)),
            read_sides(pairs(similarity), reading, square=True),
            self._resources,
        )

    def _fill_partitions(self, data: Any) -> Any:
        import dask

        alone = Model(self._saved, replace(self._resources.alone(), jobs=1))
        return data.map_partitions(_fill_partition, dask.delayed(alone), meta=data._meta)


def warn_of(notes: Sequence[Guess]) -> None:
    for note in notes:
        warnings.warn(str(note), KernfillWarning, stacklevel=3)


def _fill_partition(partition: Any, model: Model) -> Any:
    return model.fill(partition)


def _written(run: Run, fills: Sequence[Fill]) -> Any:
    written = run.sheet.filled(fills)
    return as_frame(run.sheet, fills) if isinstance(written, bytes) else written


def _frame(table: CellsTable) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(table).infer_objects()


def fit(
    data: Any,
    *,
    types: Mapping[Any, Declared] | None = None,
    ignore: Names = None,
    na: Any = None,
    not_applicable: Any = None,
    learner: str = "auto",
    solver: str = "auto",
    kernel: Kernel | str | None = None,
    value_kernel: Any = None,
    loss: Loss | None = None,
    C: float | None = None,
    learners_per: str | None = None,
    slack_groups: Any = None,
    effort: str = "normal",
    seed: int = 0,
    jobs: int | None = None,
    memory: int | str | None = None,
    client: Any = None,
) -> Model:
    """Learn from the observed cells of a table or a `Relation`. What is not given is tuned.

    Args:
        data: A `Relation`; or a table: a pandas, polars, Arrow or Dask frame, an array or a path.
        types: As for `Relation`, and so are `ignore`, `na` and `not_applicable`.
        learner: "auto", "least-squares", "mmr" or "mmmvm".
        solver: For the margin learners "coordinate", "frank-wolfe" or "frank-wolfe-line-search";
            for least squares "cholesky" or "conjugate-gradients".
        kernel: Between rows, or between the profiles of entities.
        value_kernel: Between values; for labels it may be a matrix, in their sorted order.
        loss: For a relation of labels, the cost `loss(true, filled)` that fills minimise.
        C: The margin learners' penalty. Least squares uses the ridge 1 / C.
        learners_per: MMMVM has a learner for each entity of this key; a table's are "row" and
            "column".
        slack_groups: For MMMVM, a label for each row of a long file, or each cell of a table or
            matrix. Cells with one label share a slack (the thesis's Remark 92).
        effort: "quick", "normal" or "thorough".
        seed: The same seed gives the same result.
        jobs: Threads; by default one a core.
        memory: The budget, in bytes or as "4GB"; by default 60% of the machine's.
        client: A `dask.distributed.Client` whose workers share the work.
    """
    resources = make_resources(jobs, memory, client)
    reading = {"types": types, "ignore": ignore, "na": na, "not_applicable": not_applicable}
    given = _input(data, reading, resources, seed)
    settings = make_settings(
        given,
        learner=learner,
        solver=solver,
        kernel=kernel,
        value_kernel=value_kernel,
        C=C,
        learners_per=learners_per,
        slack_groups=slack_groups,
        effort=effort,
        seed=seed,
    )
    run = fit_input(given, settings, resources, loss)
    warn_of(run_notes(run))
    whole = not is_a(data, "dask.dataframe", "DataFrame")
    return Model(Saved.of(run, given.reading), resources, run if whole else None)


def fill(data: Any, **options: Any) -> Any:
    """The data with its gaps filled, of the same type, dtypes and index. Options are `fit`'s."""
    for name in options.keys() - inspect.signature(fit).parameters.keys():
        if name in inspect.signature(Relation).parameters:
            raise InputError(f"{name} describes the data: fill kernfill.Relation(data, {name}=...)")
    model = fit(data, **options)
    return model.fill(data if is_a(data, "dask.dataframe", "DataFrame") else None)


def load(
    path: str | os.PathLike[str], *, jobs: int | None = None, memory: int | str | None = None
) -> Model:
    """Open a model file. No code in it can run."""
    resources = make_resources(jobs, memory)
    return Model(load_saved(path, resources.memory), resources)


def evaluate(
    data: Any,
    *,
    observed: float | Sequence[float] = 0.8,
    repeats: int = 3,
    holdout: Names = None,
    plot: str | os.PathLike[str] | None = None,
    compare: Mapping[str, Mapping[str, Any]] | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """Hide cells, fill them and score the fills, beside the classical baselines.

    The result has a row for each share observed, method and measure, with the `mean` and the
    standard deviation (`spread`) over the repeats.

    Args:
        observed: The shares of the known cells that stay in view.
        holdout: Keys whose entities are hidden whole, to measure cold start.
        plot: A file for the picture of each measure against the share observed.
        compare: By name, the options of several methods, to run on the same splits.
        options: As for `fit`.
    """
    import pandas as pd

    from kernfill.io import write_whole
    from kernfill.model.evaluation import evaluate_input
    from kernfill.report.curves import curves_image, image_format

    picture = None if plot is None else image_format(plot)
    resources = make_resources(*(options.pop(name, None) for name in ("jobs", "memory", "client")))
    reading = {
        name: options.pop(name, None) for name in ("types", "ignore", "na", "not_applicable")
    }
    given = _input(data, reading, resources, options.get("seed", 0))
    methods = {name: {**options, **own} for name, own in (compare or {}).items()}
    methods = methods or {options.get("learner", "auto"): options}
    results = evaluate_input(given, methods, observed, repeats, holdout, resources)
    if plot is not None and picture is not None:
        write_whole(plot, curves_image(results, picture))
    return pd.DataFrame(results)


def _input(data: Any, reading: dict[str, Any], resources: Resources, seed: int) -> Input:
    if isinstance(data, Relation):
        for name in (name for name, value in reading.items() if value is not None):
            raise InputError(f"this Relation has been read already: give {name} to Relation(...)")
        return data._input
    if is_a(data, "dask.dataframe", "DataFrame"):
        share = resources.memory / _BYTES_A_SAMPLED_CELL / max(len(data) * len(data.columns), 1)
        sample = data if share >= 1 else data.sample(frac=share, random_state=np.uint32(seed))
        data = sample.compute()
    return Relation(data, **reading)._input
