"""Logistic and Poisson regression with a random intercept, by maximum likelihood.

    maximise  Σ_groups log ∫ Π_rows p(y | x'β + σ z) φ(z) dz

statsmodels offers only Bayesian approximations of this, whose errors are too small to pool. The
integral is taken by adaptive Gauss-Hermite quadrature, as `lme4::glmer` does with `nAGQ`, and the
Hessian by Louis's identity, in which σ is one more coefficient, of z.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logsumexp, roots_hermitenorm

from kernfill.arrays import Floats, Ints
from kernfill.numerics.solvers.newton import Derivatives, minimise

_NODES, _WEIGHTS = roots_hermitenorm(15)  # Enough for pairs of rows, the hardest case.
_MODE_STEPS = 30


def fit_random_intercepts(
    design: Floats, outcome: Floats, groups: Ints, binomial: bool, start: Floats
) -> tuple[Floats, Floats]:
    """β and then σ, with their covariance, from `design` (rows, terms) and β without the groups."""
    totals = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))

    def moments(linear: Floats) -> tuple[Floats, Floats, Floats]:
        """The cumulant function, and from it the outcome's mean and variance."""
        if binomial:
            mean = expit(linear)
            return np.logaddexp(0, linear), mean, mean * (1 - mean)
        mean = np.exp(np.minimum(linear, 100))
        return mean, mean, mean

    def objective(weights: Floats) -> tuple[float, Derivatives]:
        fixed, sigma, modes = design @ weights[:-1], weights[-1], np.zeros(totals.shape[0])
        for _ in range(_MODE_STEPS):
            _, mean, variance = moments(fixed + sigma * modes[groups])
            precision = 1 + sigma**2 * (totals @ variance)
            step = (sigma * (totals @ (outcome - mean)) - modes) / precision
            modes += step / np.maximum(np.abs(sigma * step), 1)
            if np.abs(step).max() < 1e-8:
                break
        nodes = modes[:, None] + _NODES / np.sqrt(precision)[:, None]
        linear = fixed[:, None] + sigma * nodes[groups]
        cumulant, mean, variance = moments(linear)
        joint = totals @ (outcome[:, None] * linear - cumulant) + (_NODES**2 - nodes**2) / 2
        joint += np.log(_WEIGHTS) - np.log(precision)[:, None] / 2
        likelihood = logsumexp(joint, axis=1)

        def derivatives() -> tuple[Floats, Floats]:
            scores, hessian = np.zeros((len(modes), len(weights))), np.zeros((len(weights),) * 2)
            for node, share in enumerate(np.exp(joint - likelihood[:, None]).T):
                terms = np.column_stack([design, nodes[groups, node]])
                own = totals @ (terms * (outcome - mean[:, node])[:, None])
                scores += share[:, None] * own
                hessian += (terms.T * (share[groups] * variance[:, node])) @ terms
                hessian -= (own.T * share) @ own
            return -scores.sum(axis=0), _definite(hessian + scores.T @ scores)

        return -float(likelihood.sum()), derivatives

    found = minimise(objective, np.append(start, 0.5), tolerance=1e-9)
    return found.weights, np.linalg.inv(found.hessian)


def _definite(hessian: Floats) -> Floats:
    """The likelihood is not concave in σ; at its maximum, this changes nothing."""
    units = np.sqrt(np.abs(hessian.diagonal())) + 1e-150
    values, vectors = np.linalg.eigh(hessian / np.outer(units, units))
    vectors = vectors * units[:, None]
    return (vectors * np.maximum(np.abs(values), 1e-12)) @ vectors.T
