import cvxpy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernfill.data.spaces import Binary, Categorical, Count, Ordinal, Real
from kernfill.data.table import Table
from kernfill.errors import InputError
from kernfill.kernels import RBF
from kernfill.learners import registry
from kernfill.learners.base import Source
from kernfill.learners.settings import Settings
from kernfill.numerics.parallel import Resources

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

HERE = Resources()
LABELS = Categorical(tuple("abc"))
SPACES = (LABELS, LABELS, LABELS, Real(), Count(), Ordinal((1, 2, 3)), Binary((False, True)))
mmr, mmmvm = registry.TableMMR(), registry.TableMMMVM()
FORMS = [(mmr, None), (mmmvm, 1), (mmmvm, 0)]
forms = pytest.mark.parametrize(("learner", "axis"), FORMS, ids=["mmr", "columns", "rows"])


def mixed(count, seed=0):
    """A table with gaps, and its true codes. Every column follows one hidden kind."""
    random = np.random.default_rng(seed)
    kind = random.integers(3, size=count)
    size = kind + 0.1 * random.normal(size=count)
    truth = np.column_stack([kind, kind, kind, size, 10 * kind, kind + 1, kind == 1])
    codes = np.where(random.random(truth.shape) < 0.15, np.nan, truth)
    codes[0] = truth[0]
    return Table(tuple("pqrstuv"), SPACES, codes), truth


def fit(learner, table, resources=HERE, **given):
    return learner.fit(table, None, Settings(effort="quick", **given), resources)


def filled(predictor, codes, spaces=SPACES):
    result, gaps = codes.copy(), np.isnan(codes)
    for column, estimate in enumerate(predictor.estimate(codes, gaps, HERE)):
        result[gaps[:, column], column] = estimate.decoded(spaces[column])
    return result


@forms
@pytest.mark.parametrize("kernels", [{}, {"kernel": RBF(), "value_kernel": RBF()}], ids=str)
def test_new_rows_of_a_mixed_table_are_filled(learner, axis, kernels):
    fitted = fit(learner, mixed(80)[0], learners_per=axis, **kernels)
    table, truth = mixed(100, seed=1)
    result, gaps = filled(fitted.predictor, table.codes), np.isnan(table.codes)
    close = np.abs(result - truth) <= 0.4 * truth.std(axis=0)
    # A row's own learner has no other cell with the last column's labels.
    checked = slice(None, -1 if axis == 0 else None)
    assert close[:, checked][gaps[:, checked]].mean() > 0.85
    np.testing.assert_allclose(filled(fitted.predictor, table.codes[:9]), result[:9], rtol=1e-12)
    np.testing.assert_allclose(fitted.influence.sum(axis=1)[checked], 1, atol=1e-5)
    assert not fitted.influence.diagonal().any()


@forms
def test_held_out_cells_of_noise_do_not_flatter(learner, axis):
    codes = np.random.default_rng(0).integers(3, size=(160, 4)).astype(float)
    fitted = fit(learner, Table(tuple("pqrs"), (LABELS,) * 4, codes), learners_per=axis)
    right = [
        held.estimate.decoded(LABELS) == codes[held.rows, column]
        for column, held in enumerate(fitted.held_out)
    ]
    assert np.size(right) == 4 * 120
    assert np.mean(right) < 0.4


@pytest.mark.parametrize("learner", [mmr, mmmvm])
def test_the_columns_learners_solve_the_dense_dual(learner):
    codes = np.random.default_rng(0).integers(3, size=(9, 3)).astype(float)
    codes[[1, 4, 7], [0, 1, 2]] = np.nan
    embedded = np.stack([LABELS.embed(column) for column in codes.T], axis=1).astype(float)
    known = ~np.isnan(codes)
    profiles = (embedded - embedded.sum(axis=0) / 8) * known[:, :, None]
    kernels = np.array([RBF(1.0)(np.delete(profiles, at, 1).reshape(9, -1)) for at in range(3)])
    rows, columns = np.nonzero(known)
    same = np.equal.outer(columns, columns) & np.equal.outer(codes[known], codes[known])
    matrix = same * kernels[columns[:, None], rows[:, None], rows]
    dual = cvxpy.Variable(len(rows), nonneg=True)
    objective = cvxpy.quad_form(dual, cvxpy.psd_wrap(matrix)) / 2 - cvxpy.sum(dual)
    sums = dual if learner is mmr else np.equal.outer(np.arange(9), rows) @ dual
    cvxpy.Problem(cvxpy.Minimize(objective), [sums <= 0.6]).solve()
    table = Table(tuple("pqr"), (LABELS,) * 3, codes)
    predictor = fit(learner, table, kernel=RBF(1.0), penalty=0.6).predictor
    for column, estimate in enumerate(predictor.estimate(codes, ~known, HERE)):
        weights = kernels[column][~known[:, column]][:, rows] * dual.value * (columns == column)
        np.testing.assert_allclose(estimate.scores, weights @ embedded[known], atol=0.02)


@settings(max_examples=15)
@given(
    st.sampled_from(FORMS),
    st.sampled_from([1, 2, 5, 35]),
    st.lists(st.integers(0, 6), min_size=1, max_size=4),
    st.sampled_from([0.0, 1e-6, 1e300]),
)
def test_any_small_table_gets_legal_values(form, count, columns, factor):
    codes = mixed(count)[0].codes
    codes[:, 3] *= factor
    spaces = tuple(SPACES[column] for column in columns)
    codes = np.vstack([codes[:, columns], np.full(len(columns), np.nan)])
    table = Table(tuple(map(str, columns)), spaces, codes)
    predictor = fit(form[0], table, learners_per=form[1]).predictor
    result = filled(predictor, codes, spaces)
    for space, column in zip(spaces, result.T, strict=True):
        assert np.isfinite(column).all()
        np.testing.assert_array_equal(space.decode(space.embed(column)), column)
    for estimate in predictor.estimate(codes, np.isnan(codes), HERE):
        assert estimate.source[-1] == Source.BASELINE


@forms
def test_a_matrix_applies_to_the_columns_of_its_size(learner, axis):
    table, truth = mixed(40)
    predictor = fit(learner, table, learners_per=axis, value_kernel=np.eye(3) + 0.2).predictor
    assert np.mean(filled(predictor, table.codes)[:, :3] == truth[:, :3]) > 0.95


def test_a_tall_table_keeps_few_rows_but_all_those_of_a_rare_column():
    table, truth = mixed(700)
    table.codes[12:, 4] = np.nan
    table.codes[:12, 4] = truth[:12, 4]
    predictor = fit(mmr, table, Resources(memory=10**6)).predictor
    assert len(predictor.rows.codes) == 250
    assert len(predictor.rows.seen[4]) == 12


def test_slack_groups_decide_the_learners_and_are_checked():
    table = mixed(20)[0]
    rows, columns = np.nonzero(~np.isnan(table.codes))
    by_groups, by_axis = fit(mmmvm, table, slack_groups=columns), fit(mmmvm, table, learners_per=0)
    results = [filled(one.predictor, table.codes) for one in (by_groups, by_axis)]
    np.testing.assert_array_equal(*results)
    with pytest.raises(InputError, match=r"one for each row.*Remark 92"):
        fit(mmmvm, table, slack_groups=rows, learners_per=0)


def test_folds_on_workers_give_the_same_scores(client):
    table = mixed(40)[0]
    here, there = fit(mmr, table), fit(mmr, table, Resources(client=client))
    for one, other in zip(here.held_out, there.held_out, strict=True):
        np.testing.assert_allclose(one.estimate.scores, other.estimate.scores, atol=1e-6)
