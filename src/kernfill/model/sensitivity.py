"""Sensitivity analysis: draws under a stated departure from "missing at random".

Delta adjustment (Rubin, 1977) moves what has been drawn, so it serves every predictor, and the
copies of one seed differ between two shifts by the shift alone.
"""

import numbers
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import softmax

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.coding import Coding
from kernfill.data.column import Fill, Sheet
from kernfill.data.declared import choices
from kernfill.data.observations import Cells, Observations
from kernfill.data.rules import rows_where
from kernfill.data.spaces import Categorical, Date, Number, Ordinal, Ratio, Real
from kernfill.errors import InputError, KernfillWarning
from kernfill.model.decoding import Decoder, RowDecoder
from kernfill.uncertainty.labels import LabelCalibration, pick

_NOTABLY_STOPPED = 0.05
"""The share of a shift that a column's bounds may absorb without a warning."""


@dataclass(frozen=True, eq=False)
class Departure:
    """The arguments of `Model.sample` that say how the gaps differ from like observed cells."""

    shifts: Sequence[Mapping[Any, Any]] = ()
    """Several, for a tipping point, are each applied to the same draws."""
    where: str | None = None
    reference: Mapping[Any, Any] | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(shift, Mapping) for shift in self.shifts):
            raise InputError('shift goes by column, as in shift={"score": -2}')
        if not isinstance(self.where, str | None):
            raise InputError("where is a condition in text, as in where=\"arm == 'drug'\"")
        if self.where is not None and not any(self.shifts):
            raise InputError("where chooses the rows to shift: give a shift too, or leave it out")
        if self.reference is not None and not (
            isinstance(self.reference, Mapping) and len(self.reference) == 1
        ):
            raise InputError('reference names one arm, as in reference={"arm": "placebo"}')

    def check(self, codings: Sequence[Coding], sheet: Sheet) -> list[tuple[Coding, Floats]]:
        """Refuse a mistake before any work. Returns the unmodelled columns that `where` names."""
        for shift in self.shifts:
            _deltas(shift, codings)
        self.reference_arm(codings)
        names = {coding.name for coding in codings}
        others = [
            _as_condition(sheet, at)
            for at, name in enumerate(sheet.names)
            if name and name in (self.where or "") and name not in names
        ]
        known = [*codings, *(coding for coding, _ in others)]
        self._chosen(known, np.zeros((0, len(known))))
        return others

    def nothing_drawn(self, count: int) -> list[list[Fill]]:
        if self.shifts or self.reference:
            message = "there is no gap to shift: if visits have no row, add them with --add-rows"
            warnings.warn(message, KernfillWarning, stacklevel=5)
        return [[] for _ in range(count * max(len(self.shifts), 1))]

    def reference_arm(self, codings: Sequence[Coding]) -> tuple[int, float] | None:
        """For jump to reference: the column of the arms, and the code of the reference arm."""
        for name, label in (self.reference or {}).items():
            at = _position(codings, name, "hold the arms")
            return at, _code(codings[at], label)
        return None

    def of_rows(
        self,
        copies: Sequence[Floats],
        codings: Sequence[Coding],
        decoder: RowDecoder,
        seed: int,
        conditions: Sequence[tuple[Coding, Floats]],
    ) -> Iterator[Floats]:
        """A table's copies, decoded. Under a rule, the other gaps of a row follow a shifted one."""
        decoded, left = decoder.draws(copies, seed), decoder.deduction.left
        if not self.shifts:
            return iter(decoded)
        pairs = zip(decoded, copies, strict=True)
        whole = [np.where(np.isnan(own), drawn, own) for own, drawn in pairs]
        gaps = Decoder(decoder.spaces, left.gaps, lambda _: decoder.predict(left))
        columns = list(_deltas(self.shifts[0], codings))
        constant = _constant_in_groups(whole[0], left.structure.groups)
        firm = replace(decoder, firm=frozenset([*columns, *constant]))
        shifted = self.shifted(whole, codings, gaps, seed, conditions)
        return (copy for own in shifted for copy in firm.draws(own, seed))

    def shifted(
        self,
        copies: Sequence[Floats],
        codings: Sequence[Coding],
        decoder: Decoder,
        seed: int,
        conditions: Sequence[tuple[Coding, Floats]],
    ) -> Iterator[Sequence[Floats]]:
        """For each shift, the copies (records, targets) with the decoder's wanted cells moved.

        `where` sees each copy as it was drawn, and the further columns of `conditions`.
        """
        if not self.shifts:
            yield copies
            return
        known = [*codings, *(coding for coding, _ in conditions)]
        further = [codes for _, codes in conditions]
        chosen = [self._chosen(known, np.column_stack([copy, *further])) for copy in copies]
        probabilities = cache(partial(_probabilities, decoder))
        for shift in self.shifts:
            shifted = [copy.copy() for copy in copies]
            for at, delta in _deltas(shift, codings).items():
                coding, wanted, moved, stopped = codings[at], decoder.wanted[:, at], 0, 0.0
                for number, (copy, rows) in enumerate(zip(shifted, chosen, strict=True)):
                    own = rows & wanted & np.isfinite(copy[:, at])
                    luck = np.random.default_rng([seed, number, at]).random((2, len(copy)))[:, own]
                    moved += int(own.sum())
                    if coding.space.labelled:
                        chances = probabilities(at)[own[wanted]]
                        copy[own, at] = _tilted_labels(copy[own, at], chances, delta, luck)
                    elif delta[0]:
                        copy[own, at], lost = _added(copy[own, at], coding, delta[0], luck[0])
                        stopped += lost
                _warn_unless_felt(coding.name, moved, stopped, self.where)
            yield shifted

    def _chosen(self, codings: Sequence[Coding], codes: Floats) -> Bools:
        if self.where is None:
            return np.ones(len(codes), dtype=bool)
        return rows_where(self.where, codings, codes)


