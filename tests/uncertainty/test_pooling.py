from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from kernfill.errors import InputError, KernfillWarning
from kernfill.uncertainty.pooling import pool, pool_test

# Recorded from R's mice 3.19.0:
#   fit <- with(mice(nhanes, m = 5, seed = 1), lm(chl ~ age + bmi))
#   pool(fit); summary(pool(fit), conf.int = TRUE)
ESTIMATES = np.array(
    [
        [19.9401154678323, 23.9807193332114, 5.07774903489233],
        [-104.1514318852386, 35.5286380558803, 8.91353915403548],
        [-24.0121145296121, 41.8406899996456, 5.34256317903931],
        [-21.7509682351468, 31.4473714578122, 5.95755187153023],
        [44.6476147219868, 21.5712142509187, 4.39507994070970],
    ]
)
VARIANCES = np.array(
    [
        [2635.06941998477, 58.2881456312950, 2.89314892640983],
        [2981.62661169014, 74.1366878898577, 2.79698880081370],
        [2781.84514869450, 81.9199253360508, 2.40635632034979],
        [3002.52048418761, 76.7951074657535, 3.16612736249006],
        [3681.99442976730, 79.5011747450038, 4.07281616287950],
    ]
)
MICE = {
    "estimate": [-17.06535689203568, 30.87372661949364, 5.93729663604141],
    "std_error": [82.86277227913992, 12.53095209300871, 2.60113535680024],
    "df": [5.23443279230478, 5.73613682457585, 5.44345902890887],
    "low": [-227.23326931896753, -0.133575862749947, -0.588570248064816],
    "high": [193.1025555348962, 61.8810291017372, 12.4631635201476],
    "p_value": [0.8446041366794559, 0.050710742162565, 0.0670272460449575],
    "fmi": [0.667368264291022, 0.635995430025605, 0.654061471085461],
    "mc_error": [25.3299158141769, 3.7170004067726, 0.7851557838849],  # sqrt(b / m)
}
TERMS = ["one", "age", "bmi"]


def test_agrees_with_mice():
    pooled = pool(ESTIMATES, VARIANCES, df=22)
    assert list(pooled) == list(MICE)
    np.testing.assert_allclose(pooled, pd.DataFrame(MICE), rtol=1e-7)


@pytest.mark.parametrize(
    "variances",
    [
        VARIANCES,
        [np.diag(row) for row in VARIANCES],
        pd.DataFrame(VARIANCES, columns=TERMS).iloc[:, ::-1],
        [pd.DataFrame(np.diag(row), TERMS, TERMS) for row in VARIANCES],
        [dict(zip(TERMS, row, strict=True)) for row in VARIANCES],
    ],
)
def test_variances_come_in_any_form_and_are_matched_by_name(variances):
    pooled = pool(pd.DataFrame(ESTIMATES, columns=TERMS), variances, df=22)
    assert list(pooled.index) == TERMS
    np.testing.assert_allclose(pooled.std_error, MICE["std_error"])


def test_one_number_a_copy_has_rubins_degrees_of_freedom():
    pooled = pool([1.0, 2.0, 3.0], [0.5, 0.5, 0.5])
    assert pooled.df.item() == pytest.approx(2 * (1 + 0.5 / (4 / 3)) ** 2)


def test_equal_copies_give_the_analysis_without_gaps():
    pooled = pool([[2.0, 0.0]] * 4, [[1.0, 0.0]] * 4)
    assert pooled.fmi.tolist() == [0, 0]
    assert pooled.high.tolist() == pytest.approx([2 + 1.959964, 0])


def test_fitted_results_bring_names_variances_and_degrees_of_freedom():
    from statsmodels.discrete.discrete_model import MNLogit
    from statsmodels.regression.linear_model import OLS

    rng = np.random.default_rng(0)
    designs = [pd.DataFrame({"one": 1.0, "x": rng.normal(size=40)}) for _ in range(3)]
    fits = [OLS(rng.normal(size=40), design).fit() for design in designs]
    expected = pool([fit.params for fit in fits], [fit.cov_params() for fit in fits], df=38)
    pd.testing.assert_frame_equal(pool(fit for fit in fits), expected)

    fits = [MNLogit(np.arange(40) % 3, design).fit(disp=0) for design in designs]
    slopes = [fit.params.at["x", 1] for fit in fits]
    assert pool(fits).estimate[(1, "x")] == pytest.approx(np.mean(slopes))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1.0], [1.0]), {}, "at least 2"),
        ((1.0, 1.0), {}, "must be a list"),
        (([1.0, 2.0],), {}, "variances are missing"),
        (([1.0, 2.0], [1.0]), {}, "give both"),
        (([1.0, 2.0], [1.0, -1.0]), {}, "in copy 2"),
        (([np.nan, 2.0], [1.0, 1.0]), {}, "in copy 1"),
        (([{"a": 1}, {"b": 1}], [[1], [1]]), {}, "same model"),
        (([[1, 2], [1, 2]], [[1], [1]]), {}, "same model"),
        ((["a", "b"], [1, 1]), {}, "not numbers"),
        (([1, 2], [1, 1]), {"level": 95}, "between 0 and 1"),
        (([1, 2], [1, 1]), {"df": 0}, "positive"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises(InputError, match=message):
        pool(*arguments, **options)


# Recorded from mice 3.19.0 and mitml 0.4.5: in each copy, the two estimates of age, and their
# variance, covariance and variance.
#   imp <- mice(nhanes2, m = 5, seed = 1)
#   D1(with(imp, lm(chl ~ age + bmi)), with(imp, lm(chl ~ bmi)), dfcom = ...)
AGE = np.array(
    [
        [42.8155729174, 65.6304831156, 182.938982371, 94.2402514296, 206.920784724],
        [15.572573518, 37.0049290979, 354.533075879, 134.552978491, 399.659830075],
        [59.5575857935, 87.096418304, 380.838180894, 173.735230358, 388.975452384],
        [41.2682096501, 59.5077020934, 230.914990068, 95.9868491281, 260.172624155],
        [39.8016346728, 62.081582075, 245.479229576, 119.687395617, 291.247160744],
    ]
)


@pytest.mark.parametrize(
    ("copies", "df", "recorded"),
    [
        (5, 21, [3.714270235279, 2, 6.149626163994, 0.08755634260853, 0.8173598045709]),
        (5, 200, [3.714270235279, 2, 15.88883709869, 0.0474852182585, 0.8173598045709]),
        (5, None, [3.714270235279, 2, 18.70858342769, 0.04381258056441, 0.8173598045709]),
        (3, None, [2.411815020773, 2, 7.723384732438, 0.1535376843797, 1.654224476366]),
    ],
)
def test_the_joint_test_agrees_with_mice(copies, df, recorded):
    estimates = pd.DataFrame(AGE[:copies, :2], columns=["age[T.40-59]", "age[T.60-99]"])
    covariances = AGE[:copies, [[2, 3], [3, 4]]]
    found = pool_test(estimates, covariances, terms="age", df=df)
    np.testing.assert_allclose(found, recorded, rtol=1e-8)


def test_a_joint_test_names_what_it_lacks():
    with pytest.raises(InputError, match="covariance"):
        pool_test(ESTIMATES, VARIANCES, terms=[1, 2])
    with pytest.raises(InputError, match="no term 'sex'"):
        pool_test(ESTIMATES, VARIANCES, terms="sex")


def clustered(clusters=8, size=6):
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(clusters), size)
    frame = pd.DataFrame({"site": site, "arm": site % 2, "x": np.tile(np.arange(size), clusters)})
    return frame.assign(y=5 * (rng.normal(size=clusters)[site] + rng.normal(size=len(site))))


