import numpy as np
import pytest

from kernfill.data.observations import Cells
from kernfill.data.spaces import Binary
from kernfill.numerics.parallel import Resources
from kernfill.uncertainty.suggest import suggest_relation, suggest_table

pytestmark = pytest.mark.filterwarnings("error")


def suggest(learner, wanted, count):
    return suggest_table(
        learner.table, learner, learner.calibrations, wanted, count, 0, Resources()
    )


@pytest.fixture
def twins(normal_learner):
    """Columns 0 and 1 are nearly equal, 2 is unrelated, and 3 is partly told by 4."""
    covariance = np.eye(5)
    covariance[[0, 1], [1, 0]], covariance[[3, 4], [4, 3]] = 0.98, 0.7
    rng = np.random.default_rng(0)
    codes = rng.multivariate_normal(np.zeros(5), covariance, 1500)
    codes[rng.random(codes.shape) < 0.3] = np.nan
    codes[0] = [np.nan, np.nan, np.nan, np.nan, 0]
    return normal_learner(codes, covariance)


def test_one_of_two_twins_comes_first_and_the_other_last(twins):
    wanted = np.zeros(twins.table.codes.shape, dtype=bool)
    wanted[0, :4] = True
    rows, columns, gains = suggest(twins, wanted, 10)
    assert rows.tolist() == [0] * 4
    assert columns.tolist() in ([0, 2, 3, 1], [1, 2, 3, 0])
    np.testing.assert_allclose(gains, [1.96, 1, 0.51, 0.04], rtol=0.12, atol=0.05)


def test_a_table_batch_has_distinct_gaps_in_falling_order(twins):
    gaps = np.isnan(twins.table.codes)
    rows, columns, gains = suggest(twins, gaps, 30)
    assert gaps[rows, columns].all() and len(set(rows)) == 30 and np.all(np.diff(gains) <= 0)
    assert len(suggest(twins, np.zeros_like(gaps), 3)[0]) == 0


def test_a_batch_spreads_over_the_entities(grid_learner, unit_errors):
    seen = np.random.default_rng(0).random((30, 30)) < 0.1
    fitted = grid_learner(seen, np.zeros((30, 30, 1)))
    cells, gains = suggest_relation(*fitted, [unit_errors], None, 30, 0, Resources())
    assert len(np.unique(cells.index, axis=0)) == 30 and not seen[tuple(cells.index.T)].any()
    assert max(np.bincount(along).max() for along in cells.index.T) <= 4
    assert gains[0] > gains[-1] > 0


def test_little_known_entities_and_doubtful_cells_come_first(grid_learner, unit_errors):
    seen = np.random.default_rng(0).random((30, 30)) < 0.7
    seen[4] = False
    spread = np.tile(np.where(np.arange(30) == 7, 3.0, 1.0), (30, 1))
    fitted = grid_learner(seen, np.zeros((30, 30, 1)), spread)
    cells, _ = suggest_relation(*fitted, [unit_errors], None, 1, 0, Resources())
    assert cells.index.tolist() == [[4, 7]]


def test_candidates_limit_the_choice_and_none_repeats(grid_learner, unit_errors):
    fitted = grid_learner(np.eye(5, dtype=bool), np.zeros((5, 5, 1)))
    candidates = Cells.at(np.array([[0, 1], [2, 3], [0, 1]]))
    cells, _ = suggest_relation(*fitted, [unit_errors], candidates, 9, 0, Resources())
    assert sorted(cells.index.tolist()) == [[0, 1], [2, 3]]


def test_a_symmetric_network_is_asked_each_pair_once_and_no_loops(grid_learner):
    seen = np.eye(4, k=1, dtype=bool)
    options = {"space": Binary("ny"), "same": True, "symmetric": (0, 1), "absent_zero": True}
    fitted = grid_learner(seen, np.full((4, 4, 2), 0.5), **options)
    cells, _ = suggest_relation(*fitted, [], None, 99, 0, Resources())
    assert sorted(cells.index.tolist()) == [[0, 2], [0, 3], [1, 3]]


def test_a_huge_grid_is_sampled_and_a_full_one_has_nothing_to_ask(grid_learner, unit_errors):
    seen = np.random.default_rng(0).random((100, 100, 100)) < 0.05
    fitted = grid_learner(seen, np.zeros((*seen.shape, 1)))
    cells, _ = suggest_relation(*fitted, [unit_errors], None, 100, 0, Resources())
    assert len(np.unique(cells.index, axis=0)) == 100 and not seen[tuple(cells.index.T)].any()
    full = grid_learner(np.ones((2, 2), dtype=bool), np.zeros((2, 2, 1)))
    assert len(suggest_relation(*full, [unit_errors], None, 3, 0, Resources())[0]) == 0


def test_a_link_and_the_link_back_are_not_asked_together(grid_learner, unit_errors):
    spread = np.ones((40, 40))
    spread[3, 9] = spread[9, 3] = 1.25
    seen = (spread == 1) & (np.random.default_rng(0).random((40, 40)) < 0.9)
    fitted = grid_learner(seen, np.zeros((40, 40, 1)), spread, same=True)
    cells, _ = suggest_relation(*fitted, [unit_errors], None, 5, 0, Resources())
    assert sum(set(cell) == {3, 9} for cell in cells.index.tolist()) == 1
