"""Fitting the text stage, and the predictor that holds it.

For each column and each text there are two ridges: one on the column's values, and one on what the
table's own model missed of them. A column keeps them only if they lower its held-out error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import cast

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Scalar
from kernfill.data.table import Table
from kernfill.data.text import Text
from kernfill.kernels.tfidf import MOST_CHARACTERS, TfIdf
from kernfill.learners.base import Estimate, HeldOut, TableFit, TablePredictor
from kernfill.learners.settings import Settings
from kernfill.learners.text.ridge import TextRidge, fit_ridge
from kernfill.learners.text.stack import Evidence, LabelStack, NumberStack
from kernfill.numerics.parallel import Resources, blas_threads
from kernfill.storable import stored

_LEAST_ROWS = 30  # with fewer texts, no gain can be told from chance
_MOST_ROWS = {"quick": 20_000, "normal": 100_000, "thorough": 400_000}  # time is linear in them
_CHARACTERS_A_ROW = 100  # of those, on average: fewer rows are taken if the texts are longer
_BYTES_A_CHARACTER = 200  # of the vocabulary and the features, while they are built
_MOST_RESIDUAL_OUTPUTS = 8  # with more, the ridge on residuals doubles the time and gains little
_LEAST_DEVIATIONS = 2.5  # standard errors by which text must lower a column's squared error


@stored("text.column")
@dataclass(frozen=True, eq=False)
class TextColumn:
    stack: NumberStack | LabelStack
    ridges: dict[str, tuple[TextRidge, TextRidge]]
    """By the name of the text."""


@stored("text.predictor")
@dataclass(frozen=True, eq=False)
class TextModel:
    base: TablePredictor
    corpora: dict[str, Text]
    """The texts of the fit that any column uses. The kernels are rebuilt from them."""
    columns: dict[int, TextColumn]

    def __getstate__(self) -> dict[str, object]:
        """What is cached is many times larger than what is stored."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(self.corpora)

    @cached_property
    def kernels(self) -> dict[str, TfIdf]:
        return {name: TfIdf(corpus.strings()) for name, corpus in self.corpora.items()}

    def estimate(
        self, codes: Floats, wanted: Bools, resources: Resources, texts: Sequence[Text] = ()
    ) -> Sequence[Estimate]:
        """Without `texts`, every row counts as having none."""
        estimates = list(self.base.estimate(codes, wanted, resources))
        asked = np.flatnonzero(wanted[:, list(self.columns)].any(axis=1))
        if not len(asked):
            return estimates
        blank = Text("", (), np.full(len(codes), -1))
        given = {text.name: text for text in texts}
        own = {name: given.get(name, blank)[asked] for name in self.corpora}
        features = {name: self.kernels[name](text.strings()) for name, text in own.items()}
        for column, model in self.columns.items():
            if (cells := wanted[asked, column]).any():
                guesses = [
                    [
                        ridge.predict(features[name][cells], self.kernels[name].fitted)
                        for ridge in pair
                    ]
                    for name, pair in model.ridges.items()
                ]
                present = np.array([own[name].present[cells] for name in model.ridges])
                evidence = Evidence(estimates[column], np.array(guesses), present)
                estimates[column] = model.stack.estimate(evidence)
        return estimates


@dataclass(frozen=True, eq=False)
class _TextFit(TableFit):
    shares: Sequence[dict[str, float]] = ()
    """For each column, the influence of the other columns and of the texts."""

    def influence_on(self, data: Table, target: int) -> dict[str, float]:
        return self.shares[target]


def with_text(fit: TableFit, table: Table, settings: Settings, resources: Resources) -> TableFit:
    """The fit with a stage for the table's texts; the fit itself if they help no column."""
    if not table.texts or settings.learner != "auto" or settings.kernel is not None:
        return fit
    chosen = _chosen_rows(table, settings, resources.memory)
    corpora = {text.name: text[chosen] for text in table.texts}
    places = np.full(len(table.codes), -1)
    places[chosen] = np.arange(len(chosen))
    kernels = {
        name: TfIdf(corpus.strings())
        for name, corpus in corpora.items()
        if corpus.present.sum() >= _LEAST_ROWS
    }

    def fit_column(column: int) -> tuple[TextColumn, HeldOut, Floats] | None:
        held, codes = fit.held_out[column], table.codes[chosen, column]
        held = held[np.flatnonzero(places[held.rows] >= 0)]
        return _fit_column(table.spaces[column], codes, held, places[held.rows], corpora, kernels)

    with blas_threads(1):
        found = resources.map(fit_column, range(len(table.names)), "Learning from text")
    columns, held_out, shares = {}, list(fit.held_out), []
    for column, own in enumerate(found):
        shares.append(fit.influence_on(table, column))
        if own is not None:
            columns[column], held_out[column], gains = own
            rest = (1 - gains.sum()) / (sum(shares[-1].values()) or 1)
            shares[-1] = {name: share * rest for name, share in shares[-1].items()}
            shares[-1] |= zip(own[0].ridges, gains, strict=True)
    if not columns:
        return fit
    used = [name for name in corpora if any(name in own.ridges for own in columns.values())]
    base = cast(TablePredictor, fit.predictor)
    model = TextModel(base, {name: corpora[name] for name in used}, columns)
    vars(model)["kernels"] = {name: kernels[name] for name in used}
    return _TextFit(model, held_out, fit.influence, common_spread=fit.common_spread, shares=shares)


