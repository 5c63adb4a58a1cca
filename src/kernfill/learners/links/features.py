"""What the first stage hands to the second: out-of-fold features, and the recipe that makes them.

A model file holds the recipe and not the features, so every tuned constant of theirs is in it.
Their order, and the constants that only guard against zero, are part of the format.
"""

from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats
from kernfill.kernels.base import Kernel
from kernfill.storable import stored

Features = list[tuple[str, Floats]]
"""Each feature's topic, which tells the user what it rests on, and its value at some places."""

POPULARITY = "popularity"
PROFILES = "entities with similar links"
SIDE = "side information"
PAIR = "other links of the same pair"
PATHS = "shared neighbours"


@stored("network.recipe")
@dataclass(frozen=True, eq=False)
class Recipe:
    """The second stage weighs the features, so the constants need only be of the right order."""

    on_grid: bool
    """Whether kernels act on the full grid. If not, `rank` eigenvectors stand for each."""
    paths: bool
    rank: int
    kernel: Kernel | None
    ridge: float
    decays: tuple[float, float] = 2.0, 3.0
    """Of the kernel between profiles, in each round. Completed profiles bear a narrower one."""
    layer_ridges: tuple[float, float] = 10.0, 3.0
    """Of the regression across layers, in each round. The second has less noise to withstand."""
    unlisted_share: float = 0.7
    """How much of its first score an unlisted cell keeps when the grid is completed."""
    neighbour_power: int = 5
    """A higher one averages fewer neighbours: less bias, more noise."""
    rule_priors: tuple[float, float] = 2, 10
    """Cases that shrink the confidence of a rule on links, and on paths. Paths come in bundles
    that share a pair, so each is weaker evidence than a link."""
    rule_entries: int = 20_000_000
    """The most that a table of rules holds. With fewer, more small layers count as one."""
    side_rank: int = 32


def about(topic: str, *values: Floats) -> Features:
    return [(topic, one) for one in values]


def compressed(chances: Floats, unit: float = 0.1) -> Floats:
    """Like a logarithm above `unit`, yet linear near zero, where regressions may go negative."""
    return np.asarray(np.arcsinh(chances * np.float32(1 / unit)))
