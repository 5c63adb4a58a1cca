"""One copy's analysis, read from a fitted model or from plain numbers, for pooling."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from kernfill.arrays import Floats
from kernfill.errors import InputError, KernfillWarning
from kernfill.uncertainty.mixed_models import Components, variance_components

_SINGULAR = 100.0
"""Times a variance by generalised least squares: more is rounding, not doubt about components."""


@dataclass(frozen=True, eq=False)
class Analysis:
    estimates: dict[Hashable, float]
    variances: dict[Hashable, float]
    covariance: Floats | None = None
    """(terms, terms), over the first terms of `variances`, in their order."""
    df: float | dict[Hashable, float] = np.inf
    """The degrees of freedom that it would have without gaps; for all terms, or by term."""
    positive: frozenset[Hashable] = field(default_factory=frozenset)
    """The terms that are variances themselves."""

    def df_of(self, term: Hashable) -> float:
        return self.df.get(term, np.inf) if isinstance(self.df, dict) else self.df


def of_numbers(estimates: Any, variances: Any) -> Analysis:
    """`variances` may be a covariance matrix. Without names, they follow the estimates' order."""
    values, squares = _by_term(estimates, "estimates"), _numbers(variances, "variances")
    covariance = None
    if squares.shape == (len(squares),) * 2 and _symmetric(squares):
        names = variances.keys() if hasattr(variances, "keys") else range(len(squares))
        covariance, variances = squares, dict(zip(names, squares.diagonal(), strict=True))
    named = _by_term(variances, "variances")
    if list(named) == list(range(len(values))) and set(named) != set(values):
        named = dict(zip(values, named.values(), strict=True))
    return Analysis(values, named, covariance)


def of_fit(fit: Any) -> Analysis | None:
    """From a result of statsmodels or lifelines, known by its attributes; else None."""
    if isinstance(fit, Analysis):
        return fit
    if hasattr(fit, "keys"):
        return None
    if hasattr(fit, "cov_re") and hasattr(fit, "fe_params"):
        return _of_mixed_model(fit)
    if hasattr(fit, "params") and hasattr(fit, "bse"):
        return _of_statsmodels(fit)
    if hasattr(fit, "params_") and hasattr(fit, "standard_errors_"):
        estimates = _by_term(fit.params_, "estimates")
        # A survival model learns from its events, as mice counts too.
        df = max(float(np.sum(getattr(fit, "event_observed", np.inf))) - len(estimates), 1)
        return _analysis(estimates, fit.standard_errors_, fit.variance_matrix_, df)
    return None


def _of_statsmodels(fit: Any) -> Analysis:
    estimates = _by_term(fit.params, "estimates")
    # Cox models and robust covariances give bare arrays, even from a formula or a frame.
    names = getattr(getattr(getattr(fit, "model", None), "data", None), "orig_exog", None)
    names = list(getattr(names, "columns", ()))
    if not hasattr(fit.params, "keys") and len(names) == len(estimates):
        estimates = dict(zip(names, estimates.values(), strict=True))
    # With clustered errors, what counts is the number of clusters.
    df = getattr(fit, "df_resid_inference", None) or getattr(fit, "df_resid", np.inf)
    covariance = fit.cov_params() if hasattr(fit, "cov_params") else None
    return _analysis(estimates, fit.bse, covariance, float(df))


def _analysis(
    estimates: dict[Hashable, float], errors: Any, covariance: Any, df: float
) -> Analysis:
    squares = np.array(list(_by_term(errors, "variances").values())) ** 2
    # lifelines keeps the plain covariance beside robust errors; a joint test must not use it.
    agrees = np.shape(covariance) == (len(squares),) * 2 and np.allclose(
        np.diagonal(covariance), squares, rtol=1e-6, atol=0
    )
    variances = dict(zip(estimates, squares.tolist(), strict=True))
    return Analysis(estimates, variances, np.asarray(covariance) if agrees else None, df)


def _of_mixed_model(fit: Any) -> Analysis:
    """With variances in place of statsmodels' ratios, and Satterthwaite's degrees of freedom."""
    model, fixed = fit.model, np.asarray(fit.fe_params)
    effects = np.asarray(fit.cov_re)[np.tril_indices(model.k_re)]
    components = variance_components(model, np.concatenate([effects, fit.vcomp, [fit.scale]]))
    covariance = np.asarray(fit.cov_params())[: len(fixed), : len(fixed)]
    variances = components.fixed_covariance.diagonal()
    # Where a variance is estimated as zero, statsmodels' Hessian may have no inverse.
    ratios = covariance.diagonal() / variances
    sound = np.isfinite(covariance).all() and np.all((ratios > 0) & (ratios < _SINGULAR))
    if np.any((fixed - components.fixed) ** 2 > variances):
        warnings.warn(
            "statsmodels' fit of a copy broke down at a variance of zero, so its errors may be too "
            'small: fit again with .fit(method="powell")',
            KernfillWarning,
            stacklevel=4,
        )
    elif sound:
        components = components._replace(fixed=fixed, fixed_covariance=covariance)
    return of_components(list(_by_term(fit.params, "estimates")), components)


def of_components(terms: Sequence[Hashable], components: Components) -> Analysis:
    """`terms` name the fixed effects, and the variance components but for the residual one."""
    terms, covariance = [*terms, "Residual Var"], components.fixed_covariance
    estimates, fixed = np.append(components.fixed, components.estimates), len(covariance)
    squares = np.append(covariance.diagonal(), components.variances)
    return Analysis(
        dict(zip(terms, estimates.tolist(), strict=True)),
        dict(zip(terms, squares.tolist(), strict=True)),
        covariance,
        dict(zip(terms, components.fixed_df.tolist(), strict=False)),
        frozenset(compress(terms[fixed:], components.positive)),
    )


def _numbers(given: Any, what: str) -> Floats:
    try:
        return np.array(list(given.values()) if isinstance(given, dict) else given, float, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(
            f"the {what} hold a {type(given).__name__} that is not numbers: pass numbers for every "
            "copy, or a fit of statsmodels or lifelines for every copy"
        ) from None


def _by_term(given: Any, what: str) -> dict[Hashable, float]:
    numbers = _numbers(given, what)
    if numbers.ndim == 2 and hasattr(given, "columns"):
        # A model with several equations, such as a multinomial logit, has a column for each.
        return {(side, term): float(given.at[term, side]) for side in given for term in given.index}
    names = list(given.keys()) if hasattr(given, "keys") else range(numbers.size)
    return dict(zip(names, numbers.ravel().tolist(), strict=True))


def _symmetric(matrix: Floats) -> bool:
    return np.allclose(matrix, matrix.T, atol=1e-6 * np.abs(matrix).max(), equal_nan=True)
