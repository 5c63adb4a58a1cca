import numpy as np
import pytest

from benchmarks.uncertainty import simulation
from kernfill.data.observations import Cells
from kernfill.data.spaces import Binary, Count, Real, Vector
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.draws import DrawRequest, draw_relation, draw_table
from kernfill.uncertainty.pooling import pool

pytestmark = pytest.mark.filterwarnings("error")


def draw(learner, count, seed=0, codes=None, wanted=None, resources=None):
    codes = learner.table.codes if codes is None else codes
    wanted = np.isnan(codes) if wanted is None else wanted
    tables = learner.table, learner.table.with_codes(codes)
    known = learner.calibrations, learner.held_out
    request = DrawRequest(*tables, wanted, *known, count, seed, resources or Resources())
    return np.array(draw_table(learner, request))


def correlated(rows, columns, correlation, missing, seed=0):
    rng = np.random.default_rng(seed)
    covariance = correlation + (1 - correlation) * np.eye(columns)
    codes = rng.multivariate_normal(np.zeros(columns), covariance, rows)
    codes[1:][rng.random((rows - 1, columns)) < missing] = np.nan
    return codes, covariance


def test_copies_are_legal_differ_and_change_only_what_is_wanted(normal_learner):
    codes, covariance = correlated(200, 3, 0.5, 0.3)
    codes[:, 1], codes[:, 2] = np.rint(codes[:, 1]), (np.sign(codes[:, 2]) + 1) / 2
    learner = normal_learner(codes, covariance, (Real(), Count(None), Binary("ny")))
    wanted = np.isnan(codes) & (np.arange(200) < 150)[:, None]
    copies = draw(learner, 3, wanted=wanted)
    np.testing.assert_array_equal(copies[:, ~wanted], [codes[~wanted]] * 3)
    assert np.all(copies[:, :150, 1] % 1 == 0) and set(copies[:, :150, 2].ravel()) == {0, 1}
    assert np.mean(copies[0, wanted] != copies[1, wanted]) > 0.5


def test_a_seed_fixes_each_copy_whatever_the_count_and_the_threads(normal_learner):
    learner = normal_learner(*correlated(300, 3, 0.5, 0.3))
    copies = draw(learner, 3)
    np.testing.assert_allclose(draw(learner, 25, resources=Resources(jobs=2))[:3], copies)
    assert not np.allclose(draw(learner, 3, seed=1), copies)


@pytest.mark.parametrize(("columns", "rows"), [(3, 1500), (22, 250)])
def test_the_gaps_of_a_row_are_drawn_jointly(normal_learner, columns, rows):
    learner = normal_learner(*correlated(rows, columns, 0.7, 0.4))
    (copy,) = draw(learner, 1, codes=np.full((200, columns), np.nan))
    assert np.corrcoef(copy.T)[np.triu_indices(columns, 1)].mean() == pytest.approx(0.7, abs=0.12)


def test_copies_carry_the_doubt_about_the_model(normal_learner):
    """The mean of many new cells varies as much as the mean of the 100 that were observed."""
    learner = normal_learner(*correlated(100, 2, 0.0, 0.0))
    means = draw(learner, 60, codes=np.tile([np.nan, 0.0], (1000, 1)))[:, :, 0].mean(axis=1)
    assert means.std() == pytest.approx(0.1, rel=0.3)


@pytest.mark.parametrize("model", list(simulation.MODELS))
def test_slopes_survive_a_learner_that_is_linear_and_shrinks(normal_learner, model):
    truth, results = np.array(list(simulation.MODELS[model].values())), []
    spaces = (Real(), Real(), Binary("ny") if model == "logistic" else Real())
    for seed in range(20):
        learner = normal_learner(simulation.sample(model, seed), 0.3 + 0.7 * np.eye(3), spaces, 0.5)
        pooled = pool(*zip(*(simulation.analyse(model, c) for c in draw(learner, 5)), strict=True))
        results.append((pooled.estimate - truth) / pooled.std_error)
    assert np.abs(np.mean(results, axis=0)).max() < 0.7
    assert 0.7 < np.std(results) < 1.3


