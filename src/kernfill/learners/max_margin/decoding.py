"""From weighted votes to values (thesis 6.22, 6.67).

A label is the one with the largest margin. A number is not the best point of a grid, which is a
noisy mode, but the weighted mean of the residuals that voted, shrunk towards zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.spaces import Number, Ordinal
from kernfill.learners.base import Estimate
from kernfill.learners.max_margin.centring import is_label, parts_of
from kernfill.learners.max_margin.preimage import best_vectors
from kernfill.learners.max_margin.values import Values
from kernfill.learners.settings import Settings
from kernfill.storable import stored

_SHRINKAGES = (0.003, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_STEEPEST = 20.0
_PRIORS = (0.0, 0.2, 0.4, 0.7, 1.0, 1.5, 2.5, 5.0)


@dataclass(frozen=True, eq=False)
class Tally:
    """For some cells, the sums over the observed ones of α times the kernel times a ballot."""

    votes: Floats
    """Of `Values.ballots`."""
    masses: Floats
    """Of `Values.masses`, with the kernel's absolute value."""


@stored("margin.readout")
@dataclass(frozen=True, eq=False)
class Readout:
    """A residual is `slope * votes / (mass + shrinkage)`.

    A label's margin gains `prior` times its frequency. The learners have no bias term, so without
    this they choose a rare label too often.
    """

    slope: float = 1.0
    shrinkage: float = 1e-30
    prior: float = 0.0

    @classmethod
    def fit(cls, values: Values, tally: Tally, truth: Floats, settings: Settings) -> "Readout":
        """On held-out targets. A given C or value kernel asks for the thesis's own margins."""
        as_printed = settings.penalty is not None or values.given is not None
        prior = 0.0 if as_printed else _best_prior(values, tally, truth)
        return replace(cls._for_numbers(values, tally, truth), prior=prior)

    @classmethod
    def _for_numbers(cls, values: Values, tally: Tally, truth: Floats) -> "Readout":
        """By least squares, with a pull towards the plain weighted mean."""
        averaged = values.centring.averaged
        mass = tally.masses[:, :1]
        if not averaged.any() or not mass.any():
            return cls()
        votes, wanted = tally.votes[:, : len(averaged)][:, averaged], truth[:, averaged]
        fits = []
        for shrinkage in np.multiply(_SHRINKAGES, mass.mean()):
            means = votes / (mass + shrinkage)
            pull = 3 * np.mean(means**2) + 1e-30
            slope = np.clip(
                (np.sum(means * wanted) + pull) / (np.sum(means**2) + pull), 0, _STEEPEST
            )
            fits.append((np.sum((slope * means - wanted) ** 2), float(slope), float(shrinkage)))
        return cls(*min(fits)[1:])

    def residuals(self, values: Values, tally: Tally) -> Floats:
        averaged = values.centring.averaged
        votes = tally.votes[:, : len(averaged)][:, averaged]
        return self.slope * votes / (tally.masses[:, :1] + self.shrinkage)


def decode(
    values: Values,
    tally: Tally,
    readout: Readout,
    source: Ints,
    index: Ints | None = None,
    *,
    scores_only: bool = False,
) -> Estimate:
    centring, space = values.centring, values.space
    residuals = readout.residuals(values, tally)
    scores = _label_margins(values, tally) + readout.prior * centring.mean
    scores[:, centring.averaged] = centring.restored(residuals, index)
    if scores_only:
        return Estimate(scores, source)
    spread = None
    if isinstance(space, Number):
        # The voters' mean square, pulled towards everyone's, which is 1.
        mass, squares = tally.masses.T
        pull = 0.2 * mass + readout.shrinkage
        spread = np.sqrt((squares + pull) / (mass + pull))
    return Estimate(scores, source, spread, _own_codes(values, tally, scores, residuals, index))


def joined(parts: Sequence[Estimate]) -> Estimate:
    """The estimates of several runs of cells, end to end."""
    spreads = [part.spread for part in parts if part.spread is not None]
    codes = [part.codes for part in parts if part.codes is not None]
    return Estimate(
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.source for part in parts]),
        np.concatenate(spreads) if spreads else None,
        np.concatenate(codes) if codes else None,
    )


