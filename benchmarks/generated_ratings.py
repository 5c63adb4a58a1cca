"""Generated star ratings with the shape, the density and the skew of the Netflix Prize's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

USERS, ITEMS, CELLS = 480_189, 17_770, 100_000_000
TASTES = 16
NOISE = 0.75
_USERS_PER_CHUNK = 2000


@dataclass(frozen=True)
class Ratings:
    shape: tuple[int, int]
    train: pd.DataFrame
    """user, item and stars, in the order of the users."""
    test: pd.DataFrame
    """The same, with `ideal`: the rating before noise and rounding."""


def generate(cells: int, seed: int = 0, shape_of: int | None = None) -> Ratings:
    """`cells` to train on, and up to 200,000 more to test.

    Both sides grow as the square root of `shape_of`, which by default is `cells`.
    """
    rng = np.random.default_rng(seed)
    users, items = (round(size * ((shape_of or cells) / CELLS) ** 0.5) for size in (USERS, ITEMS))
    tests = min(cells // 10, 200_000)
    counts = _counts(rng, users, cells + tests, most=items // 2)
    popularity = np.sort(rng.lognormal(0, 2, items))[::-1]
    quantiles = np.linspace(0, popularity.sum(), 2**20, endpoint=False)
    item_at_quantile = np.searchsorted(np.cumsum(popularity), quantiles).astype(np.int32)
    item_ids = rng.permutation(items).astype(np.int32)

    # The first two coordinates hold the biases; the tastes' variances fall as 1 / k.
    strengths = 1 / np.arange(1, TASTES + 1)
    tastes = rng.normal(size=(users, TASTES)) * 0.55 * np.sqrt(strengths / strengths.sum())
    user_vectors = np.column_stack([rng.normal(3.6, 0.4, users), np.ones(users), tastes])
    traits = rng.normal(size=(items, TASTES))
    item_vectors = np.column_stack([np.ones(items), rng.normal(0, 0.45, items), traits])
    user_vectors, item_vectors = user_vectors.astype(np.float32), item_vectors.astype(np.float32)

    user = np.repeat(np.arange(users, dtype=np.int32), counts)
    item, ideal = np.empty_like(user), np.empty(len(user), np.float32)
    stars = np.empty(len(user), np.int8)
    ends = np.cumsum(counts)
    for first in range(0, users, _USERS_PER_CHUNK):
        some = slice(first, first + _USERS_PER_CHUNK)
        at = slice(ends[first] - counts[first], ends[some][-1])
        item[at] = item_ids[_distinct_items(rng, counts[some], item_at_quantile, items)]
        pairs = user_vectors.take(user[at], axis=0), item_vectors.take(item[at], axis=0)
        ideal[at] = np.einsum("ck,ck->c", *pairs)
        noise = NOISE * rng.standard_normal(at.stop - at.start, np.float32)
        stars[at] = np.clip(np.rint(ideal[at] + noise), 1, 5)

    tested = rng.choice(len(user), tests, replace=False)
    kept = np.ones(len(user), dtype=bool)
    kept[tested] = False
    columns = {"user": user, "item": item, "stars": stars}
    train = pd.DataFrame({name: column[kept] for name, column in columns.items()}, copy=False)
    test = pd.DataFrame({name: column[tested] for name, column in columns.items()})
    return Ratings((users, items), train, test.assign(ideal=np.clip(ideal[tested], 1, 5)))


def _counts(rng, users, total, most):
    """Log-normal numbers of ratings, from 1 to `most` each, that add up to `total`."""
    weights, counts = rng.lognormal(0, 1.25, users), np.ones(users, dtype=np.int64)
    if not users <= total <= users * most:
        raise ValueError(f"{total} ratings are too few for this shape")
    while missing := total - counts.sum():
        open_weights = weights * (counts < most)
        added = rng.multinomial(missing, open_weights / open_weights.sum())
        counts = np.minimum(counts + added, most)
    return counts


def _distinct_items(rng, counts, item_at_quantile, items):
    """One draw from each of a user's equal slices of popularity. A repeat takes the next item."""
    sizes = np.repeat(counts, counts)
    turn = np.arange(len(sizes)) - np.repeat(np.cumsum(counts) - counts, counts)
    quantile = (turn + rng.random(len(sizes))) / sizes
    drawn = item_at_quantile[(quantile * (len(item_at_quantile) - 1)).astype(np.int64)]
    # Lifting each user above the last lets one running maximum serve them all.
    lift = np.repeat(2 * items * np.arange(len(counts)), counts)
    pushed = np.maximum.accumulate(drawn - turn + lift) - lift
    return np.minimum(pushed, items - sizes) + turn
