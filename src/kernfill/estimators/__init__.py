"""scikit-learn estimators over kernfill's kernels and solvers."""

from kernfill.estimators.imputer import KernelImputer
from kernfill.estimators.mmr import MMR
from kernfill.estimators.problems import Chain, Multiclass, MultiLabel, StructuredProblem
from kernfill.estimators.ridge import KDE, KernelRidge
from kernfill.estimators.structured import StructuredSVM
from kernfill.estimators.svm import SVC, SVR

__all__ = [
    "KDE",
    "MMR",
    "SVC",
    "SVR",
    "Chain",
    "KernelImputer",
    "KernelRidge",
    "MultiLabel",
    "Multiclass",
    "StructuredProblem",
    "StructuredSVM",
]