def held_out_loss(
    values: Values, tally: Tally, readout: Readout, estimate: Estimate, truth: Floats
) -> float:
    """What tuning minimises, given the held-out cells' targets: a mean over the parts.

    Where one of two labels is rare, the share wrong barely moves, so their ranking counts too.
    """
    averaged = values.centring.averaged
    errors = readout.residuals(values, tally) - truth[:, averaged]
    squares = np.zeros(len(averaged))
    squares[averaged] = np.mean(errors**2, axis=0)
    chosen = estimate.scores if estimate.codes is None else values.space.embed(estimate.codes)
    losses = []
    for part, at in parts_of(values.space):
        if not is_label(part):
            losses.append(squares[at].mean())
            continue
        right = truth[:, at].argmax(axis=1)
        wrong = np.mean(chosen[:, at].argmax(axis=1) != right)
        if part.size == 2:
            margins = np.diff(estimate.scores[:, at], axis=1)[:, 0]
            wrong = (wrong + _misordered(margins[right == 0], margins[right == 1])) / 2
        losses.append(wrong)
    return float(np.mean(losses))


def _best_prior(values: Values, tally: Tally, truth: Floats) -> float:
    labels = [at for part, at in parts_of(values.space) if is_label(part)]
    if not labels or len(truth) == 0:
        return 0.0
    margins = _label_margins(values, tally)
    unit = float(np.mean([np.ptp(margins[:, at], axis=1).mean() for at in labels]))

    def right(prior: float) -> Bools:
        scores = margins + prior * unit * values.centring.mean
        return np.concatenate([scores[:, at].argmax(1) == truth[:, at].argmax(1) for at in labels])

    # The gain must exceed its standard error, so that luck does not move the margins.
    outcomes = np.array([right(prior) for prior in _PRIORS], dtype=np.int8)
    changes = outcomes - outcomes[0]
    gains = changes.sum(axis=1) - np.sqrt(np.abs(changes).sum(axis=1))
    return unit * _PRIORS[int(np.argmax(gains))]


def _misordered(lower: Floats, higher: Floats) -> float:
    """The share of pairs in the wrong order, ties counting half: one less the area under ROC."""
    lower = np.sort(lower)
    below = np.searchsorted(lower, higher) + np.searchsorted(lower, higher, side="right")
    return 1 - float(below.sum()) / max(2 * len(lower) * len(higher), 1)


def _label_margins(values: Values, tally: Tally) -> Floats:
    size = values.space.size
    scores = tally.votes[:, :size].copy()
    for part, at in parts_of(values.space):
        if not is_label(part):
            continue
        margins = scores[:, at]
        if values.matrix is not None:
            margins = _level_margins(values.matrix, tally.votes[:, size:])
        elif part.size == 2:
            margins = margins - margins[:, ::-1]
        # Among equal margins, and where nothing voted, the commoner label wins.
        largest = np.abs(margins).max(axis=1, keepdims=True)
        scores[:, at] = (
            margins + 1e-9 * np.where(largest > 0, largest, 1) * values.centring.mean[at]
        )
    return scores


def _level_margins(matrix: Floats, votes: Floats) -> Floats:
    # Not a matrix product, whose rounding would depend on the number of cells.
    margins: Floats = np.einsum("cl,kl->ck", votes, matrix)
    return margins


def _own_codes(
    values: Values, tally: Tally, scores: Floats, residuals: Floats, index: Ints | None
) -> Floats | None:
    """The pre-image, where the user's kernel makes it differ from the space's."""
    space = values.space
    votes = tally.votes[:, space.size :]
    if values.searched:
        codes = best_vectors(values, votes, scores, residuals, index)
    elif values.matrix is not None and not is_label(space):
        best = _level_margins(values.matrix, votes).argmax(axis=1)
        codes = space.points[best] if isinstance(space, Ordinal) else best.astype(np.float64)
    else:
        return None
    silent = ~votes.any(axis=1)
    codes[silent] = space.decode(scores[silent])
    return codes