@dataclass(frozen=True, eq=False)
class Drawn:
    """Copies, with what a report must say about them."""

    copies: Sequence[Sequence[Fill]]
    departure: Departure
    groups: Sequence[str]
    """The columns that name groups, outermost first."""


def key_columns(observed: Observations, cells: Cells) -> list[tuple[Coding, Floats]]:
    """A relation's keys as columns of labels, so that `where` can name them."""
    return [
        (
            Coding(key, "text", Categorical(observed.entities(axis).ids)),
            np.where(cells.index[:, axis] >= 0, cells.index[:, axis], np.nan),
        )
        for axis, key in enumerate(observed.keys)
    ]


def _constant_in_groups(codes: Floats, groups: Ints | None) -> list[int]:
    """Columns such as a patient's baseline, which no rule may move in one row to make room."""
    if groups is None:
        return []
    codes, own = codes[groups[:, -1] >= 0], groups[groups[:, -1] >= 0, -1]
    _, first, inverse = np.unique(own, return_index=True, return_inverse=True)
    return np.flatnonzero(~(np.abs(codes - codes[first[inverse]]) > 0).any(axis=0)).tolist()


def _as_condition(sheet: Sheet, position: int) -> tuple[Coding, Floats]:
    column, ids = sheet.columns[position], sheet.ids(position)
    if column.holds in ("number", "date"):
        space = Date() if column.holds == "date" else Real()
        return Coding(column.name, column.holds, space), column.values
    return Coding(column.name, "text", Categorical(ids.names)), np.where(
        ids.codes < 0, np.nan, ids.codes
    )


def _deltas(shift: Mapping[Any, Any], codings: Sequence[Coding]) -> dict[int, Floats]:
    """By target: a number's one delta, or a change in the log odds of each label."""
    deltas = {}
    for name, given in shift.items():
        at = _position(codings, name, "be shifted")
        coding, labels = codings[at], codings[at].labels or ()
        if not coding.space.labelled:
            deltas[at] = np.array([_finite(given, name)])
        elif isinstance(given, Mapping):
            deltas[at] = np.zeros(len(labels))
            for label, delta in given.items():
                deltas[at][int(_code(coding, label))] = _finite(delta, name)
        elif coding.space.binary and coding.names_its_yes:
            deltas[at] = np.array([0.0, _finite(given, name)])
        else:
            raise InputError(
                f"{name} holds labels: name the one whose log odds to shift, as in "
                f"shift={{{name!r}: {{{labels[-1]!r}: 1}}}} or --shift '{name}:{labels[-1]}=1'"
            )
    return deltas


