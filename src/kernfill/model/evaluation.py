"""`evaluate`: every method on the same splits, over shares observed and repeats."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from kernfill.arrays import Bools
from kernfill.data.building import axis_of
from kernfill.data.declared import choices
from kernfill.data.layout import Layout
from kernfill.data.observations import Observations
from kernfill.data.schema import Rows, Schema
from kernfill.errors import InputError
from kernfill.learners.base import Estimate
from kernfill.learners.classical import relation_baselines, table_baselines
from kernfill.learners.links.grading import fact_measures
from kernfill.learners.links.popularity import Popularity
from kernfill.learners.settings import Settings
from kernfill.model import measures as evaluation
from kernfill.model.choices import make_settings, whole_number
from kernfill.model.decisions import Loss
from kernfill.model.inputs import Input, Names, TableInput, names
from kernfill.model.measures import LISTWISE, Measures
from kernfill.model.relation import FittedRelation
from kernfill.model.table import FittedTable
from kernfill.numerics.parallel import Resources, blas_threads, no_progress


@dataclass(frozen=True)
class _Method:
    settings: Settings
    loss: Loss | None

    def on(self, kept: Bools) -> Settings:
        """Its settings for a fit on these of the observed cells."""
        groups = self.settings.slack_groups
        return (
            self.settings if groups is None else replace(self.settings, slack_groups=groups[kept])
        )


@dataclass(frozen=True, eq=False)
class _TableRounds:
    schema: Schema
    rows: Rows
    methods: Mapping[str, _Method]
    resources: Resources

    def __call__(self, round_: tuple[float, Sequence[int]]) -> dict[str, Measures]:
        share, rng = round_[0], np.random.default_rng(round_[1])
        truth = self.rows.codes
        hidden = evaluation.hide_in_table(truth, share, rng)
        rows = replace(self.rows, codes=np.where(hidden, np.nan, truth), wanted=hidden)
        table, asked = self.schema.table(rows.codes), [np.flatnonzero(own) for own in hidden.T]
        estimates = {}
        for name, method in self.methods.items():
            settings = method.on(~hidden[self.rows.informative])
            fitted = FittedTable.of(rows, self.schema, settings, self.resources)
            estimates[name] = fitted.column_estimates(rows, self.resources)
        estimates |= table_baselines(table, asked, rng)
        measures = {
            name: evaluation.table_measures(table.spaces, truth, asked, found)
            for name, found in estimates.items()
        }
        return {**measures, LISTWISE: {"rows kept": float(np.isfinite(rows.codes).all(1).sum())}}


@dataclass(frozen=True, eq=False)
class _RelationRounds:
    layout: Layout
    observed: Observations
    holdout: Sequence[int]
    methods: Mapping[str, _Method]
    resources: Resources

    def __call__(self, round_: tuple[float, Sequence[int]]) -> dict[str, Measures]:
        share, rng = round_[0], np.random.default_rng(round_[1])
        kept, scored = evaluation.hide_in_relation(self.observed, share, self.holdout, rng)
        trained, tested = self.observed.subset(kept), self.observed.subset(scored)
        # Which facts are hidden is the very thing to find, so their fit is not told of them.
        asked = tested.cells[:0] if trained.absent_zero else tested.cells
        fits = {
            name: FittedRelation.on(self.layout, trained, asked, m.on(kept), self.resources, m.loss)
            for name, m in self.methods.items()
        }
        groups = evaluation.entity_groups(trained, tested)
        measures: dict[str, Measures] = defaultdict(dict)
        if trained.absent_zero:
            scorers: dict[str, Any] = {name: fit.validated.predictor for name, fit in fits.items()}
            scorers["popularity"] = Popularity(trained)
            for (name, scorer), (suffix, group) in product(scorers.items(), groups.items()):
                found = fact_measures(scorer, trained, tested.cells[group], self.resources)
                measures[name] |= {key.replace("_", " ") + suffix: v for key, v in found.items()}
            return measures
        estimates = {
            name: Estimate.stacked(list(fit.estimates(tested.cells, self.resources, spread=False)))
            for name, fit in fits.items()
        }
        estimates |= relation_baselines(trained, tested.cells, rng)
        units = [coding.unit for coding in self.layout.values.codings]
        for (name, estimate), (suffix, group) in product(estimates.items(), groups.items()):
            found = evaluation.relation_measures(tested.subset(group), estimate[group], units)
            measures[name] |= {key + suffix: figure for key, figure in found.items()}
        first = self.observed.cells.index[:, 0]
        return {**measures, LISTWISE: {"rows kept": len(np.setdiff1d(first, first[~kept]))}}


def evaluate_input(
    given: Input,
    methods: Mapping[str, Mapping[str, Any]],
    observed: float | Sequence[float],
    repeats: int,
    holdout: Names,
    resources: Resources,
) -> list[dict[str, Any]]:
    """A record for each share observed, method and measure. `methods` gives each one's options."""
    shares = _shares(observed)
    chosen = {name: _method(given, options) for name, options in methods.items()}
    seed = next(iter(chosen.values())).settings.seed
    repeated = range(whole_number("repeats", repeats, least=1))
    rounds = [(share, [seed, repeat]) for share in shares for repeat in repeated]
    at_once = resources.client is not None
    each = resources.alone() if at_once else replace(resources, progress=no_progress)
    work: _TableRounds | _RelationRounds
    if isinstance(given, TableInput):
        if names(holdout) or not given.schema.codings:
            raise InputError(
                "--holdout names a key of a relation: give --keys too"
                if names(holdout)
                else f"no column of {given.sheet.source} can be learned: see `kernfill inspect`"
            )
        work = _TableRounds(given.schema, given.schema.read(given.sheet), chosen, each)
    else:
        layout = given.built.layout
        axes = [axis_of(layout.keys, key, "--holdout") for key in names(holdout)]
        work = _RelationRounds(layout, given.built.observed, axes, chosen, each)
    with blas_threads(resources.jobs):
        results = replace(resources, jobs=1).spread(work, rounds, "Evaluating")
    figures = defaultdict(list)
    for (share, _), result in zip(rounds, results, strict=True):
        for method, measures in result.items():
            for measure, figure in measures.items():
                figures[share, method, measure].append(figure)
    return [
        {
            "observed": share,
            "method": method,
            "measure": measure,
            "mean": float(np.mean(found)),
            "spread": float(np.std(found, ddof=1)) if len(found) > 1 else np.nan,
        }
        for (share, method, measure), found in figures.items()
    ]


def _method(given: Input, options: Mapping[str, Any]) -> _Method:
    known = [*list(inspect.signature(make_settings).parameters)[1:], "loss"]
    for name in options.keys() - set(known):
        raise InputError(f"{name!r} is not an option of a method: {choices(name, known)}")
    settings = make_settings(given, **{k: v for k, v in options.items() if k != "loss"})
    return _Method(settings, options.get("loss"))


def _shares(observed: float | Sequence[float]) -> list[float]:
    shares = np.atleast_1d(observed).tolist()
    if not shares or not all(isinstance(share, float) and 0 < share < 1 for share in shares):
        raise InputError(f"the shares observed lie between 0 and 1, as 0.2 does; not {observed!r}")
    return list(dict.fromkeys(shares))
