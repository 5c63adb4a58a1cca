"""What the first stage hands to the second: named figures about places whose value it never saw."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from kernfill.arrays import Floats

_LINEAR_BELOW = 0.1


class Topic(StrEnum):
    """What a clue rests on, as the user reads it."""

    POPULARITY = "popularity"
    PROFILES = "entities with similar links"
    SIDE = "side information"
    PAIR = "other links of the same pair"
    PATHS = "shared neighbours"


class Clue(NamedTuple):
    topic: Topic
    values: Floats


def compressed(chances: Floats, unit: float = _LINEAR_BELOW) -> Floats:
    """Like a logarithm above `unit`, yet linear near zero, where regressions may go negative."""
    values: Floats = np.arcsinh(chances * np.float32(1 / unit))
    return values