def _added(codes: Floats, coding: Coding, delta: float, luck: Floats) -> tuple[Floats, float]:
    """The codes (cells,) plus `delta` of the column's units; and how many shifts the bounds took.

    A value between two legal ones goes to either by chance, or a small shift would be rounded away.
    """
    space = coding.space
    assert isinstance(space, Number)
    step = getattr(space, "step", 1.0 if space.discrete else coding.step)
    drawn, (low, high) = coding.numbers(codes), coding.bounds
    if isinstance(space, Ratio):
        low = max(low, step or drawn.min(initial=np.inf) / 2)
    values = np.clip(drawn + delta, low, high)
    lost = float(np.sum(np.abs(drawn + delta - values)) / abs(delta))
    if isinstance(space, Ordinal):
        place = np.interp(values, space.points, np.arange(len(space.points)))
        return space.points[np.floor(place + luck).astype(np.intp)], lost
    if step:
        values = np.floor(np.round(values / step, 6) + luck) * step
    return space.legal(coding.to_codes(values)), lost


def _tilted_labels(codes: Floats, chances: Floats, deltas: Floats, luck: Floats) -> Floats:
    """Turn draws from `chances` (cells, labels) into draws from chances × exp(deltas).

    It is the maximal coupling of the two, so as few cells as possible change their label.
    """
    chances = np.maximum(chances, 1e-300)
    tilted = softmax(np.log(chances) + deltas, axis=1)
    drawn = np.arange(len(codes)), codes.astype(np.intp)
    gained = np.maximum(tilted - chances, 0)
    leaves = (luck[0] * chances[drawn] > tilted[drawn]) & gained.any(axis=1)
    return np.where(leaves, pick(gained, luck[1] * gained.sum(axis=1)), codes)


def _probabilities(decoder: Decoder, at: int) -> Floats:
    """(wanted cells of one target, labels)."""
    places, space = np.flatnonzero(decoder.wanted[:, at]), decoder.spaces[at]
    chances = np.ones((len(places), len(getattr(space, "labels", ()))))
    for block in decoder.predict(True):
        if block.target == at and block.limits is None:
            own, estimate = block.calibration, block.estimate
            found = own.probabilities(estimate) if isinstance(own, LabelCalibration) else None
            rows = np.searchsorted(places, block.places)
            chances[rows] = estimate.scores if found is None else found
    return chances / chances.sum(axis=1, keepdims=True)


def _warn_unless_felt(name: str, cells: int, stopped: float, where: str | None) -> None:
    if cells == 0:
        rows = "" if where is None else f" where {where}"
        message = f"{name} has no gap{rows}, so its shift changed nothing"
    elif stopped > _NOTABLY_STOPPED * cells:
        message = (
            f"the bounds of {name} stopped {stopped / cells:.0%} of its shift: if it may pass "
            f"them, fit with --type '{name}=real'"
        )
    else:
        return
    warnings.warn(message, KernfillWarning, stacklevel=6)


def _position(codings: Sequence[Coding], name: object, role: str) -> int:
    names = [coding.name for coding in codings]
    if str(name) not in names:
        raise InputError(
            f"{name!r} is no column of the model, so it cannot {role}: {choices(str(name), names)}"
        )
    return names.index(str(name))


def _code(coding: Coding, label: Hashable) -> float:
    if coding.labels is None:
        raise InputError(
            f"{coding.name} is read as a number: if it holds labels, fit with "
            f"--type '{coding.name}=categorical'"
        )
    if np.isnan(code := coding.position_of(label)):
        known = [str(own) for own in coding.labels]
        raise InputError(f"{coding.name} has no label {label!r}: {choices(str(label), known)}")
    return code


def _finite(delta: object, name: object) -> float:
    if not isinstance(delta, numbers.Real) or not np.isfinite(float(delta)):
        raise InputError(f"the shift of {name} is {delta!r}: give a number")
    return float(delta)
