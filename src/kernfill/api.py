"""The public functions and classes, and the few further ones that the command line needs.

Only the names in `kernfill.__all__` are promised to users.
"""

import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kernfill.data.building import Description
from kernfill.data.column import Fill, Guess
from kernfill.data.declared import Declared
from kernfill.data.role_guessing import RoleChoices
from kernfill.data.rules import RuleOptions
from kernfill.errors import InputError, Note
from kernfill.io import ReadOptions, read_sheet, write_whole
from kernfill.io.adapters import as_frame, is_a, is_empty_frame
from kernfill.io.parts import FrameParts
from kernfill.kernels import Kernel
from kernfill.learners.base import Learner
from kernfill.learners.registry import MARGIN_LEARNERS, learner_for
from kernfill.model import inputs
from kernfill.model.cells import CellsTable, joined
from kernfill.model.choices import checked_level, make_resources, settled, whole_number
from kernfill.model.decisions import Loss
from kernfill.model.evaluation import evaluate_input
from kernfill.model.file import model_bytes
from kernfill.model.imputer import Run
from kernfill.model.inputs import Names, ReadAs, names
from kernfill.model.migrations.pickles import from_pickle, to_pickle
from kernfill.model.on_workers import Filler, ShardedImputer, Unread
from kernfill.model.relation import RelationImputer
from kernfill.model.saving import Saved, load_saved
from kernfill.model.sensitivity import Departure, Drawn
from kernfill.numerics.parallel import Resources, blas_threads

if TYPE_CHECKING:
    import pandas as pd

_FILLING = ("add_rows", "longest_gap", "past_only")
_DESCRIBING = (
    "types",
    "ignore",
    "na",
    "not_applicable",
    "time",
    "group",
    "place",
    "rules",
    "missing",
)
_BYTES_A_SAMPLED_CELL = 400
"""What a cell costs through a whole fit, which decides how much of a Dask frame is sampled."""