def _chosen_rows(table: Table, settings: Settings, memory: int) -> Ints:
    """A sample in random order, which does not depend on the table's own."""
    contents, lengths = [], np.zeros(len(table.codes))
    for text in table.texts:
        ranks = np.argsort(np.argsort(np.array(text.values, object)))
        sizes = np.minimum([len(value) for value in text.values], MOST_CHARACTERS)
        contents.append(np.append(ranks, -1)[text.positions])
        lengths += np.append(sizes, 0)[text.positions]
    order = np.lexsort([*table.codes.T[np.argsort(table.names)[:64]], *contents])
    order = np.random.default_rng(settings.seed).permutation(order)
    most = _MOST_ROWS[settings.effort]
    characters = min(most * _CHARACTERS_A_ROW, memory // 2 // _BYTES_A_CHARACTER)
    return order[np.cumsum(lengths[order]) <= characters][:most]


def _fit_column(
    space: Scalar,
    codes: Floats,
    held: HeldOut,
    places: Ints,
    corpora: dict[str, Text],
    kernels: dict[str, TfIdf],
) -> tuple[TextColumn, HeldOut, Floats] | None:
    """With its new held-out cells, and the share of the column's error that each text removes.

    `codes` are the column's in the rows of the corpora, and `places` the held-out ones among them.
    """
    seen, base, truth = ~np.isnan(codes), held.estimate, codes[places]
    usable = [name for name in kernels if corpora[name].present[places].sum() >= _LEAST_ROWS]
    if not usable or base.codes is not None or np.ptp(truth) == 0:
        return None
    labels = len(space.labels)
    stack = LabelStack.of(codes[seen], labels) if labels else NumberStack.of(truth, base)
    targets, graded = stack.targets(codes), np.zeros(len(codes), bool)
    missed = np.zeros_like(targets)
    if targets.shape[1] <= _MOST_RESIDUAL_OUTPUTS:
        missed[places], graded[places] = stack.residuals(truth, base), True

    def stacked(evidence: Evidence) -> tuple[NumberStack | LabelStack, Estimate, Floats]:
        estimate = (fitted := stack.fitted(evidence, truth)).estimate(evidence)
        return fitted, estimate, np.sum(stack.residuals(truth, estimate) ** 2, axis=1)

    def evidence_of(texts: list[str]) -> Evidence:
        present = np.array([corpora[name].present[places] for name in texts])
        return Evidence(base, np.array([guesses[name] for name in texts]), present)

    ridges, guesses, gains = {}, {}, {}
    for name in usable:
        features, present = kernels[name].fitted, corpora[name].present
        direct, own = fit_ridge(features, targets, seen & present)
        residual, rest = fit_ridge(features, missed, graded & present)
        guesses[name] = own[places], rest[places]
        evidence = evidence_of([name])
        # Against a text that says nothing, since the stack can also gain by rescaling the base.
        mute = replace(evidence, guesses=np.zeros_like(evidence.guesses))
        gain = stacked(mute)[2] - stacked(evidence)[2]
        if gain.mean() > _LEAST_DEVIATIONS * gain.std() / np.sqrt(len(gain)):
            ridges[name], gains[name] = (direct, residual), gain.sum()
    if not ridges:
        return None
    fitted, estimate, errors = stacked(evidence_of(list(ridges)))
    shares = np.array(list(gains.values()))
    # Against all that is explained, by the table's own model too.
    explained = max(np.sum(targets[places] ** 2) - errors.sum(), shares.sum())
    return TextColumn(fitted, ridges), replace(held, estimate=estimate), shares / explained
