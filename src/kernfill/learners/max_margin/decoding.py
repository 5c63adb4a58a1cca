"""From weighted votes to values (thesis 6.22, 6.67).

A label is the one with the largest margin. A number is not the best point of a grid, which is a
noisy mode, but the weighted mean of the residuals that voted, shrunk towards zero.

Under a kernel that does not split into parts, a vector is the x that maximises Σ votes(v) k(v, x).
Few combinations of labels are all tried. Among many, the search starts from the best observed one,
or from each part's own best, and changes a part at a time. Numbers stay at their weighted means.
"""

import math
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats, Ints
from kernfill.kernels.base import Kernel
from kernfill.learners.base import Estimate
from kernfill.learners.max_margin.values import Values, parts_of
from kernfill.learners.settings import Settings
from kernfill.numerics.standardising import magnitude
from kernfill.storable import stored

_SHRINKAGES = (0.003, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # tried, in units of the mean mass
_PRIORS = (0.0, 0.2, 0.4, 0.7, 1.0, 1.5, 2.5, 5.0)  # tried, in units of the margins' range
_STEEPEST = 20.0  # a steeper slope would blow up the votes of an unusual cell
_ALL_ARE_TRIED = 1024  # combinations; past this, the search is cheaper
_SWEEPS = 10  # of the search, which seldom needs more
_ENTRIES_PER_BLOCK = 2_000_000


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
        averaged, mass = values.centring.averaged, tally.masses[:, :1]
        if not averaged.any() or not mass.any():
            return cls(prior=prior)
        votes, wanted = tally.votes[:, : len(averaged)][:, averaged], truth[:, averaged]
        fits = []  # by least squares, with a pull towards the plain weighted mean
        for shrinkage in np.multiply(_SHRINKAGES, mass.mean()):
            means = votes / (mass + shrinkage)
            pull = 3 * np.mean(means**2) + 1e-30
            slope = (np.sum(means * wanted) + pull) / (np.sum(means**2) + pull)
            slope = np.clip(slope, 0, _STEEPEST)
            fits.append((np.sum((slope * means - wanted) ** 2), float(slope), float(shrinkage)))
        return cls(*min(fits)[1:], prior)

    def residuals(self, values: Values, tally: Tally) -> Floats:
        averaged = values.centring.averaged
        votes = tally.votes[:, : len(averaged)][:, averaged]
        return self.slope * votes / (tally.masses[:, :1] + self.shrinkage)

    def scores(self, values: Values, tally: Tally, index: Ints | None) -> Floats:
        centring = values.centring
        scores = _label_margins(values, tally) + self.prior * centring.mean
        scores[:, centring.averaged] = centring.restored(self.residuals(values, tally), index)
        return scores


def decode(
    values: Values, tally: Tally, readout: Readout, source: Ints, index: Ints | None = None
) -> Estimate:
    space, residuals, spread = values.space, readout.residuals(values, tally), None
    scores, votes = readout.scores(values, tally, index), tally.votes[:, space.size :]
    if space.ordered:
        # The voters' mean square, pulled towards everyone's, which is 1.
        mass, squares = tally.masses.T
        pull = 0.2 * mass + readout.shrinkage
        spread = np.sqrt((squares + pull) / (mass + pull))
    # The user's kernel can make the pre-image differ from the space's.
    if values.searched:
        codes = _best_vectors(values, votes, scores, residuals, index)
    elif values.matrix is not None and not space.one_hot:
        codes = space.points[np.einsum("cl,kl->ck", votes, values.matrix).argmax(axis=1)]
    else:
        return Estimate(scores, source, spread)
    silent = ~votes.any(axis=1)
    codes[silent] = space.decode(scores[silent])
    return Estimate(scores, source, spread, codes)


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
        if not part.one_hot:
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
    labels = [at for part, at in parts_of(values.space) if part.one_hot]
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
    scores, votes = np.split(tally.votes.copy(), [values.space.size], axis=1)
    for at in (at for part, at in parts_of(values.space) if part.one_hot):
        margins = scores[:, at]
        if values.matrix is not None:
            # Not a matrix product, whose rounding would depend on the number of cells.
            margins = np.einsum("cl,kl->ck", votes, values.matrix)
        elif margins.shape[1] == 2:
            margins = margins - margins[:, ::-1]
        # Among equal margins, and where nothing voted, the commoner label wins.
        nudge = 1e-9 * magnitude(margins.T)[:, None]
        scores[:, at] = margins + nudge * values.centring.mean[at]
    return scores


def _best_vectors(
    values: Values, votes: Floats, scores: Floats, residuals: Floats, index: Ints | None
) -> Floats:
    """`votes` has a column for each of `values.distinct`; `scores` and `residuals` are by part."""
    space, kernel, averaged = values.space, values.given, values.centring.averaged
    observed, listed = values.distinct[0], space.combinations
    assert isinstance(kernel, Kernel)

    def margins(points: Floats, cells: Ints | slice = slice(None)) -> Floats:
        """Of one point for each cell."""
        return np.sum(kernel(points.astype(float), observed) * votes[cells], axis=1)

    def best_of(points: Floats) -> Ints:
        """For each cell, among points that all share."""
        count = min(len(points), 1 + len(points) * len(observed) // _ENTRIES_PER_BLOCK)
        blocks = np.array_split(points.astype(float), count)
        return np.hstack([votes @ kernel(observed, own) for own in blocks]).argmax(1)

    sizes = [part.size for part in space.scalars]
    if listed is None and not averaged.any() and math.prod(sizes) <= _ALL_ARE_TRIED:
        listed = np.indices(sizes, dtype=np.float64).reshape(len(sizes), -1).T
    if listed is not None and not averaged.any():
        return listed[best_of(space.embed(listed))]
    if listed is not None:
        # A listed number is a different residual in each cell, so the points are not shared.
        each = (values.centring.targets(np.tile(one, (len(votes), 1)), index) for one in listed)
        return listed.take(np.argmax([margins(points) for points in each], axis=0), axis=0)

    codes = space.decode(scores)
    if not len(observed):
        return codes
    points, seen = space.embed(codes).astype(np.float64), observed[best_of(observed)]
    points[:, averaged] = seen[:, averaged] = residuals
    points = np.where((margins(seen) > margins(points))[:, None], seen, points)
    labels = {place: at for place, (part, at) in enumerate(parts_of(space)) if part.one_hot}
    largest, cells = margins(points), np.arange(len(points))
    for _ in range(_SWEEPS):
        before = largest.copy()
        for at in labels.values() if len(cells) else ():
            for label in np.eye(at.stop - at.start):
                tried = cells[points[cells, at] @ label == 0]
                changed = points[tried]
                changed[:, at] = label
                reached = margins(changed, tried)
                better = reached > largest[tried] + 1e-12 * np.abs(largest[tried])
                points[tried[better]], largest[tried[better]] = changed[better], reached[better]
        cells = np.flatnonzero(largest > before)
    for place, at in labels.items():
        codes[:, place] = points[:, at].argmax(axis=1)
    return codes