class Relation:
    """A function from tuples of entities to values, seen in some cells.

    `data` is a pandas, polars or Arrow table, a NumPy array, a path, a SciPy sparse matrix or a
    NetworkX graph. With neither `keys` nor `matrix`, a frame is a table of records. With `keys`, a
    Dask frame or a large folder of Parquet files is read only by `fit`: given a `client`, on its
    workers, which then keep the cells.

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
        time: The column, key or index that says when a row is; or its parts, as year, month and
            day. None guesses it, and False uses none; likewise for `group`, `place` and `rules`.
        group: The column that says whose a row is, such as a patient; nested, outermost first.
        place: Two columns of coordinates: latitude and longitude, or x and y.
        rules: What every row obeys, such as "admitted <= discharged". They are never run as code.
        missing: "low", where a value is missing because it is low.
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
        time: Names | bool = None,
        group: Names | bool = None,
        place: Names | bool = None,
        rules: Any = None,
        missing: str | None = None,
    ) -> None:
        if absent not in (None, "zero") or combinations not in ("all", "observed"):
            raise InputError('absent is None or "zero", and combinations is "all" or "observed"')
        if not isinstance(types, Mapping | None):
            raise InputError('types go by column, as in types={"grade": "ordinal:C,B,A"}')
        mask = not_applicable if len(getattr(not_applicable, "shape", ())) == 2 else None
        tokens = inputs.tokens_of(not_applicable) if mask is None else ()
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
            fill_limits=fill_limits,
            roles=RoleChoices(*map(inputs.named, (time, group, place))),
            rules=RuleOptions.of(rules),
            missing=missing,
        )
        source = ReadAs.of(data)
        na, tokens = (
            source.options.na + inputs.tokens_of(na),
            source.options.not_applicable + tokens,
        )
        self._reading = replace(source.options, na=na, not_applicable=tokens)
        sides = inputs.pairs(features), inputs.pairs(similarity)

        def describe(data: Any) -> Run:
            return inputs.described(data, description, self._reading, *sides, mask)

        self._unread = None
        if mask is None:
            self._unread = Unread.of(source.data, description, self._reading, describe)
        if self._unread is None:
            self._run = describe(source.data)

    def __repr__(self) -> str:
        if (unread := self._unread) is not None and "_run" not in vars(self):
            return f"<Relation: {' × '.join(unread.given.keys)}, in parts that are yet to be read>"
        return f"<Relation: {self._run.imputer.summary(self._run)}>"

    @cached_property
    def _run(self) -> Run:
        """As it is read in this process."""
        assert self._unread is not None
        return self._unread.describe(self._unread.parts.whole(None))

    def _read(self, resources: Resources, obstacle: str | None = None) -> Run:
        """On the workers if it can be. An `obstacle` is what needs the cells in this process."""
        if self._unread is None or resources.client is None:
            return self._run
        return self._unread.described(resources, obstacle)


class Model:
    """A fitted table or relation, from `kernfill.fit` or `kernfill.load`. It never refits."""

    def __init__(
        self, saved: Saved, resources: Resources, own: Run | None = None, dask_frame: Any = None
    ) -> None:
        self._saved = saved
        self._resources = resources
        self._own = own
        self._dask_frame = dask_frame
        """Of a relation that was fitted with a client."""

    def __repr__(self) -> str:
        imputer = self._saved.imputer
        return f"<Model: a {imputer.shape}, fitted by {imputer.validated.learner}>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what a model file holds: neither the user's frame nor a cluster."""
        jobs, memory = self._resources.jobs, self._resources.memory
        return {"content": to_pickle(_as_stored(self)), "jobs": jobs, "memory": memory}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._saved, self._own, self._dask_frame = from_pickle(*state["content"]), None, None
        self._resources = Resources(state["jobs"], state["memory"])

    @property
    def scores(self) -> "pd.DataFrame":
        """Held-out error beside the baseline's, and what each column or value leaned on."""
        import pandas as pd

        columns = ["column", "measure", "model", "baseline", "cells", "uses_baseline", "leans_on"]
        return pd.DataFrame(
            [asdict(grade) for grade in self._saved.imputer.scores], columns=columns
        )

    def fill(
        self,
        data: Any = None,
        *,
        add_rows: bool = False,
        longest_gap: Any = None,
        past_only: bool = False,
    ) -> Any:
        """The fitted data, or other `data` like it, with its gaps filled and nothing else changed.

        A frame or an array comes back as the same type; a path, as a pandas frame. The Dask frame
        of a `Relation` comes back as one if the fit had a `client`.

        Args:
            add_rows: Whether the time steps or visits that have no row get one.
            longest_gap: Longer outages stay empty: a duration such as "6h", or a number of steps.
            past_only: Whether no fill may use a later row.
        """
        if data is None and self._own is None and not (add_rows or longest_gap or past_only):
            data = self._dask_frame
        if is_a(data, "dask.dataframe", "DataFrame"):
            return self._fill_partitions(data)
        if is_empty_frame(data):
            return data
        with blas_threads(self._resources.jobs):
            run = applied(self, data, add_rows, longest_gap, past_only)
            filled = _written(run, run.fills(self._resources))
        if data is not None or self._dask_frame is None:
            return filled
        import dask.dataframe

        return dask.dataframe.from_pandas(filled, self._dask_frame.npartitions, sort=False)

    def sample(
        self,
        n: int,
        data: Any = None,
        *,
        add_rows: bool = False,
        shift: Mapping[Any, Any] | None = None,
        where: str | None = None,
        reference: Mapping[Any, Any] | None = None,
    ) -> list[Any]:
        """`n` copies with their gaps drawn at random, for multiple imputation. See `pool`.

        Args:
            shift: By column, what to add to its draws; for labels, to their log odds, as in
                `{"score": -2, "status": {"relapse": 1}}`.
            where: A condition on the rows that are shifted, such as "arm == 'drug'".
            reference: For jump to reference, the arm that dropouts follow: `{"arm": "placebo"}`.
        """
        departure = Departure(() if shift is None else (shift,), where, reference)
        with blas_threads(self._resources.jobs):
            run = applied(_with_its_cells(self, "drawing"), data, add_rows)
            draws = run.draws(whole_number("n", n, least=1), self._resources, departure)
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
            return _frame(self._saved.imputer.no_cells(resources))
        with blas_threads(resources.jobs):
            model = self._at_hand() if queries is None or known is not None else self
            imputer = knowing(model, known, features, similarity)._saved.imputer
            if queries is None:
                return _frame(imputer.cells(None, level, resources))
            source = ReadAs.of(queries)
            sheet = read_sheet(source.data, imputer.reading(self._saved.reading(source.options)))
            cells, notes = imputer.queried(sheet, level, resources)
        _warn_of(notes)
        return _frame(cells)

    def top(
        self, k: int, per: str, *, known: Any = None, level: float = 0.9, entities: Any = None
    ) -> "pd.DataFrame":
        """For each entity of the key `per`, or each of its `entities`, the `k` unobserved cells
        with the highest values."""
        ids = None if entities is None else names(entities)
        if ids == ():
            raise InputError("entities is empty: name some, or leave it out to have all")
        count, level = whole_number("k", k, least=1), checked_level(level)
        with blas_threads(self._resources.jobs):
            imputer = knowing(self._at_hand(), known)._saved.imputer
            return _frame(joined(list(imputer.top(count, per, ids, level, self._resources))))

    def suggest(self, k: int) -> "pd.DataFrame":
        """The `k` cells whose measurement would most reduce the error on the rest, best first."""
        count = whole_number("k", k, least=1)
        with blas_threads(self._resources.jobs):
            imputer = _with_its_cells(self, "suggesting")._saved.imputer
            return _frame(imputer.suggestions(count, self._resources))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page about the gaps, the fills and how good they are."""
        model = _with_its_cells(self, "a report")
        write_whole(path, report_bytes(model, model._own))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file. Like any kernel model it holds observed values: share it as data."""
        write_whole(path, file_bytes(self))

    def _at_hand(self) -> "Model":
        imputer = self._saved.imputer.at_hand(self._resources)
        return Model(replace(self._saved, imputer=imputer), self._resources)

    def _fill_partitions(self, data: Any) -> Any:
        import dask

        if (own := filler(self, ReadOptions())) is not None:
            return own.lazily(data)
        alone = Model(self._saved, self._resources.alone())
        return data.map_partitions(_fill_partition, dask.delayed(alone), meta=data._meta)


