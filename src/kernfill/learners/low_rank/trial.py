"""A quick trial of whether exact kernels would beat a low-rank fit: a score test on its errors.

If the low-rank model is right, nothing that is known foretells its errors on held-out cells. Exact
kernels gain where the residuals of like entities do: entities that have the same cells, or the same
residuals in them.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.observations import Observations
from kernfill.learners.settings import Settings
from kernfill.learners.similarity.content import described
from kernfill.learners.similarity.profiles import cosines

_LEAST_WORK, _LEAST_CELLS = 1e7, 8000
"""Below so many cells times entities, exact kernels take only a few seconds, and so many cells are
needed for a trial: with fewer it would miss too much."""
_QUICK_DISCOUNT = 0.5  # where they take only seconds, so much of the gain by residuals will do
_ENOUGH_TESTED, _MOST_FOLDS = 6000, 4  # with fewer cells, chance hides the least gain
_MOST_ENTITIES, _MOST_TESTED = 1500, 15_000  # more sharpen the test, and slow it
_POWERS = 2, 8  # of the cosines between patterns: a wide neighbourhood and a narrow one
_LEAST_GAINS = np.array([0.003, 0.02])
"""Of the squared error, by patterns and by residuals. Exact kernels gain a few times what patterns
show here. Residuals show up to 1% even where the model is right, since its fit is approximate."""
_LEAST_STATISTIC = 14  # chi-square with two degrees of freedom passes it once in 1,000 times


def worth_trying(observed: Observations, settings: Settings) -> bool:
    """Whether exact kernels are much slower here, and the trial can see all that they would use."""
    free = settings.learner == settings.solver == "auto" and settings.effort != "thorough"
    plain = observed.set_of_axis == (0, 1) and observed.space.ordered and not observed.context_names
    return (
        free
        and plain
        and settings.kernel is None
        and settings.penalty is None
        and not any(described(entities).any() for entities in observed.entity_sets)
        and (_work(observed) >= _LEAST_WORK or len(observed) >= _LEAST_CELLS)
    )


def kernels_would_gain(
    observed: Observations,
    held_out: Bools,
    errors: Floats,
    errors_without: Callable[[Bools], Floats],
    seed: int,
) -> bool:
    """From the standardised errors in all cells of a fit without the held-out ones.

    Where those are few, further folds are tested, for which that fit is carried on. It then still
    remembers them a little, which hides gains by residuals, so these count by patterns alone.
    """
    sides = observed.cells.index.T, observed.cells.index.T[::-1]
    least = _LEAST_GAINS * (1, 1 if _work(observed) >= _LEAST_WORK else _QUICK_DISCOUNT)
    first = [_explained(entities, lines, errors, held_out) for entities, lines in sides]
    if any(_shows(gains[1] * count, count, least[1]) for gains, count in first):
        return True
    totals = np.array([(gains[0] * count, count) for gains, count in first])
    for fold in _further_folds(held_out, seed):
        errors = errors_without(fold)
        for total, (entities, lines) in zip(totals, sides, strict=True):
            gains, count = _explained(entities, lines, errors, fold)
            total += gains[0] * count - len(_POWERS), count  # less what chance would add
    return any(_shows(statistic, count, least[0]) for statistic, count in totals)


def _work(observed: Observations) -> int:
    return len(observed) * sum(observed.shape)


def _shows(statistic: float, count: int, least_gain: float) -> bool:
    return bool(statistic >= max(least_gain * count, _LEAST_STATISTIC))


def _further_folds(held_out: Bools, seed: int) -> Iterator[Bools]:
    """Each as large as the held-out cells, and apart from those and from each other."""
    size = int(held_out.sum())
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~held_out))
    for at in range(min(_MOST_FOLDS, -(-_ENOUGH_TESTED // size)) - 1 if size else 0):
        fold = np.zeros_like(held_out)
        fold[others[at * size : (at + 1) * size]] = True
        yield fold


def _explained(entities: Ints, lines: Ints, errors: Floats, held_out: Bools) -> tuple[Floats, int]:
    """The shares of some held-out errors' variance that their lines' residuals explain, weighted by
    patterns and by residuals; and their number. Only the busiest entities take part."""
    busiest = np.argsort(-np.bincount(entities), kind="stable")
    ranks, size = np.argsort(busiest)[entities], min(len(busiest), _MOST_ENTITIES)
    trained, tested = (np.flatnonzero((ranks < size) & own) for own in (~held_out, held_out))
    tested = tested[:: 1 + len(tested) // _MOST_TESTED]
    if len(tested) < _LEAST_STATISTIC or not errors[tested].std():
        return np.zeros(2), len(tested)
    at, shape = (ranks[trained], lines[trained]), (size, lines.max() + 1)
    residuals = sparse.csr_array((errors[trained].astype(np.float32), at), shape)
    by_pattern = cosines(sparse.csr_array((np.ones(len(trained), np.float32), at), shape))
    np.fill_diagonal(by_pattern, 0)
    by_pattern /= by_pattern.max(axis=1, keepdims=True) + np.float32(1e-9)

    near = residuals.T.tocsr()[lines[tested]].tocoo()
    pairs = ranks[tested][near.row], near.col

    def total(values: Floats) -> Floats:
        return np.bincount(near.row, values, len(tested)).astype(float)

    weights = (by_pattern[pairs] ** power for power in _POWERS)
    means = [total(one * near.data) / (total(one) + 1) for one in weights]

    def left(*columns: Floats) -> float:
        # A line's plain mean residual is no sign of like entities, so it is taken out first.
        plain = total(near.data) / (total(np.ones(near.nnz)) + 1)
        design = np.column_stack([np.ones(len(tested)), plain, *columns])
        return float(np.var(errors[tested] - design @ np.linalg.lstsq(design, errors[tested])[0]))

    remains = np.array([left(*means), left(total(cosines(residuals)[pairs] * near.data))])
    return (left() - remains) / errors[tested].var(), len(tested)
