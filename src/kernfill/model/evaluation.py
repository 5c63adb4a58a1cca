"""`evaluate`: every method on the same splits, over shares observed and repeats."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from kernfill.arrays import Bools
from kernfill.data.building import axis_of
from kernfill.data.declared import choices
from kernfill.data.rules import rules_of
from kernfill.errors import InputError
from kernfill.learners.base import Estimate
from kernfill.learners.classical import relation_baselines, table_baselines
from kernfill.learners.popularity import Popularity
from kernfill.learners.settings import Settings
from kernfill.model import measures
from kernfill.model.choices import make_settings, settled, whole_number
from kernfill.model.decisions import Loss
from kernfill.model.imputer import Run
from kernfill.model.inputs import Names, names
from kernfill.model.measures import LISTWISE, Measures
from kernfill.model.ranking import fact_measures
from kernfill.model.relation import RelationImputer
from kernfill.model.table import TableImputer
from kernfill.numerics.parallel import Resources, blas_threads, no_progress

Round = tuple[float, Sequence[int]]
"""The share observed, and a seed."""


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


def _table_round(
    imputer: TableImputer, methods: Mapping[str, _Method], resources: Resources, round_: Round
) -> dict[str, Measures]:
    share, rng = round_[0], np.random.default_rng(round_[1])
    truth = imputer.rows.codes
    hidden = measures.hide_in_table(truth, share, rng)
    rows = replace(imputer.rows, codes=np.where(hidden, np.nan, truth), wanted=hidden)
    table, asked = imputer.schema.table(rows), [np.flatnonzero(own) for own in hidden.T]
    # Rules found with the hidden cells in view would give them away.
    options, structure = imputer.schema.rules.options, rows.order or rows.structure
    rules = rules_of(imputer.codings, rows.codes, structure, options)
    imputer = replace(imputer, schema=replace(imputer.schema, rules=rules))
    estimates = {}
    for name, method in methods.items():
        settings = method.on(~hidden[imputer.rows.informative])
        fitted = replace(imputer, rows=rows).fitted(settings, resources, None)
        estimates[name] = fitted.column_estimates(rows, resources)
    estimates |= table_baselines(table, asked, rng)
    found = {
        name: measures.table_measures(table.spaces, truth, asked, own)
        for name, own in estimates.items()
    }
    return {**found, LISTWISE: {"rows kept": float(np.isfinite(rows.codes).all(1).sum())}}


def _relation_round(
    imputer: RelationImputer,
    holdout: Sequence[int],
    methods: Mapping[str, _Method],
    resources: Resources,
    round_: Round,
) -> dict[str, Measures]:
    share, rng, observed = round_[0], np.random.default_rng(round_[1]), imputer.observed
    kept, scored = measures.hide_in_relation(observed, share, holdout, rng)
    trained, tested = observed.subset(kept), observed.subset(scored)
    # Which facts are hidden is the very thing to find, so their fit is not told of them.
    unfitted = replace(
        imputer, observed=trained, blank=tested.cells[: 0 if trained.absent_zero else None]
    )
    fits = {
        name: unfitted.fitted(own.on(kept), resources, own.loss) for name, own in methods.items()
    }
    groups = measures.entity_groups(trained, tested)
    results: dict[str, Measures] = defaultdict(dict)
    if trained.absent_zero:
        scorers: dict[str, Any] = {name: fit.validated.predictor for name, fit in fits.items()}
        scorers["popularity"] = Popularity(trained)
        for (name, scorer), (suffix, group) in product(scorers.items(), groups.items()):
            found = fact_measures(scorer, trained, tested.cells[group], resources)
            results[name] |= {key.replace("_", " ") + suffix: v for key, v in found.items()}
        return results
    estimates = {
        name: Estimate.stacked(list(fit.estimates(tested.cells, resources, spread=False)))
        for name, fit in fits.items()
    }
    estimates |= relation_baselines(trained, tested.cells, rng)
    units = [coding.unit for coding in imputer.codings]
    for (name, estimate), (suffix, group) in product(estimates.items(), groups.items()):
        found = measures.relation_measures(tested.subset(group), estimate[group], units)
        results[name] |= {key + suffix: figure for key, figure in found.items()}
    first = observed.cells.index[:, 0]
    return {**results, LISTWISE: {"rows kept": len(np.setdiff1d(first, first[~kept]))}}


def evaluate_input(
    given: Run,
    methods: Mapping[str, Mapping[str, Any]],
    observed: float | Sequence[float],
    repeats: int,
    holdout: Names,
    resources: Resources,
) -> list[dict[str, Any]]:
    """A record for each share observed, method and measure. `methods` gives each one's options."""
    shares = _shares(observed)
    for options in methods.values():
        own = _checked(options)
        given, _ = settled(given, own, resources, bool(names(holdout) or options.get("loss")))
    chosen = {
        name: _Method(make_settings(given, **_checked(options)), options.get("loss"))
        for name, options in methods.items()
    }
    seed = next(iter(chosen.values())).settings.seed
    repeated = range(whole_number("repeats", repeats, least=1))
    rounds = [(share, [seed, repeat]) for share in shares for repeat in repeated]
    at_once = resources.client is not None
    each = resources.alone() if at_once else replace(resources, progress=no_progress)
    imputer = given.imputer
    if isinstance(imputer, RelationImputer):
        axes = [axis_of(imputer.keys, key, "--holdout") for key in names(holdout)]
        work = partial(_relation_round, imputer, axes, chosen, each)
    elif names(holdout):
        raise InputError("--holdout names a key of a relation: give --keys too")
    elif isinstance(imputer, TableImputer) and imputer.codings:
        work = partial(_table_round, imputer, chosen, each)
    else:
        raise InputError(
            f"no column of {given.sheet.source} can be learned: see `kernfill inspect`"
        )
    with blas_threads(resources.jobs):
        results = replace(resources, jobs=1).spread(work, rounds, "Evaluating")
    figures = defaultdict(list)
    for (share, _), result in zip(rounds, results, strict=True):
        for method, found in result.items():
            for measure, figure in found.items():
                figures[share, method, measure].append(figure)
    return [
        {
            "observed": share,
            "method": method,
            "measure": measure,
            "mean": float(np.mean(own)),
            "spread": float(np.std(own, ddof=1)) if len(own) > 1 else np.nan,
        }
        for (share, method, measure), own in figures.items()
    ]


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """A method's options, but for its loss."""
    known = [*list(inspect.signature(make_settings).parameters)[1:], "loss"]
    for name in options.keys() - set(known):
        raise InputError(f"{name!r} is not an option of a method: {choices(name, known)}")
    return {name: value for name, value in options.items() if name != "loss"}


def _shares(observed: float | Sequence[float]) -> list[float]:
    shares = np.atleast_1d(observed).tolist()
    if not shares or not all(isinstance(share, float) and 0 < share < 1 for share in shares):
        raise InputError(f"the shares observed lie between 0 and 1, as 0.2 does; not {observed!r}")
    return list(dict.fromkeys(shares))
