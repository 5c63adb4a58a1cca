"""Item-to-item features of a log, which need nothing of a user but the user's own history.

So they serve a new user, or a known one's new facts, with nothing solved again. A feature is a
weighted sum over the history of one of these matrices' entries for the item in question:

- EASE (Steck, 2019), the ridge regression of each item on the others: B minimises
  ‖X − XB‖² + Σ_i (ridge + dropout · n_i) ‖B_i‖² with a zero diagonal, where X is users by items
  and n_i counts item i's users. That is the expected loss if a history shows each of its facts
  with chance 1 / (1 + dropout), so a high dropout suits a history that is mostly unknown;
- with times, how often two items come close together in a history.

The weights are even, or fall with a fact's age, or grow with how often it is listed. They have
length 1, so that the noise of a sum is alike in a short history and a long one.

A user who is answered for by the history alone has one more feature: kernel ridge regression from
the histories of some fitted users, which sees combinations of items that no sum does.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.data.histories import ages, owner_axis, time_column
from kernfill.data.indices import cell_numbers
from kernfill.data.observations import Observations
from kernfill.numerics.linalg.projections import prefix_dots, sampled_products
from kernfill.storable import stored

HISTORY = "items that go together"

_REPEATED_SHARE = 0.02  # of the facts; fewer repeats are accidents of the file
# Leaving more users out gives more examples, from weaker item models than the final ones.
_USERS_PER_LEFT_OUT, _MOST_LEFT_OUT = 3, 400
_CUTS, _CELLS_PER_USER = 3, 40  # more of either steadies the second stage, and takes longer
_UNLISTED_PER_LISTED = 0.25  # as the calibration of a list assumes


@stored("network.history_recipe")
@dataclass(frozen=True)
class HistoryRecipe:
    owner: int
    """The axis of the users."""
    timed: bool
    counted: bool
    most_items: int = 3000
    """Only the commonest are regressed on one another, which costs the cube of their number."""
    ridges: tuple[float, ...] = 200.0, 400.0
    dropouts: tuple[float, ...] = 1.0, 8.0
    """In pairs. Low ones suit a long history, and high ones a short one."""
    half_lives: tuple[float, ...] = 2.0, 8.0
    """In facts: the one follows a sitting, the other a taste that drifts."""
    window: int = 20
    window_decay: float = 0.85
    """How far apart two facts may lie to count as close, and what each step apart costs."""
    most_users: int = 1000
    user_decay: float = 1.5
    user_ridge: float = 1.0
    """Of the regression from other users, whose kernel is exp(decay · (cosine − 1)). Each one
    costs every answer a product. A higher decay heeds fewer of them: less bias, more noise."""

    @classmethod
    def of(cls, facts: Observations) -> "HistoryRecipe":
        counted = facts.counts is not None and np.mean(facts.counts > 1) >= _REPEATED_SHARE
        return cls(owner_axis(facts), time_column(facts) is not None, bool(counted))


class ItemModels:
    """The matrices. An item that is too rare for them has the last slot, whose entries are zero."""

    def __init__(self, facts: Observations, recipe: HistoryRecipe) -> None:
        users, items = facts.cells.index.T[[recipe.owner, 1 - recipe.owner]]
        tallies = np.bincount(items, minlength=facts.shape[1 - recipe.owner] + 1)
        common = np.argsort(-tallies, kind="stable")[: min(recipe.most_items, np.sum(tallies > 0))]
        self.recipe, self._slots = recipe, np.full(len(tallies), size := len(common))
        self._slots[common], self._common = np.arange(size), common
        self._of_items = [np.log((tallies + 1) / tallies.max(initial=1))]
        # Matrices by the item in question by the item of the history.
        self._matrices = np.zeros((len(recipe.ridges) + recipe.timed, size + 1, size + 1), "f4")

        shape = facts.shape[recipe.owner], size + 1
        seen = sparse.csr_array((np.ones(len(facts), "f4"), (users, self._slots[items])), shape)
        active = np.unique(users)
        self._peers = seen[active[:: len(active) // (recipe.most_users + 1) + 1]]
        gram = (seen.T @ seen).toarray()[:size, :size]
        for at, (ridge, dropout) in enumerate(zip(recipe.ridges, recipe.dropouts, strict=True)):
            inverse = np.linalg.inv(gram + np.diag(ridge + dropout * gram.diagonal()))
            self._matrices[at, :size, :size] = np.eye(size) - inverse / inverse.diagonal()[:, None]
        if recipe.timed:
            age = ages(facts, recipe.owner)
            order = np.lexsort((age, users))
            close = _closeness(self._slots[items[order]], age[order], size + 1, recipe)
            roots = np.sqrt(tallies[common] + 10)
            self._matrices[-1, :size, :size] = close[:size, :size] / np.outer(roots, roots)
            recent = np.bincount(items, 0.5 ** (age / recipe.half_lives[-1]), len(tallies))
            self._of_items.append(np.log((recent + 0.2) / (tallies + 2)))

    def histories(self, facts: Observations) -> "Histories":
        """Of the users in these facts, who need not be those that the matrices came from."""
        recipe = self.recipe
        users, items = facts.cells.index.T[[recipe.owner, 1 - recipe.owner]]
        weights: list[Floats] = [np.ones(len(facts))]
        if recipe.timed:
            weights += list(0.5 ** (ages(facts, recipe.owner) / np.c_[list(recipe.half_lives)]))
        if recipe.counted:
            weights.append(weights[0] if facts.counts is None else facts.counts**0.5)
        shares = np.array(
            [one / np.sqrt(np.bincount(users, one**2))[users] for one in weights], "f4"
        )
        order = np.argsort(users, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(users, minlength=facts.shape[recipe.owner])))
        return starts, self._slot(items[order]), np.ascontiguousarray(shares[:, order])

    def features(self, histories: "Histories", index: Ints) -> list[Floats]:
        """For cells by axes, whose items had a fact in the fit."""
        users, items = index.T[[self.recipe.owner, 1 - self.recipe.owner]].astype(np.int64)
        sums = sampled_products(histories, self._matrices, users, self._slot(items))
        lengths = histories[0][users + 1] - histories[0][users]
        return [*self._compressed(sums), np.log1p(lengths), *(one[items] for one in self._of_items)]

    def _compressed(self, sums: Floats) -> Floats:
        """Entries are of the order of one over the items. Only strong scores are compressed."""
        return np.arcsinh(sums * np.float32(self._matrices.shape[1] / 50))

    def from_peers(self, histories: "Histories", index: Ints) -> Floats:
        """For cells by axes: the kernel regression of whether the user has the item."""
        (starts, slots, weights), owner = histories, self.recipe.owner
        users, own = np.unique(index[:, owner], return_inverse=True)
        shape = len(starts) - 1, self._matrices.shape[1]
        kernel = self._kernel(sparse.csr_array((weights[0], slots, starts), shape)[users])
        items, whole = self._slot(index[:, 1 - owner]), np.array([kernel.shape[1]])
        return prefix_dots(kernel, own, self._peer_coefficients, items, whole)[0]

    def _kernel(self, histories: sparse.csr_array) -> Floats:
        """Histories of length 1 by the peers. The rare items' slot matches nothing."""
        products = (histories[:, :-1] @ self._peers[:, :-1].T).toarray()
        cosines = products / np.sqrt(self._peers.sum(axis=1))
        return np.exp(self.recipe.user_decay * (cosines - 1), dtype=np.float32, order="C")

    @cached_property
    def _peer_coefficients(self) -> Floats:
        """Slots by peers."""
        kernel = self._kernel(
            sparse.csr_array(self._peers / np.sqrt(self._peers.sum(axis=1))[:, None])
        )
        kernel[np.diag_indices_from(kernel)] = 1 + self.recipe.user_ridge
        coefficients = np.ascontiguousarray(self._peers.T @ np.linalg.inv(kernel), np.float32)
        coefficients[-1] = 0
        return coefficients

    def features_alone(self, histories: "Histories", index: Ints, new: Bools) -> Floats:
        """Cells by features, for a linear second stage. `new` says whose history is only a part.

        Each comes a second time, divided by the root of the history's length: the shorter that is,
        the more popularity must weigh.
        """
        found = self.features(histories, index)
        # The square lets popularity count for less among the most popular.
        bend = self._of_items[0][index[:, 1 - self.recipe.owner]] ** 2
        users = index[:, self.recipe.owner]
        roots = np.sqrt(np.maximum(histories[0][users + 1] - histories[0][users], 1), dtype="f4")
        found.append(self._compressed(self.from_peers(histories, index) / roots))
        plain = np.array([np.ones(len(index)), new, *found, bend], np.float32)
        return np.vstack([plain[1:], plain / roots]).T

    def best(self, histories: "Histories", user: int, count: int) -> Ints:
        """The cells of a user that are among the best `count` new ones by each matrix's scores."""
        starts, slots, _ = histories
        fresh = np.setdiff1d(np.arange(len(self._common)), slots[starts[user] : starts[user + 1]])
        sums = sampled_products(histories, self._matrices, np.full(len(fresh), user), fresh)
        totals = sum(np.split(sums, len(sums) // len(self._matrices)))
        return self._cells(user, fresh[np.unique(np.argsort(-totals, kind="stable")[:, :count])])

    def mixed(self, histories: "Histories", user: int, rng: np.random.Generator) -> Ints:
        """Some of a user's best cells, and some others outside the history."""
        starts, slots, _ = histories
        drawn = rng.permutation(len(self._common))[:_CELLS_PER_USER]
        others = self._cells(user, np.setdiff1d(drawn, slots[starts[user] : starts[user + 1]]))
        return np.vstack([self.best(histories, user, _CELLS_PER_USER), others])

    def _cells(self, user: int, slots: Ints) -> Ints:
        return np.insert(self._common[slots, None], self.recipe.owner, user, axis=1)

    def _slot(self, items: Ints) -> Ints:
        return self._slots[np.minimum(items, len(self._slots) - 1)]


Histories = tuple[Ints, Ints, Floats]
"""Where each user's facts start, then each fact's slot and its weights (weightings by facts)."""


def history_examples(
    visible: Observations,
    hidden: Observations,
    folds: int,
    recipe: HistoryRecipe,
    rng: np.random.Generator,
) -> tuple[Any, ...]:
    """The arguments of `KernelLogistic.fit_within`, from a log with one part in `folds` hidden.

    The users are left out of the item models, as new ones are, and most have their histories cut
    short. Each gives its best cells and as many others, since only the head of a list is read.
    """
    owner, size = recipe.owner, visible.shape[recipe.owner]
    users = rng.permutation(np.unique(visible.cells.index[:, owner]))
    users = users[: min(len(users) // _USERS_PER_LEFT_OUT, _MOST_LEFT_OUT)]
    theirs = np.isin(visible.cells.index[:, owner], users)
    models, facts = ItemModels(visible.subset(~theirs), recipe), visible.subset(theirs)
    owners, parts = facts.cells.index[:, owner], []
    lengths = np.bincount(owners, minlength=size)
    for turn in range(_CUTS):
        kept = lengths ** np.minimum(1.5 * rng.random(size), 1)
        order = np.arange(len(facts)) if recipe.timed else rng.permutation(len(facts))
        shown = ages(facts.subset(order), owner)[np.argsort(order)] < kept[owners]
        histories = models.histories(facts.subset(shown))
        index = np.vstack(
            [hidden.cells.index[:0], *(models.mixed(histories, user, rng) for user in users)]
        )
        # What was cut from a timed history is past. Otherwise it is as true as what is hidden.
        index = index[~_among(facts, index)] if recipe.timed else index
        new, truth = (kept < lengths)[index[:, owner]], _among(facts, index) | _among(hidden, index)
        # A whole history lacks more true facts than the few that are hidden.
        weights = np.where(truth & (recipe.timed | ~new), _UNLISTED_PER_LISTED * folds, 1) / _CUTS
        lists = index[:, owner] + turn * size
        parts.append((models.features_alone(histories, index, new), truth, weights, lists))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _among(facts: Observations, index: Ints) -> Bools:
    return np.isin(cell_numbers(index, facts.shape), cell_numbers(facts.cells.index, facts.shape))


def _closeness(slots: Ints, age: Ints, size: int, recipe: HistoryRecipe) -> Floats:
    """Later by earlier items, from histories that lie one after another, latest fact first."""
    counts = np.zeros(size * size, dtype=np.float32)
    for lag in range(1, min(recipe.window + 1, len(slots))):
        pairs = (slots[:-lag] * size + slots[lag:])[age[lag:] >= lag]
        np.add.at(counts, pairs, np.float32(recipe.window_decay**lag))
    following = counts.reshape(size, size)
    # What came just before an item also resembles it, though it foretells it less.
    return following + following.T / 2
