"""Rubin's rules: one answer from the same analysis of several completed copies."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from kernfill.arrays import Floats
from kernfill.errors import InputError
from kernfill.uncertainty.fits import Analysis, of_fit, of_numbers

if TYPE_CHECKING:
    import pandas as pd


def pool(
    estimates: Iterable[Any],
    variances: Iterable[Any] | None = None,
    *,
    df: float | None = None,
    level: float = 0.95,
) -> "pd.DataFrame":
    """Combine the analyses of completed copies by Rubin's rules.

    Args:
        estimates: For each copy, a fit of statsmodels or lifelines, or its estimates: a number, an
            array, a Series or a dict. A frame or 2-D array has one row for each copy.
        variances: For each copy, the squared standard errors or the covariance matrix of the
            estimates. Fits bring their own.
        df: The residual degrees of freedom that the analysis would have without gaps. By default
            the fits' own, and infinite for arrays.
        level: The coverage of the confidence interval.

    Returns:
        A row for each term: `estimate`, `std_error`, `df` (Barnard and Rubin, 1999), the interval's
        `low` and `high`, the `p_value` against zero, `fmi`, the fraction of missing information,
        and `mc_error`, the Monte Carlo error of the estimate, which more copies would shrink.
    """
    if not 0 < level < 1:
        raise InputError(f"the level is {level}: give a share between 0 and 1, such as 0.95")
    analyses = _analyses(estimates, variances, df)
    terms, count = list(analyses[0].estimates), len(analyses)
    values = np.array([[own.estimates[term] for term in terms] for own in analyses])
    within = np.mean([[own.variances[term] for term in terms] for own in analyses], axis=0)
    complete = np.mean([[own.df_of(term) for term in terms] for own in analyses], axis=0)
    between = values.var(axis=0, ddof=1)
    total = within + (1 + 1 / count) * between
    due_to_gaps = np.divide(total - within, total, out=np.zeros_like(total), where=total > 0)
    freedom = _barnard_rubin(due_to_gaps, count, complete)
    pooled = wald_table(analyses[0], values.mean(axis=0), np.sqrt(total), freedom, level)
    pooled["fmi"] = due_to_gaps + (1 - due_to_gaps) * 2 / (freedom + 3)
    pooled["mc_error"] = np.sqrt(between / count)
    return pooled


def pool_test(
    estimates: Iterable[Any],
    variances: Iterable[Any] | None = None,
    *,
    terms: Hashable | Sequence[Hashable],
    df: float | None = None,
) -> "pd.Series":
    """Test that several terms are all zero: the pooled Wald test D1 of Li et al. (1991).

    Args:
        estimates, variances, df: As for `pool`, but `variances` are covariance matrices.
        terms: Their names. The name of a factor, such as "C(arm)", stands for all its levels.

    Returns:
        The F `statistic`, its `df1` and `df2` (Reiter, 2007), the `p_value`, and `riv`, the
        relative increase in variance that the gaps cause.
    """
    import pandas as pd

    analyses = _analyses(estimates, variances, df)
    chosen = _chosen(list(analyses[0].estimates), terms)
    values = np.array([[own.estimates[term] for term in chosen] for own in analyses])
    within = np.mean([_covariance(own, chosen) for own in analyses], axis=0)
    (count, size), errors = values.shape, np.sqrt(within.diagonal())
    if not errors.all() or np.linalg.cond(within / np.outer(errors, errors)) > 1e12:
        raise InputError(f"the terms {chosen} repeat one another: leave one of them out")
    inverse, mean = np.linalg.inv(within), values.mean(axis=0)
    increase = (1 + 1 / count) * np.trace(np.atleast_2d(np.cov(values.T)) @ inverse) / size
    statistic = mean @ inverse @ mean / (size * (1 + increase))
    complete = min(np.mean([own.df_of(term) for own in analyses]) for term in chosen)
    freedom = _joint_df(float(increase), size, count, float(complete))
    p_value = fdtrc(size, freedom, statistic) if freedom < 1e9 else chdtrc(size, size * statistic)
    return pd.Series(
        {"statistic": statistic, "df1": size, "df2": freedom, "p_value": p_value, "riv": increase}
    )


def wald_table(
    analysis: Analysis, estimate: Floats, error: Floats, freedom: Floats, level: float
) -> "pd.DataFrame":
    """t intervals and tests for the analysis's terms, from arrays (terms,).

    A variance gets its interval on the log scale, and no test, since zero is its boundary.
    """
    import pandas as pd

    terms = list(analysis.estimates)
    positive = np.array([term in analysis.positive for term in terms], dtype=bool)
    margin = stdtrit(freedom, (1 + level) / 2) * error
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        factor, statistic = np.exp(margin / estimate), np.abs(estimate) / error
        columns = {
            "estimate": estimate,
            "std_error": error,
            "df": freedom,
            "low": np.where(positive, estimate / factor, estimate - margin),
            "high": np.where(positive, np.maximum(estimate, 1e-300) * factor, estimate + margin),
            "p_value": np.where(positive, np.nan, 2 * stdtr(freedom, -statistic)),
        }
    return pd.DataFrame(columns, index=pd.Index(terms, name="term", tupleize_cols=False))


def _barnard_rubin(due_to_gaps: Floats, count: int, complete: Floats) -> Floats:
    """The harmonic sum of Rubin's degrees of freedom and those of the observed data."""
    with np.errstate(divide="ignore", invalid="ignore"):
        observed = (complete + 3) / ((complete + 1) * complete * (1 - due_to_gaps))
        return 1 / (due_to_gaps**2 / (count - 1) + np.where(np.isfinite(complete), observed, 0))


