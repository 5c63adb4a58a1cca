"""The analyses that `kernfill pool` runs on each copy: linear, logistic and Poisson regression.

statsmodels evaluates a formula as Python, so one must come from the user alone, never from a file.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.errors import InputError, KernfillWarning
from kernfill.uncertainty.fits import Analysis, of_components, of_fit, of_numbers
from kernfill.uncertainty.mixed_models import intercept_variances, variance_components
from kernfill.uncertainty.random_intercepts import fit_random_intercepts

if TYPE_CHECKING:
    import pandas as pd

_WHOLE_LEVEL = r"(\[(?:[A-Z]\.)?-?\d+)\.0\]"  # as in C(site)[T.2.0]
FAMILIES = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}

_OVERDISPERSED = 2.0  # Pearson's statistic over its df, at which errors are 1.4 times too small.


class Design(NamedTuple):
    outcome_name: str
    outcome: Floats
    terms: "pd.DataFrame"
    """Its index says which rows have every variable."""
    groups: Sequence[Ints]
    """For each level, outermost first, each of those rows' group."""


@dataclass(frozen=True)
class Regression:
    formula: str
    family: str = "gaussian"
    groups: Sequence[str] = ()
    """Columns that each get a random intercept, outermost first."""

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise InputError(f"--family takes {', '.join(FAMILIES)}, not {self.family!r}")
        if self.formula.count("~") != 1 or not all(map(str.strip, self.formula.split("~"))):
            raise InputError(f'a formula reads "y ~ arm + base", not {self.formula!r}')
        try:
            import statsmodels.formula.api  # noqa: F401
        except ImportError:
            raise InputError(
                "pooling a regression needs statsmodels: run pip install 'kernfill[stats]'"
            ) from None

    def __str__(self) -> str:
        groups = self.groups if self.family == "gaussian" else self.groups[:1]
        random = f", with a random intercept for {' and '.join(groups)}" if groups else ""
        return f"{FAMILIES[self.family]} regression{random}"

    def design(self, frame: "pd.DataFrame") -> Design:
        """Of the rows that have every variable."""
        import pandas as pd
        from statsmodels.formula.api import glm

        for name in (name for name in self.groups if name not in frame):
            raise InputError(f"there is no column {name!r} for --group: check its spelling")
        frame = frame.dropna(subset=list(self.groups))
        # Powers of integers overflow unseen, and a column with gaps holds floats anyway.
        largest = frame.select_dtypes("integer").abs().max()
        floats = frame.astype(dict.fromkeys(largest.index[largest < 2**53], float))
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                data = glm(self.formula, floats, missing="drop").data
        except Exception as error:  # A formula may raise anything that Python can.
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"the formula cannot be applied ({reason}): use columns of the file that have "
                'values, and write an odd name as Q("odd name")'
            ) from None
        outcomes, terms = pd.DataFrame(data.orig_endog), pd.DataFrame(data.orig_exog)
        terms.columns = terms.columns.str.replace(_WHOLE_LEVEL, r"\1]", regex=True)
        name, outcome = str(outcomes.columns[-1]), outcomes.to_numpy(float)[:, -1]
        # Two labels become two columns, of which statsmodels would take the first for the event.
        two_labels = outcomes.shape[1] == 2 and name.endswith("]")
        if outcomes.shape[1] > 1 and not two_labels:
            raise InputError("the outcome must be one number or two labels: choose another")
        if self.family == "binomial" and not np.isin(outcome, (0, 1)).all():
            raise InputError(
                f"a binomial outcome is 0 and 1, or two labels: write one such as I({name} > 1)"
            )
        if self.family == "poisson" and outcome.min() < 0:
            raise InputError(f"{name} has negative values, so it is no count: change --family")
        rows = frame.loc[terms.index]
        levels = [list(self.groups[: depth + 1]) for depth in range(len(self.groups))]
        return Design(
            name, outcome, terms, [rows.groupby(own).ngroup().to_numpy() for own in levels]
        )

    def fit(self, design: Design) -> Analysis:
        import statsmodels.api as sm

        terms = design.terms.to_numpy(float)
        scaled = terms / np.maximum(np.abs(terms).max(axis=0), 1e-300)
        if len(terms) <= terms.shape[1] or np.linalg.matrix_rank(scaled) < terms.shape[1]:
            raise InputError(
                f"{len(terms):,} rows cannot tell the {terms.shape[1]:,} terms of the formula "
                "apart: leave out a term that follows from the others"
            )
        if design.groups and self.family == "gaussian":
            return self._mixed_model(design)
        with warnings.catch_warnings(action="ignore"):
            if self.family != "gaussian":
                family = sm.families.Binomial if self.family == "binomial" else sm.families.Poisson
                fit = sm.GLM(design.outcome, design.terms, family()).fit()
            else:
                fit = sm.OLS(design.outcome, design.terms).fit()
        self._warn_of_trouble(fit, design)
        analysis = of_fit(fit)
        assert analysis is not None
        if design.groups:
            return self._with_random_intercepts(design, fit.params.to_numpy())
        return analysis

    def _mixed_model(self, design: Design) -> Analysis:
        from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec

        terms = design.terms.to_numpy(float)
        if (variances := intercept_variances(terms, design.outcome, design.groups)) is None:
            raise InputError(
                "the random intercept cannot be told from the formula's terms: leave the group out "
                "of the formula, or add --no-guess group"
            )
        outer, *inner = design.groups
        members = [np.flatnonzero(outer == group) for group in range(outer.max() + 1)]
        blocks = [[1.0 * (own[at, None] == np.unique(own[at])) for at in members] for own in inner]
        labels = [[list(map(str, range(block.shape[1]))) for block in own] for own in blocks]
        nested = VCSpec(list(self.groups[1:]), labels, blocks) if inner else None
        model = MixedLM(design.outcome, terms, outer, np.ones((len(terms), 1)), nested)
        names = [*design.terms.columns, *(f"{name} Var" for name in self.groups)]
        return of_components(names, variance_components(model, variances))

    def _with_random_intercepts(self, design: Design, start: Floats) -> Analysis:
        terms, groups = design.terms.to_numpy(float), design.groups[0]
        weights, covariance = fit_random_intercepts(
            terms, design.outcome, groups, self.family == "binomial", start
        )
        slopes = np.append(np.ones(len(start)), 2 * weights[-1])
        names = [*design.terms.columns, f"{self.groups[0]} Var"]
        estimates = dict(zip(names, [*weights[:-1], weights[-1] ** 2], strict=True))
        # The between-within rule: a term that is constant in each group is known from groups alone.
        between = np.all(terms == terms[np.unique(groups, return_index=True)[1][groups]], axis=0)
        count = groups.max() + 1
        df = np.where(between, count - between.sum(), len(terms) - count - np.sum(~between))
        return replace(
            of_numbers(estimates, covariance * np.outer(slopes, slopes)),
            df=dict(zip(names, np.maximum(df, 1.0), strict=False)),
            positive=frozenset(names[-1:]),
        )

    def _warn_of_trouble(self, fit: Any, design: Design) -> None:
        if self.family == "binomial" and np.abs(design.terms.to_numpy() @ fit.params).max() > 20:
            trouble = "some terms predict the outcome perfectly, so their estimates mean nothing"
        elif not getattr(fit, "converged", True):
            trouble = "a fit did not converge: scale the terms, or fit fewer"
        elif self.family == "poisson" and fit.pearson_chi2 > _OVERDISPERSED * fit.df_resid:
            if design.groups:
                return
            trouble = "the counts vary far more than Poisson's, so the errors are too small"
        else:
            return
        warnings.warn(trouble, KernfillWarning, stacklevel=3)