def test_clustered_errors_count_clusters_and_keep_their_names():
    frame = clustered(4, 10)
    plain = smf.ols("y ~ arm + x", frame).fit()
    pooled = pool([plain.get_robustcov_results("cluster", groups=frame.site)] * 2)
    assert list(pooled.index) == ["Intercept", "arm", "x"]
    np.testing.assert_allclose(pooled.df, 3 * 4 / 6)  # Barnard and Rubin's, of 3


def test_a_balanced_mixed_model_has_the_analysis_of_variances_figures():
    frame = clustered()
    fit = smf.mixedlm("y ~ arm + x", frame, groups="site").fit()
    pooled = pool([fit, fit])
    exact = np.array([6, 39])
    np.testing.assert_allclose(pooled.df[["arm", "x"]], exact * (exact + 1) / (exact + 3), 1e-6)
    between, within = fit.cov_re.iloc[0, 0], fit.scale
    variances = pooled.loc[["site Var", "Residual Var"]]
    np.testing.assert_allclose(variances.estimate, [between, within])
    of_within = 2 * within**2 / 39
    of_between = (2 * (within + 6 * between) ** 2 / 6 + of_within) / 36
    np.testing.assert_allclose(variances.std_error**2, [of_between, of_within], 1e-6)
    assert (variances.low > 0).all() and variances.p_value.isna().all()


@pytest.mark.filterwarnings("ignore")
def test_slopes_and_nested_groups_are_variances_too():
    frame = clustered(12, 8).assign(room=lambda frame: frame.x % 2)
    model = smf.mixedlm("y ~ x", frame, "~x", {"room": "0 + C(room)"}, groups="site")
    fit = model.fit(maxiter=20)
    pooled = pool([fit, fit])
    expected = [*fit.cov_re.to_numpy()[[0, 1, 1], [0, 0, 1]], *fit.vcomp, fit.scale]
    np.testing.assert_allclose(pooled.estimate.iloc[2:], expected)
    assert pooled.df["x"] < 12 and pooled.p_value.notna().tolist() == [1, 1, 0, 1, 0, 0, 0]


@pytest.mark.filterwarnings("ignore")
def test_a_mixed_model_that_broke_down_is_mended_and_named():
    frame = clustered().assign(y=lambda own: own.y + 100)
    fit = smf.mixedlm("y ~ arm + x", frame, groups="site").fit()
    plain = smf.ols("y ~ arm + x", frame).fit()
    # As statsmodels leaves it when its optimiser falls to zero.
    fit._results.fe_params, fit._results.cov_re = np.zeros(3), np.zeros((1, 1))
    with pytest.warns(KernfillWarning, match="broke down"):
        pooled = pool([fit, fit])
    np.testing.assert_allclose(pooled.estimate[:3], plain.params)


def test_survival_fits_keep_their_names():
    def lifelines_fit(estimates, variances):
        return SimpleNamespace(
            params_=pd.Series(estimates, TERMS),
            standard_errors_=pd.Series(variances**0.5, TERMS),
            variance_matrix_=pd.DataFrame(np.diag(variances), TERMS, TERMS),
            event_observed=np.arange(40) < 25,
        )

    pooled = pool(map(lifelines_fit, ESTIMATES, VARIANCES))
    pd.testing.assert_frame_equal(pooled, pd.DataFrame(MICE, pd.Index(TERMS, name="term")))
    cox = smf.phreg("exp ~ arm + x", clustered().assign(exp=lambda frame: np.exp(frame.y))).fit()
    assert list(pool([cox, cox]).index) == ["arm", "x"]