def fit(
    data: Any,
    *,
    types: Mapping[Any, Declared] | None = None,
    ignore: Names = None,
    na: Any = None,
    not_applicable: Any = None,
    time: Names | bool = None,
    group: Names | bool = None,
    place: Names | bool = None,
    rules: Any = None,
    missing: str | None = None,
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
        types: As for `Relation`, and so are `ignore`, `na`, `not_applicable`, `time`, `group`,
            `place`, `rules` and `missing`.
        learner: "auto", "least-squares", "mixed" (for rows in groups), "mmr" or "mmmvm".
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
    reading |= {"time": time, "group": group, "place": place, "rules": rules, "missing": missing}
    relation = _relation(data, reading, resources, seed)
    method = {"learner": learner, "solver": solver, "kernel": kernel, "value_kernel": value_kernel}
    method |= {"C": C, "learners_per": learners_per, "slack_groups": slack_groups}
    method |= {"effort": effort, "seed": seed}
    with blas_threads(resources.jobs):
        obstacle = f"--learner {learner}" if learner in MARGIN_LEARNERS else None
        read = relation._read(resources, obstacle if kernel in (None, "auto") else "--kernel")
        given, settings = settled(read, method, resources, by_keys=loss is not None)
        run = replace(given, imputer=given.imputer.fitted(settings, resources, loss))
    _warn_of(run.notes())
    sampled = is_a(data, "dask.dataframe", "DataFrame") or isinstance(run.imputer, ShardedImputer)
    parts = relation._unread.parts if relation._unread and client is not None else None
    frame = parts.data if isinstance(parts, FrameParts) else None
    return Model(Saved.of(run, relation._reading), resources, None if sampled else run, frame)


def fill(data: Any, **options: Any) -> Any:
    """The data with its gaps filled, of the same type, dtypes and index.

    Options are those of `fit` and of `Model.fill`.
    """
    for name in options.keys() - inspect.signature(fit).parameters.keys():
        if name in inspect.signature(Relation).parameters:
            raise InputError(f"{name} describes the data: fill kernfill.Relation(data, {name}=...)")
    filling = {name: options.pop(name) for name in _FILLING if name in options}
    model = fit(data, **options)
    return model.fill(data if is_a(data, "dask.dataframe", "DataFrame") else None, **filling)


def load(
    path: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    memory: int | str | None = None,
    client: Any = None,
) -> Model:
    """Open a model file. No code in it can run."""
    resources = make_resources(jobs, memory, client)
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

    from kernfill.report.curves import curves_image, image_format

    picture = None if plot is None else image_format(plot)
    resources = _popped_resources(options)
    reading = {name: options.pop(name, None) for name in _DESCRIBING}
    given = _relation(data, reading, resources, options.get("seed", 0))._read(
        resources, "evaluating"
    )
    methods = {name: {**options, **own} for name, own in (compare or {}).items()}
    methods = methods or {options.get("learner", "auto"): options}
    results = evaluate_input(given, methods, observed, repeats, holdout, resources)
    if plot is not None and picture is not None:
        write_whole(plot, curves_image(results, picture))
    return pd.DataFrame(results)


def described(relation: Relation, **options: Any) -> tuple[Run, Learner[Any] | None, int]:
    """How the data is read under `fit`'s options; its learner; and the bytes that this needs."""
    resources = _popped_resources(options)
    run, settings = settled(relation._read(resources, "this command"), options, resources)
    if not run.imputer.codings:
        return run, None, 0
    learner = learner_for(dataset := run.imputer.dataset, settings, resources)
    return run, learner, learner.memory(dataset, settings, resources)


def applied(
    model: Model,
    data: Any = None,
    add_rows: bool = False,
    longest_gap: Any = None,
    past_only: bool = False,
) -> Run:
    """The model with the sheet that it is to fill: by default, the one that it was fitted on."""
    if data is None:
        model = _with_its_cells(model, "one frame of all the rows")
    imputer, source, run = model._saved.imputer, ReadAs.of(data), model._own
    if data is not None:
        sheet = imputer.read(source.data, model._saved.reading(source.options))
    elif run is not None:
        sheet = run.sheet
    else:
        raise InputError(
            "a saved model does not keep the frame that it was fitted on: pass the data, "
            "as in model.fill(data)"
        )
    if run is None or data is not None or add_rows:
        run = imputer.applied(
            imputer.with_absent_rows(sheet) if add_rows else sheet, model._resources
        )
        _warn_of(run.imputer.notes(run))
    if longest_gap is not None or past_only:
        before, run = len(run.used), imputer.limited(run, longest_gap, past_only)
        _warn_of(run.used[before:])
    return run


def knowing(
    model: Model,
    known: Any,
    features: Mapping[str, Any] | None = None,
    similarity: Mapping[str, Any] | None = None,
) -> Model:
    """The model with new entities folded in."""
    if known is None and not features and not similarity:
        return model
    imputer, reading = model._saved.imputer, model._saved.reading(ReadOptions())
    grown = imputer.knowing(
        None if known is None or is_empty_frame(known) else imputer.read(known, reading),
        inputs.read_sides(inputs.pairs(features), imputer.reading(reading)),
        inputs.read_sides(inputs.pairs(similarity), reading, square=True),
        model._resources,
    )
    return Model(replace(model._saved, imputer=grown), model._resources)


def saved(model: Model) -> Saved:
    return model._saved


def file_bytes(model: Model) -> bytes:
    return model_bytes(_as_stored(model))


def notes(model: Model) -> list[Guess]:
    """What a user must hear about the data that it was fitted on."""
    if model._own is None:
        return [guess for guess in model._saved.imputer.guesses if guess.notable]
    return model._own.notes()


def read_here(relation: Relation, resources: Resources, purpose: str) -> Relation:
    """The relation, with its cells in this process even if there is a cluster."""
    here = copy(relation)
    here._run, here._unread = relation._read(resources, purpose), None
    return here


def filler(model: Model, reading: ReadOptions) -> Filler | None:
    """For a model that was fitted on workers: how they fill parts, read with these options."""
    imputer = model._saved.imputer
    if isinstance(imputer, ShardedImputer):
        return imputer.filler(model._resources)
    if not isinstance(imputer, RelationImputer) or imputer.observed.whole:
        return None
    return Filler(imputer, imputer.reading(model._saved.reading(reading)), model._resources.alone())


def report_bytes(model: Model, run: Run | None, drawn: Drawn | None = None) -> bytes:
    from kernfill.report import report_page

    imputer = (run or model._saved).imputer
    if isinstance(imputer, RelationImputer):
        imputer.check_whole("a report")
    with blas_threads(model._resources.jobs):
        return report_page(imputer, run, model._resources, drawn)


def _with_its_cells(model: Model, purpose: str) -> Model:
    """Those that are on workers are read into this process, if its memory allows."""
    if (run := model._saved.imputer.gathered(model._resources, purpose)) is None:
        return model
    return Model(replace(model._saved, imputer=run.imputer), model._resources, run)


def _as_stored(model: Model) -> Saved:
    return replace(model._saved, imputer=model._saved.imputer.as_stored(model._resources))


def _popped_resources(options: dict[str, Any]) -> Resources:
    return make_resources(*(options.pop(name, None) for name in ("jobs", "memory", "client")))


def _warn_of(notes: Sequence[Guess]) -> None:
    for note in notes:
        warnings.warn(str(note), Note, stacklevel=3)


def _fill_partition(partition: Any, model: Model) -> Any:
    return model.fill(partition)


def _written(run: Run, fills: Sequence[Fill]) -> Any:
    written = run.sheet.filled(fills)
    stored = isinstance(written, bytes | dict | partial)  # a file, a folder, a database's table
    return as_frame(run.sheet, fills) if stored else written


def _frame(table: CellsTable) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(table).infer_objects()


def _relation(data: Any, reading: dict[str, Any], resources: Resources, seed: int) -> Relation:
    if isinstance(data, Relation):
        for name in (name for name, value in reading.items() if value is not None):
            raise InputError(f"this Relation has been read already: give {name} to Relation(...)")
        return data
    if is_a(data, "dask.dataframe", "DataFrame"):
        share = resources.memory / _BYTES_A_SAMPLED_CELL / max(len(data) * len(data.columns), 1)
        sample = data if share >= 1 else data.sample(frac=share, random_state=np.uint32(seed))
        # Each partition is filled alone, so its rows must not lean on each other.
        if any(reading[name] for name in ("time", "group", "place")):
            raise InputError(
                "time, group and place need a whole table: call .compute() on it first"
            )
        data, reading = sample.compute(), {**reading, "time": False, "group": False, "place": False}
    return Relation(data, **reading)
