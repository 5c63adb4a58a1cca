"""Linear mixed models: REML for nested intercepts, and Satterthwaite's degrees of freedom.

A group's outcomes have the covariance V = Σ θ_a V_a, over the variance components θ. With
Φ = (Σ X'V⁻¹X)⁻¹, P_a = Σ X'V⁻¹V_aV⁻¹X and Q_ab = Σ X'V⁻¹V_aV⁻¹V_bV⁻¹X, the restricted likelihood's
expected information about θ (Kenward and Roger, 1997) and a fixed effect's degrees of freedom are

    I_ab = ½ (Σ tr V⁻¹V_aV⁻¹V_b − 2 tr ΦQ_ab + tr ΦP_aΦP_b)
    df_j = 2 Φ_jj² / g'I⁻¹g,    g_a = (ΦP_aΦ)_jj
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import issparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.linalg.nested import Effects, Nest


class Components(NamedTuple):
    estimates: Floats
    """The random effects' covariances, the further components, then the residual variance."""
    variances: Floats
    positive: Bools
    """Which are variances, rather than covariances."""
    fixed: Floats
    """By generalised least squares."""
    fixed_covariance: Floats
    fixed_df: Floats


def intercept_variances(design: Floats, outcome: Floats, groups: Sequence[Ints]) -> Floats | None:
    """By REML, the variance of each level's intercepts and then the residual one.

    None if the `design` (rows, terms) has the outermost groups in it. statsmodels' own optimiser
    often falls to a variance of zero, where it also loses the terms that are constant in groups.
    """
    nest, basis = Nest.of(np.column_stack(groups)), np.linalg.qr(design)[0]
    if np.sum(nest.sums(basis, 0) ** 2) > (1 - 1e-9) * len(basis):
        return None
    both = np.column_stack([basis, outcome - basis @ (outcome @ basis)])
    gram, free = both.T @ both, len(basis) - basis.shape[1]
    gram[-1, -1] = gram[-1, -1] * (1 + 1e-12) + 1e-100
    sizes, sums = nest.sums(np.ones((len(both), 1, 1))), nest.sums(both[:, None])

    def solved(logs: Floats) -> tuple[float, float]:
        """The deviance and the residual variance, at these log ratios of variances."""
        effects = Effects.given(nest, list(np.exp(logs)[:, None, None]), sizes, sums)
        pivots = np.linalg.cholesky(gram - effects.explained).diagonal() ** 2
        logs = np.log(pivots)
        return free * logs[-1] + logs[:-1].sum() + effects.log_determinant, pivots[-1] / free

    best = minimize(
        lambda logs: solved(logs)[0],
        np.full(len(groups), -1.0),
        method="Nelder-Mead",
        bounds=[(-20, 16)] * len(groups),
        options={"initial_simplex": np.eye(len(groups) + 1, len(groups)) - 1, "xatol": 1e-5},
    ).x
    return np.append(np.exp(best), 1) * solved(best)[1]


def variance_components(model: Any, theta: Floats) -> Components:
    """Of a statsmodels `MixedLM`, at these components, which are in the order of the result's."""
    left, right = np.tril_indices(model.k_re)
    size, fixed = len(theta), model.exog.shape[1]
    precision, traces = np.zeros((fixed, fixed)), np.zeros((size, size))
    moments = np.zeros(fixed)
    first, second = np.zeros((size, fixed, fixed)), np.zeros((size, size, fixed, fixed))
    for group, rows in enumerate(model.exog_li):
        design, outcome, shapes = _rotated(model, group)
        inverse = np.linalg.inv(np.tensordot(theta, shapes, 1))
        weighted, relative = inverse @ design, inverse @ shapes
        pushed = shapes @ weighted
        precision += design.T @ weighted
        moments += outcome @ weighted
        first += weighted.T @ pushed
        second += pushed.transpose(0, 2, 1)[:, None] @ (inverse @ pushed)
        traces += np.einsum("aij,bji->ab", relative, relative)
        traces[-1, -1] += (len(rows) - len(design)) / theta[-1] ** 2
    covariance = np.linalg.inv(precision)
    pulled = covariance @ first
    corrections = np.einsum("aij,bji->ab", pulled, pulled)
    corrections -= 2 * np.einsum("ij,abji->ab", covariance, second)
    information = (traces + corrections) / 2
    # Slopes' variances may differ from intercepts' by many powers of ten.
    units = np.sqrt(np.outer(traces.diagonal(), traces.diagonal()))
    sampling = np.linalg.pinv(information / units, hermitian=True) / units
    gradients = np.diagonal(pulled @ covariance, axis1=1, axis2=2)
    df = 2 * covariance.diagonal() ** 2 / np.sum(gradients * (sampling @ gradients), axis=0)
    positive = np.append(left == right, np.ones(size - len(left), bool))
    effects = covariance @ moments, covariance, np.maximum(df, 1)
    return Components(theta, sampling.diagonal(), positive, *effects)


def _rotated(model: Any, group: int) -> tuple[Floats, Floats, Floats]:
    """A group's X (rows, fixed), y and V_a (components, rows, rows), turned to leave few rows.

    The rows that a QR decomposition leaves at zero hold nothing but residual noise.
    """
    design = model.exog_li[group]
    effects = model.exog_re_li[group] if model.k_re else design[:, :0]
    further = [own[group] for own in model.exog_vc.mats]
    blocks = [design, effects, *(own.toarray() if issparse(own) else own for own in further)]
    blocks.append(model.endog_li[group][:, None])
    edges = np.cumsum([block.shape[1] for block in blocks])[:-1]
    turned = np.linalg.qr(np.hstack(blocks), mode="r")
    design, effects, *further, outcome = np.split(turned, edges, axis=1)
    shapes = []
    for left, right in zip(*np.tril_indices(model.k_re), strict=True):
        product = np.outer(effects[:, left], effects[:, right])
        shapes.append(product if left == right else product + product.T)
    shapes += [*(own @ own.T for own in further), np.eye(len(design))]
    return design, outcome[:, 0], np.array(shapes)
