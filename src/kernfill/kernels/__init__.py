"""Kernels, closed under sums and products, and the functions that they span."""

import sys

from kernfill.kernels.base import Kernel
from kernfill.kernels.definite import (
    MercerMap,
    is_positive_semidefinite,
    nearest_positive_semidefinite,
)
from kernfill.kernels.functions import RKHSFunction, maximum_mean_discrepancy, mean_embedding
from kernfill.kernels.outputs import FromLoss, Joint
from kernfill.kernels.sets import Intersection, Jaccard, SetMean
from kernfill.kernels.strings import Subsequence, Substring
from kernfill.kernels.vectors import RBF, Laplace, Linear, Polynomial

__all__ = [
    "RBF",
    "FromLoss",
    "Intersection",
    "Jaccard",
    "Joint",
    "Kernel",
    "Laplace",
    "Linear",
    "MercerMap",
    "Polynomial",
    "RKHSFunction",
    "SetMean",
    "Subsequence",
    "Substring",
    "is_positive_semidefinite",
    "maximum_mean_discrepancy",
    "mean_embedding",
    "nearest_positive_semidefinite",
]

# Pickles of the first release name some classes by these modules.
sys.modules[f"{__name__}.algebra"] = sys.modules[f"{__name__}.base"]
sys.modules[f"{__name__}.embeddings"] = sys.modules[f"{__name__}.functions"]