def test_a_label_keeps_a_relation_that_the_learner_missed(normal_learner):
    rng = np.random.default_rng(0)
    cause = rng.normal(size=2000)
    label = 1.0 * (cause + rng.logistic(size=2000) > 0)
    codes = np.column_stack([np.where(np.arange(2000) < 1000, np.nan, label), cause])
    (copy,) = draw(normal_learner(codes, np.eye(2), (Binary("ny"), Real())), 1)
    assert np.corrcoef(copy[:1000].T)[0, 1] == pytest.approx(
        np.corrcoef(label, cause)[0, 1], abs=0.1
    )


@pytest.mark.parametrize("rows", [2, 12, 60])
@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("size", [0.0, 1e-6, 1e300])
def test_tiny_constant_and_extreme_tables_are_completed(normal_learner, rows, columns, size):
    codes, covariance = correlated(rows, columns, 0.5, 0.3)
    codes[-1] = np.nan
    assert np.isfinite(draw(normal_learner(size * codes, covariance), 2)).all()


def test_a_table_without_gaps_is_copied(normal_learner):
    codes, covariance = correlated(20, 2, 0.5, 0)
    np.testing.assert_array_equal(draw(normal_learner(codes, covariance), 2), [codes] * 2)


def test_cells_of_a_little_known_entity_err_together(grid_learner, unit_errors):
    seen = np.ones((60, 60), dtype=bool)
    seen[0], seen[1, :20] = False, False
    fitted = grid_learner(seen, np.zeros((60, 60, 1)))
    cells = Cells.at(np.array([(row, column) for row in (0, 1) for column in range(20)]))
    copies = np.array(draw_relation(*fitted, [unit_errors], cells, 300, 0, Resources()))
    assert copies.std() == pytest.approx(1, abs=0.1)
    unknown, known = copies.reshape(300, 2, 20).mean(axis=2).var(axis=0)
    assert unknown > 2 * known and known < 0.1


def test_facts_are_drawn_with_their_probabilities(grid_learner):
    seen = np.eye(30, dtype=bool)
    fitted = grid_learner(seen, np.tile([0.8, 0.2], (30, 30, 1)), space=Binary("ny"))
    copies = draw_relation(*fitted, [], Cells.at(np.argwhere(~seen)), 50, 0, Resources())
    assert set(np.ravel(copies)) == {0, 1} and np.mean(copies) == pytest.approx(0.2, abs=0.02)


def test_vectors_keep_to_their_combinations(grid_learner, unit_errors):
    space = Vector(("a", "b"), (Real(), Real()), np.array([[0.0, 1.0], [1.0, 0.0]]))
    seen = np.eye(8, dtype=bool)
    fitted = grid_learner(
        seen,
        np.full((8, 8, 2), 0.5),
        space=space,
        same=True,
        codes=np.tile([0.0, 1.0], (8, 1)),
        symmetric=(0, 1),
    )
    cells = Cells.at(np.array([[0, 1], [2, 5], [-1, 3]]))
    copies = draw_relation(*fitted, [unit_errors] * 2, cells, 10, 0, Resources())
    assert set(map(tuple, np.vstack(copies))) == {(0, 1), (1, 0)}
    assert draw_relation(*fitted, [unit_errors] * 2, cells[:0], 1, 0, Resources())[0].shape == (
        0,
        2,
    )


def test_the_parts_of_a_vector_err_together(grid_learner, unit_errors):
    seen = np.tri(40, dtype=bool)
    codes, _ = correlated(seen.sum(), 2, -0.8, 0)
    fitted = grid_learner(
        seen, np.zeros((40, 40, 2)), space=Vector(("a", "b"), (Real(), Real())), codes=codes
    )
    copies = draw_relation(
        *fitted, [unit_errors] * 2, Cells.at(np.argwhere(~seen)), 3, 0, Resources()
    )
    assert np.corrcoef(np.vstack(copies).T)[0, 1] == pytest.approx(-0.8, abs=0.05)
