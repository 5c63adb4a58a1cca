"""Satterthwaite's degrees of freedom for a linear mixed model, which statsmodels does not give.

A group's outcomes have the covariance V = Σ θ_a V_a, over the variance components θ. With
Φ = (Σ X'V⁻¹X)⁻¹, P_a = Σ X'V⁻¹V_aV⁻¹X and Q_ab = Σ X'V⁻¹V_aV⁻¹V_bV⁻¹X, the restricted likelihood's
expected information about θ (Kenward and Roger, 1997) and a fixed effect's degrees of freedom are

    I_ab = ½ (Σ tr V⁻¹V_aV⁻¹V_b − 2 tr ΦQ_ab + tr ΦP_aΦP_b)
    df_j = 2 Φ_jj² / g'I⁻¹g,    g_a = (ΦP_aΦ)_jj
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from kernfill.arrays import Bools, Floats


class Components(NamedTuple):
    estimates: Floats
    """The random effects' covariances, the further components, then the residual variance."""
    variances: Floats
    positive: Bools
    """Which are variances, rather than covariances."""
    fixed_covariance: Floats
    fixed_df: Floats


def variance_components(fit: Any) -> Components:
    """From a statsmodels `MixedLMResults`."""
    model = fit.model
    left, right = np.tril_indices(model.k_re)
    theta = np.concatenate([np.asarray(fit.cov_re)[left, right], fit.vcomp, [fit.scale]])
    size, fixed = len(theta), model.exog.shape[1]
    precision, traces = np.zeros((fixed, fixed)), np.zeros((size, size))
    first, second = np.zeros((size, fixed, fixed)), np.zeros((size, size, fixed, fixed))
    for group, rows in enumerate(model.exog_li):
        design, shapes = _rotated(model, group)
        inverse = np.linalg.inv(np.tensordot(theta, shapes, 1))
        weighted, relative = inverse @ design, inverse @ shapes
        pushed = shapes @ weighted
        precision += design.T @ weighted
        first += weighted.T @ pushed
        second += pushed.transpose(0, 2, 1)[:, None] @ (inverse @ pushed)
        traces += np.einsum("aij,bji->ab", relative, relative)
        traces[-1, -1] += (len(rows) - len(design)) / fit.scale**2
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
    return Components(theta, sampling.diagonal(), positive, covariance, np.maximum(df, 1))


def _rotated(model: Any, group: int) -> tuple[Floats, Floats]:
    """A group's X (rows, fixed) and V_a (components, rows, rows), turned so that few rows are left.

    The rows that a QR decomposition leaves at zero hold nothing but residual noise.
    """
    design = model.exog_li[group]
    effects = model.exog_re_li[group] if model.k_re else design[:, :0]
    further = [own[group] for own in model.exog_vc.mats]
    blocks = [design, effects, *(own.toarray() if issparse(own) else own for own in further)]
    edges = np.cumsum([block.shape[1] for block in blocks])[:-1]
    design, effects, *further = np.split(np.linalg.qr(np.hstack(blocks), mode="r"), edges, axis=1)
    shapes = []
    for left, right in zip(*np.tril_indices(model.k_re), strict=True):
        product = np.outer(effects[:, left], effects[:, right])
        shapes.append(product if left == right else product + product.T)
    return design, np.array([*shapes, *(own @ own.T for own in further), np.eye(len(design))])