def _joint_df(increase: float, size: int, count: int, complete: float) -> float:
    """Reiter's small-sample degrees of freedom; where his series fails, a harmonic sum."""
    between = size * (count - 1)
    observed = (complete + 1) / (complete + 3) * complete if complete < np.inf else np.inf
    if increase < 1e-12:
        return observed
    if between <= 4:
        large = between * (1 + 1 / size) * (1 + 1 / increase) ** 2 / 2
    else:
        large = 4 + (between - 4) * (1 + (1 - 2 / between) / increase) ** 2
        a = increase * between / (between - 2)
        near, far = observed - 2 * (1 + a), observed - 4 * (1 + a)
        if 0 < far < np.inf:
            series = near / ((1 + a) ** 2 * far) + 8 * near / ((1 + a) * far**2)
            series += 4 / ((1 + a) * far) + 4 / (far * near) + 16 * near / far**3 + 8 / far**2
            return 4 + 1 / (1 / far + a**2 * series / (between - 4))
    return 1 / (1 / large + (1 + increase) / observed)


def _chosen(known: list[Hashable], names: Any) -> list[Hashable]:
    # A tuple is one name in a model with several equations.
    one = isinstance(names, str | int) or (isinstance(names, tuple) and names in known)
    chosen: list[Hashable] = []
    for name in [names] if one else names:
        levels = [term for term in known if factor_of(term) == name]
        if name not in known and not levels:
            raise InputError(f"there is no term {name!r}: choose from {known}")
        chosen += [name] if name in known else levels
    if not chosen:
        raise InputError(f"there is no term to test: choose from {known}")
    return list(dict.fromkeys(chosen))


def factor_of(term: Hashable) -> Hashable:
    """A term without its levels: `arm[T.drug]:age` belongs to `arm:age`."""
    return re.sub(r"\[.*?\](?=:|$)", "", term) if isinstance(term, str) else term


def _covariance(analysis: Analysis, terms: list[Hashable]) -> Floats:
    places = [list(analysis.variances).index(term) for term in terms]
    if analysis.covariance is None or max(places) >= len(analysis.covariance):
        raise InputError(
            "a joint test needs the covariances of these terms: pass each copy's estimates, and "
            "its covariance matrix as the second argument"
        )
    return analysis.covariance[np.ix_(places, places)]


def _analyses(estimates: Any, variances: Any, df: float | None) -> list[Analysis]:
    """Checked, so that all have the same terms. Named terms are matched by name."""
    copies = _per_copy(estimates, "estimates")
    if len(copies) < 2:
        raise InputError(
            f"pooling needs the analyses of at least 2 completed copies, not {len(copies)}: "
            "run yours on each of model.sample(20)"
        )
    if df is not None and not df > 0:
        raise InputError(f"the degrees of freedom are {df}: give a positive `df`, or none")
    analyses = [analysis for analysis in map(of_fit, copies) if analysis is not None]
    if len(analyses) == len(copies):
        if variances is not None:
            raise InputError("fitted results bring their own variances: leave `variances` out")
    elif variances is None:
        raise InputError(
            "the variances are missing: pass each copy's squared standard errors as the second "
            "argument, or pass fits of statsmodels or lifelines"
        )
    elif len(squares := _per_copy(variances, "variances")) != len(copies):
        raise InputError(
            f"there are estimates from {len(copies)} copies and variances from "
            f"{len(squares)}: give both for each copy"
        )
    else:
        analyses = list(map(of_numbers, copies, squares))
    for number, analysis in enumerate(analyses, 1):
        _check(analysis, number, set(analyses[0].estimates))
    return analyses if df is None else [replace(own, df=float(df)) for own in analyses]


def _check(analysis: Analysis, number: int, terms: set[Hashable]) -> None:
    if odd := (set(analysis.estimates) ^ terms) | (set(analysis.variances) ^ terms):
        raise InputError(
            f"copy {number} differs from the first estimates in the terms "
            f"{sorted(map(str, odd))}: fit the same model to every copy, with the same labels"
        )
    for term, value in analysis.estimates.items():
        if not (np.isfinite(value) and 0 <= analysis.variances[term] < np.inf):
            raise InputError(
                f"in copy {number}, term {term!r} has the estimate {value:g} and the variance "
                f"{analysis.variances[term]:g}: check that the analysis of that copy converged"
            )
        if not analysis.df_of(term) > 0:
            raise InputError(f"copy {number} has no degrees of freedom left: fit fewer terms")


def _per_copy(given: Any, what: str) -> list[Any]:
    if hasattr(given, "iterrows"):
        return [row for _, row in given.iterrows()]
    if isinstance(given, str | dict) or not isinstance(given, Iterable):
        raise InputError(f"the {what} must be a list with one item for each completed copy")
    return list(given)
