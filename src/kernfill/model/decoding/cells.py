"""From a learner's scores to values, one cell at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.column import Limits
from kernfill.data.spaces import Number, Scalar
from kernfill.learners.base import Estimate
from kernfill.model.cells import Answers
from kernfill.model.censoring import beyond_limits
from kernfill.uncertainty.calibration import Calibration

_ANY_LEVEL = 0.9
_NO_ANSWERS = Answers.blank(np.arange(0))


@dataclass(frozen=True, eq=False)
class Prediction:
    """A learner's estimate of some cells of one target, and how far to trust it."""

    target: int
    places: Ints
    estimate: Estimate
    calibration: Calibration | None
    """None where the scores are the probabilities of false and true."""
    limits: Limits | None = None
    """The ranges in which these cells are known to lie."""


@dataclass(frozen=True, eq=False)
class Decoder:
    """Decodes the wanted cells of some records, and holds them to what is known for certain."""

    spaces: Sequence[Scalar]
    wanted: Bools
    """(records, targets)."""
    predict: Callable[[bool], Iterable[Prediction]]
    """Blocks that cover the wanted cells. Its argument is whether their spread is needed."""
    known: Floats | None = None
    """(records, targets): codes that follow from observed cells, such as a mirror's; else NaN."""

    def answers(self, level: float | None) -> list[Answers]:
        """For each target, its wanted cells' values; with a `level`, also how sure they are."""
        found = self._blanks()
        for block in self.predict(level is not None):
            answers = found[block.target]
            at = np.searchsorted(answers.places, block.places)
            answers.source[at] = block.estimate.source
            for name, said in _decoded(self.spaces[block.target], block, level):
                getattr(answers, name)[at] = said
        return self._settled(found)

    def codes(self, drawn: Floats | None = None) -> Floats:
        """(records, targets), NaN where not wanted: the single fill, or a draw as it is written."""
        if drawn is None:
            found = self.answers(None)
        else:
            found = self._blanks()
            for answers, codes in zip(found, drawn.T, strict=True):
                answers.value[:] = codes[answers.places]
            found = self._settled(found)
        return as_codes(found, len(self.wanted))

    def _blanks(self) -> list[Answers]:
        found = [_NO_ANSWERS] * self.wanted.shape[1]
        for at in np.nonzero(self.wanted.any(axis=0))[0].tolist():
            found[at] = Answers.blank(self.wanted[:, at].nonzero()[0])
        return found

    def _settled(self, found: list[Answers]) -> list[Answers]:
        """With certainty wherever the value is known to be another than the model's."""
        for answers, codes in zip(found, () if self.known is None else self.known.T, strict=False):
            known = codes[answers.places]
            other = np.isfinite(known) & (known != answers.value)
            for said in (answers.value, answers.mean, answers.low, answers.high):
                np.copyto(said, known, where=other & ~np.isnan(said))
            answers.probability[other & ~np.isnan(answers.probability)] = 1
        return found


def as_codes(found: Sequence[Answers], records: int) -> Floats:
    """(records, targets): each target's values in their places, and NaN elsewhere."""
    codes = np.full((records, len(found)), np.nan)
    for target, answers in enumerate(found):
        if len(answers.places):
            codes[answers.places, target] = answers.value
    return codes


def _decoded(space: Scalar, block: Prediction, level: float | None) -> Iterator[tuple[str, Floats]]:
    """The pre-image (thesis 5.7), and the other fields of `Answers` that apply."""
    estimate, calibration, limits = block.estimate, block.calibration, block.limits
    if limits is not None:
        assert isinstance(space, Number) and calibration is not None
        mean, low, high = beyond_limits(estimate, calibration, limits, level or _ANY_LEVEL)
        yield "mean", mean
        for name, codes in (("value", mean), ("low", low), ("high", high)):
            yield name, np.clip(space.legal(codes), limits.low, limits.high)
        return
    yield "value", estimate.decoded(space)
    if calibration is None:
        yield "probability", estimate.scores[:, 1]
    elif level is not None:
        yield from vars(calibration.summary(estimate, level)).items()
