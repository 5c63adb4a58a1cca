"""Which kernels mattered, in words that a user can read."""

from collections import defaultdict
from math import exp

import numpy as np

from kernfill.data.observations import Observations
from kernfill.learners.kronecker.covariance import Covariance
from kernfill.learners.kronecker.geometry import FEATURE


def influence(covariance: Covariance, observed: Observations) -> dict[str, float]:
    """Shares of the prior variance, largest first. A term's is split as its rates are."""
    weights = covariance.weights
    amounts: dict[str, float] = defaultdict(float)
    for term in covariance.design.terms:
        rates: dict[str, float] = defaultdict(float)
        for axis in term.axes:
            key, prefix = observed.keys[axis], term.rate(axis, "")
            for name in weights:
                if name.startswith(prefix):
                    rates[f"{key}: {name[len(prefix) :].removeprefix(FEATURE)}"] += exp(
                        weights[name]
                    )
            if covariance.design.kernel is not None:
                rates[f"{key}: values"] += 1
        # The part of a kernel that is the same between all entities tells none apart.
        varying = 1 - np.prod([kernel.mean() for kernel in covariance.kernels(term)])
        for name, rate in rates.items():
            amounts[name] += (
                covariance.weight(term) * max(varying, 1e-9) * rate / sum(rates.values())
            )
    for context_term in covariance.design.context_terms:
        name = observed.context_names[context_term.column]
        if context_term.axis is not None:
            name += f", within one {observed.keys[context_term.axis]}"
        amounts[name] += sum(exp(weights[rung]) for rung in context_term.names)
    total = sum(amounts.values())
    return {
        name: float(amounts[name] / total) for name in sorted(amounts, key=lambda n: -amounts[n])
    }
