import sys

import numpy as np
import pandas as pd
import pytest

from kernfill.errors import InputError, KernfillWarning
from kernfill.uncertainty.regressions import Regression


def sites():
    rng = np.random.default_rng(0)
    site, x = np.repeat(np.arange(20), 8), rng.normal(size=160).round(2)
    linear = 0.5 * x + 0.6 * (site % 2) + 0.9 * rng.normal(size=20)[site]
    rooms = np.random.default_rng(1).normal(size=40)
    return pd.DataFrame(
        {
            "site": site,
            "room": np.arange(160) % 2,
            "arm": site % 2,
            "x": x,
            "event": 1 * (linear + rng.logistic(size=160) > 0),
            "visits": rng.poisson(np.exp(linear)),
            "y": (2 * linear + rooms[2 * site + np.arange(160) % 2] + rng.normal(size=160)).round(
                2
            ),
        }
    )


def fit(formula, family="gaussian", groups=(), frame=None):
    regression = Regression(formula, family, groups)
    return regression.fit(regression.design(sites() if frame is None else frame))


# Recorded from lme4 2.0.6: the fixed effects and the variance; then the effects' standard errors.
#   glmer(event ~ arm + x + (1 | site), sites, binomial, nAGQ = 15), and likewise for visits
@pytest.mark.parametrize(
    ("outcome", "family", "estimates", "errors"),
    [
        (
            "event",
            "binomial",
            [0.477822, 0.524252, 0.406542, 0.539654],
            [0.343397, 0.493426, 0.199989],
        ),
        (
            "visits",
            "poisson",
            [0.406352, 0.130649, 0.598054, 0.556256],
            [0.25853, 0.358588, 0.0642627],
        ),
    ],
)
def test_random_intercepts_agree_with_lme4(outcome, family, estimates, errors):
    found = fit(f"{outcome} ~ arm + x", family, ["site"])
    np.testing.assert_allclose(list(found.estimates.values()), estimates, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(np.sqrt(list(found.variances.values()))[:3], errors, rtol=2e-3)
    assert (found.df["arm"], found.df["x"]) == (18, 139)


def test_nested_intercepts_agree_with_lme4():
    found = fit("y ~ arm + x", groups=["site", "room"])  # lmer(y ~ arm + x + (1 | site/room))
    assert list(found.estimates)[3:] == ["site Var", "room Var", "Residual Var"]
    np.testing.assert_allclose(
        list(found.estimates.values()),
        [0.0220747, 1.23575, 0.982207, 3.36911, 0.550336, 0.903567],
        rtol=5e-3,
    )


def test_of_two_labels_the_second_is_the_event():
    frame = sites().assign(said=lambda frame: frame.event.map({0: "no", 1: "yes"}))
    expected = fit("event ~ x", "binomial").estimates
    assert fit("said ~ x", "binomial", frame=frame).estimates == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y", "gaussian", "a formula reads"),
        ("y ~ x", "gamma", "--family takes"),
        ("y ~ age", "gaussian", "cannot be applied.*age"),
        ("y ~ x", "binomial", "0 and 1"),
        ("y ~ x", "poisson", "negative"),
        ("C(site) ~ x", "binomial", "multiple columns"),
        ("y ~ x + I(2 * x)", "gaussian", "follows from the others"),
    ],
)
def test_mistakes_are_named(formula, family, message):
    with pytest.raises(InputError, match=message):
        fit(formula, family)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [("I(x > 0) ~ x", "binomial", "perfectly"), ("I(9 * visits) ~ x", "poisson", "vary far more")],
)
def test_fits_that_mislead_are_flagged(formula, family, message):
    with pytest.warns(KernfillWarning, match=message):
        fit(formula, family)


def test_the_extra_names_itself(monkeypatch):
    monkeypatch.setitem(sys.modules, "statsmodels.formula.api", None)
    with pytest.raises(InputError, match=r"kernfill\[stats\]"):
        Regression("y ~ x")


def test_groups_that_hardly_differ_keep_the_terms_between_them():
    noise = np.random.default_rng(0).normal(size=(20, 8))
    frame = sites().assign(
        y=lambda own: 9 + own.arm + (noise - noise.mean(axis=1)[:, None]).ravel()
    )
    found = fit("y ~ arm", groups=["site"], frame=frame)
    assert list(found.estimates.values())[:3] == pytest.approx([9, 1, 0], abs=1e-4)
    assert found.variances["arm"] == pytest.approx(found.estimates["Residual Var"] / 40, rel=1e-3)


def test_a_group_is_not_both_a_term_and_an_intercept():
    with pytest.raises(InputError, match="cannot be told from"):
        fit("y ~ C(site) + x", groups=["site"])
