"""The table learner as a whole, on generated tables."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from kernfill.data.spaces import Categorical, Real, Strings
from kernfill.data.table import Table
from kernfill.errors import InputError
from kernfill.kernels import RBF, Linear, Substring
from kernfill.learners.settings import Settings
from kernfill.learners.tabular import fit_table, memory_needed, workload
from kernfill.numerics.parallel import Resources

pytestmark = pytest.mark.filterwarnings("error")


def table_of(codes, labels=(), names=None):
    """`labels` maps a column to how many labels it has."""
    spaces = tuple(
        Categorical(range(labels[column])) if column in labels else Real()
        for column in range(codes.shape[1])
    )
    return Table(names or tuple(f"c{column:03}" for column in range(len(spaces))), spaces, codes)


def fit(table, resources=None, effort="quick", **settings):
    return fit_table(table, Settings(effort=effort, **settings), resources or Resources())


def estimates(fitted, codes):
    return fitted.predictor.estimate(codes, np.isnan(codes), Resources())


def filled(fitted, table, codes=None):
    codes = table.codes if codes is None else codes
    result = codes.copy()
    for column, (space, own) in enumerate(zip(table.spaces, estimates(fitted, codes), strict=True)):
        result[np.isnan(codes[:, column]), column] = own.decoded(space)
    return result


def with_gaps(truth, share=0.2, seed=1):
    return np.where(np.random.default_rng(seed).random(truth.shape) < share, np.nan, truth)


def error(truth, codes, result, columns=slice(None)):
    gaps, misses = np.isnan(codes)[:, columns], ((truth - result) / truth.std(axis=0))[:, columns]
    return np.sqrt((misses**2).sum(axis=0) / np.maximum(gaps.sum(axis=0), 1)).mean()


def curved(rows, seed=0):
    """Five numbers and a label of three values, all bent functions of two hidden causes."""
    rng = np.random.default_rng(seed)
    first, second = rng.uniform(-1.5, 1.5, (2, rows))
    clean = [first, second, np.sin(2 * first) + second, np.exp(first + second / 2), first * second]
    numbers = np.column_stack(clean) + rng.normal(0, 0.1, (rows, 5))
    return np.column_stack([numbers, np.digitize(first - second, [-0.6, 0.6])])


NUMBERS = slice(0, 5)


@pytest.fixture(scope="module")
def example():
    truth = curved(400)
    table = table_of(with_gaps(truth), {5: 3})
    return truth, table, fit(table)


def test_bent_relations_are_learned(example):
    truth, table, fitted = example
    result = filled(fitted, table)
    assert error(truth, table.codes, result, NUMBERS) < 0.4
    assert np.mean((result != truth)[np.isnan(table.codes[:, 5]), 5]) < 0.15


def test_held_out_errors_are_those_of_new_rows(example):
    truth, table, fitted = example
    new = curved(4000, seed=5)
    codes = with_gaps(new, seed=6)
    reported = [
        np.sqrt(np.mean((own.estimate.scores[:, 0] - truth[own.rows, column]) ** 2))
        / new[:, column].std()
        for column, own in enumerate(fitted.held_out[NUMBERS])
    ]
    actual = error(new, codes, filled(fitted, table, codes), NUMBERS)
    assert np.mean(reported) == pytest.approx(actual, rel=0.15)


def test_pure_noise_is_not_flattered():
    truth = np.random.default_rng(0).normal(size=(60, 12))
    fitted = fit(table_of(with_gaps(truth)))
    ratios = [
        np.std(own.estimate.scores[:, 0] - truth[own.rows, column]) / truth[own.rows, column].std()
        for column, own in enumerate(fitted.held_out)
    ]
    assert np.mean(ratios) > 0.96


def test_spread_tells_large_errors_from_small(example):
    _, _, fitted = example
    new = curved(3000, seed=7)
    codes = with_gaps(new, seed=8)
    own = estimates(fitted, codes)[3]
    misses = np.abs(own.scores[:, 0] - new[np.isnan(codes[:, 3]), 3])
    sure, unsure = np.array_split(misses[np.argsort(own.spread)], 2)
    assert unsure.mean() > 2 * sure.mean()
    assert misses.mean() == pytest.approx(own.spread.mean(), rel=0.3)


def test_label_scores_are_probabilities(example):
    _, table, fitted = example
    scores = estimates(fitted, table.codes)[5].scores
    assert scores.min() >= 0
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-5)


def assert_same_alone(fitted, codes, rows):
    together = estimates(fitted, codes)
    for row in rows:
        for column, alone in enumerate(estimates(fitted, codes[[row]])):
            if len(alone):
                own = together[column][[int(np.isnan(codes[:row, column]).sum())]]
                np.testing.assert_allclose(alone.scores, own.scores, rtol=1e-10, atol=1e-12)
                if own.spread is not None:
                    np.testing.assert_allclose(alone.spread, own.spread, rtol=1e-9)


def test_a_row_gets_alone_what_it_gets_in_a_batch(example):
    _, table, fitted = example
    assert_same_alone(fitted, table.codes, range(25))


def test_only_wanted_cells_are_estimated(example):
    _, table, fitted = example
    wanted = np.isnan(table.codes) & (np.arange(6) == 2)
    few = fitted.predictor.estimate(table.codes, wanted, Resources(jobs=2))
    assert [len(own) for own in few] == wanted.sum(axis=0).tolist()
    np.testing.assert_array_equal(few[2].scores, estimates(fitted, table.codes)[2].scores)


def test_the_order_of_rows_and_columns_changes_nothing(example):
    _, table, fitted = example
    rows, columns = np.random.default_rng(0).permutation(400), [3, 5, 0, 4, 2, 1]
    names = tuple(table.names[column] for column in columns)
    moved = table_of(table.codes[np.ix_(rows, columns)], {1: 3}, names)
    expected = filled(fitted, table)[np.ix_(rows, columns)]
    np.testing.assert_allclose(filled(fit(moved), moved), expected, rtol=1e-9)


def test_units_and_threads_change_nothing(example):
    _, table, fitted = example
    units = np.array([1e300, 1e-6, 1, 1e-300, 1, 1])
    scaled = table.with_codes(table.codes * units)
    result = filled(fit(scaled, Resources(jobs=2)), scaled) / units
    np.testing.assert_allclose(result, filled(fitted, table), rtol=1e-6, atol=1e-9)


def test_workers_fit_the_same_model(example, client):
    _, table, fitted = example
    spread = fit(table, Resources(client=client))
    np.testing.assert_allclose(filled(spread, table), filled(fitted, table), rtol=1e-6)


def test_a_pickled_predictor_answers_the_same(example):
    _, table, fitted = example
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(filled(copy, table), filled(fitted, table))


def test_a_noise_column_costs_little_and_gets_no_credit(example):
    _, table, fitted = example
    noisy = table_of(
        np.column_stack([table.codes, np.random.default_rng(3).normal(size=400)]), {5: 3}
    )
    wider = fit(noisy)
    new = curved(3000, seed=7)
    codes = with_gaps(new, seed=8)
    more = np.column_stack([codes, np.random.default_rng(4).normal(size=3000)])
    before = error(new, codes, filled(fitted, table, codes), NUMBERS)
    assert error(new, codes, filled(wider, noisy, more)[:, :6], NUMBERS) < 1.1 * before
    assert wider.influence[:6, 6].mean() < 0.08
    np.testing.assert_allclose(wider.influence.sum(axis=1), 1)
    assert not wider.influence.diagonal().any()


@pytest.mark.parametrize("rows", [40, 300])
def test_a_line_is_recovered_nearly_exactly(rows):
    rng = np.random.default_rng(0)
    cause = rng.lognormal(size=rows)
    truth = np.column_stack([cause, 2 * cause + rng.normal(0, 1e-6, rows)])
    table = table_of(with_gaps(truth))
    half_seen = np.isnan(table.codes).sum(axis=1) == 1
    misses = (filled(fit(table, effort="normal"), table) - truth)[half_seen] / truth.std(axis=0)
    assert np.sqrt(np.mean(misses**2)) < 0.005


def test_rows_that_share_rare_values_are_matched():
    rng = np.random.default_rng(0)
    truth = np.repeat(rng.normal(size=(100, 5)), 4, axis=0)
    table = table_of(with_gaps(truth))
    assert error(truth, table.codes, filled(fit(table), table)) < 0.35


def test_a_short_wide_table_of_low_rank():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(20, 2)) @ rng.normal(size=(2, 70)) + rng.normal(0, 0.01, (20, 70))
    table = table_of(with_gaps(truth))
    fitted = fit(table)
    assert error(truth, table.codes, filled(fitted, table)) < 0.03
    assert_same_alone(fitted, table.codes, [3])


def test_many_columns_that_are_exactly_dependent():
    rng = np.random.default_rng(0)
    truth = rng.lognormal(size=(100, 2)) @ rng.normal(size=(2, 34))
    table = table_of(with_gaps(truth))
    assert error(truth, table.codes, filled(fit(table), table)) < 0.02


def test_thousands_of_labels():
    rng = np.random.default_rng(0)
    place = rng.integers(400, size=1200)
    truth = np.column_stack([place * 12, rng.normal(size=400)[place], rng.normal(size=1200)])
    table = table_of(with_gaps(truth, 0.1), {0: 5000})
    result = filled(fit(table), table)
    assert np.mean((result == truth)[np.isnan(table.codes[:, 0]), 0]) > 0.65
    assert error(truth, table.codes, result, [1]) < 0.65


def test_a_tall_table_is_cut_into_leaves():
    truth = curved(1500)
    table = table_of(with_gaps(truth), {5: 3})
    fitted = fit(table)
    assert max(len(model.leaves.slices) for model in fitted.predictor.panels[0].models) == 4
    assert error(truth, table.codes, filled(fitted, table), NUMBERS) < 0.36
    assert_same_alone(fitted, table.codes, range(10))


def test_a_small_budget_fits_a_sample_that_covers_every_column():
    truth = curved(5000)
    codes = with_gaps(truth)
    codes[3:, 4] = np.nan
    table, settings = table_of(codes, {5: 3}), Settings(effort="quick")
    budget = memory_needed(table, settings, 0)
    assert budget < memory_needed(table, settings, 10**10)
    fitted = fit(table, Resources(memory=budget))
    assert len(fitted.predictor.codes) < 600
    assert np.isfinite(filled(fitted, table)).all()
    assert all((~np.isnan(codes[own.rows, at])).all() for at, own in enumerate(fitted.held_out))


def test_rows_beyond_the_sample_lower_the_error_and_are_graded_honestly(monkeypatch):
    truth, quick = curved(20_000), workload._BY_EFFORT["quick"]
    table, new = table_of(with_gaps(truth), {5: 3}), curved(3000, seed=5)
    codes, errors = with_gaps(new, seed=6), []
    for visits in (0, 60_000):
        monkeypatch.setitem(workload._BY_EFFORT, "quick", replace(quick, rows=200, visits=visits))
        fitted = fit(table)
        errors.append(error(new, codes, filled(fitted, table, codes), NUMBERS))
    assert errors[1] < 0.95 * errors[0]
    reported = [
        np.std(own.estimate.scores[:, 0] - truth[own.rows, column]) / truth[:, column].std()
        for column, own in enumerate(fitted.held_out[NUMBERS])
    ]
    assert np.mean(reported) == pytest.approx(errors[1], rel=0.15)
    assert_same_alone(fitted, codes, range(5))
    wild = np.array([[1e300, np.nan, -1e300, np.nan, 0, np.nan]])
    assert np.isfinite(filled(fitted, table, wild)).all()


def test_a_table_without_gaps_fills_later_rows_in_any_pattern():
    table = table_of(curved(150), {5: 3})
    fitted, new = fit(table, effort="thorough"), curved(200, seed=2)
    codes = with_gaps(new, 0.3)
    codes[0] = np.nan
    assert error(new, codes, filled(fitted, table, codes), NUMBERS) < 0.6
    assert [len(own.rows) for own in fitted.held_out] == [150] * 6
    assert_same_alone(fitted, codes, range(5))


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ([[1.0]], {}),
        ([[1.0, 0.0]], {1: 2}),
        ([[7.0], [7.0], [np.nan]], {}),
        ([[0.0], [1.0], [1.0], [np.nan]], {0: 4}),
        ([[1.0, np.nan], [np.nan, 2.0]], {}),
        ([[0.0, 1.7e308], [np.nan, -1.7e308], [0.0, np.nan], [np.nan, np.nan]], {}),
        ([[0.0, 5.0, 1.0]] * 40 + [[np.nan, np.nan, np.nan]], {0: 1}),
        ([[row, 3.0] for row in range(40)] + [[np.nan, np.nan]], {}),
        ([[row, np.nan] for row in range(40)] + [[np.nan, 2.0]], {}),
        ([[row, row] for row in range(100)] + [[np.nan, 2.0], [2.0, np.nan]], {0: 100}),
    ],
)
@pytest.mark.parametrize("learner", ["auto", "least-squares"])
def test_degenerate_tables(rows, labels, learner):
    table = table_of(np.array(rows, dtype=float), labels)
    fitted = fit(table, learner=learner)
    codes = np.vstack([table.codes, np.full(len(table.names), np.nan)])
    result = filled(fitted, table, codes)
    assert (np.nanmin(codes, axis=0) <= result).all() and (result <= np.nanmax(codes, axis=0)).all()
    for own in [*estimates(fitted, codes), *(own.estimate for own in fitted.held_out)]:
        assert np.isfinite(own.scores).all()
        assert own.spread is None or ((own.spread > 0) & np.isfinite(own.spread)).all()


def test_wild_values_and_unseen_labels_at_apply_time():
    table = table_of(with_gaps(curved(60)), {5: 4})
    codes = np.array([[1e300, np.nan, -1e300, np.nan, 0, np.nan], [0, np.nan, 0, 1, np.nan, 3]])
    assert np.isfinite(filled(fit(table), table, codes)).all()


def test_a_given_kernel_and_penalty_are_used():
    truth = curved(200)
    table = table_of(with_gaps(truth), {5: 3})

    def product_error(**settings):
        return error(truth, table.codes, filled(fit(table, **settings), table), [4])

    assert product_error(kernel=RBF()) < 0.6 < 0.8 < product_error(kernel=Linear())
    assert product_error(learner="least-squares") < 0.6
    assert product_error(penalty=1e-6) > 0.8
    assert product_error(kernel=RBF(), penalty=1e-6) > 0.8
    with pytest.raises(InputError, match="cannot compare the rows"):
        fit(table, kernel=Substring())


def test_strings_are_scored_in_their_embedding():
    truth = curved(100)
    space = Strings(("a", "b", "c"), np.array([[1.0, 0], [0, 1], [-1, 0]]))
    table = Table(tuple("uvwxyz"), (*[Real()] * 5, space), with_gaps(truth))
    fitted = fit(table)
    assert estimates(fitted, table.codes)[5].scores.shape[1] == 2
    assert np.mean(filled(fitted, table)[:, 5] == truth[:, 5]) > 0.9


def test_progress_counts_the_columns():
    steps = []
    fit(table_of(curved(20), {5: 3}), Resources(progress=lambda *step: steps.append(step)))
    assert steps[-1] == ("Fitting columns", 6, 6)
