"""The closed forms and the samplers, against slow and obvious versions."""

import numpy as np
import pytest

from kernfill.learners.links.grid import across_layers, from_the_others, kronecker_ridge
from kernfill.learners.links.recipe import recipe_for
from kernfill.learners.links.rules import Rules
from kernfill.learners.links.scorer import FirstStage
from kernfill.learners.links.stack import Stack
from kernfill.learners.settings import Settings
from kernfill.uncertainty.facts import LEAST_LISTED, FactCalibration
from tests.learners.links.networks import communities, facts, hide


def kernel(size, rng):
    points = rng.normal(size=(size, 2))
    return np.exp(-np.square(points[:, None] - points).sum(axis=2))


def left_out(matrix, values, ridge):
    predictions = []
    for own in range(len(values)):
        rest = np.arange(len(values)) != own
        weights = np.linalg.solve(matrix[rest][:, rest] + ridge * np.eye(rest.sum()), values[rest])
        predictions.append(matrix[own, rest] @ weights)
    return np.array(predictions)


def test_kernel_scores_equal_a_refit_without_each_entry():
    rng = np.random.default_rng(0)
    rows, columns, grid = kernel(4, rng), kernel(5, rng), rng.normal(size=(2, 4, 5))
    expected = [left_out(np.kron(rows, columns), layer.ravel(), 0.3) for layer in grid]
    found = kronecker_ridge(grid, [rows, columns], 0.3)
    np.testing.assert_allclose(found.reshape(2, -1), expected, atol=1e-9)
    np.testing.assert_allclose(from_the_others(rows, 0.3) @ grid[0], left_out(rows, grid[0], 0.3))


def test_layer_scores_equal_a_refit_without_each_pair_and_its_layer():
    stack = np.random.default_rng(1).normal(size=(5, 4, 4))
    used = ~np.eye(4, dtype=bool).ravel()
    found = across_layers(stack[:3], [stack[3:]], used, 2.0).reshape(3, -1)[:, used]
    design = stack.reshape(5, -1)[:, used]
    means = design.mean(axis=1, keepdims=True)
    for layer in range(3):
        others = np.delete(design - means, layer, axis=0)
        expected = left_out(others.T @ others, design[layer] - means[layer], 2.0) + means[layer]
        np.testing.assert_allclose(found[layer], expected, atol=1e-3)


def test_a_rules_confidence_is_its_share_of_cases():
    parents = [[person, person + 1, 0] for person in range(40)]
    grandparents = [[person, person + 2, 1] for person in range(30)]
    children = [[person + 1, person, 2] for person in range(20)]
    stack = Stack(facts(parents + grandparents + children, (41, 3), (0, 0, 1)))
    rules = Rules(stack.links, recipe_for(stack, Settings(), 1e10))
    _, child, _, _, _, _ = rules.figures(np.array([[2], [36], [35]]))
    _, _, _, grandparent, _, _ = rules.figures(np.array([[1, 1], [35, 37], [37, 35]]))
    assert child[0] == pytest.approx(20 / (40 + 2), abs=0.001)
    assert grandparent == pytest.approx([30 / (39 + 10), 0])


@pytest.mark.parametrize("memory", [1e10, 0], ids=["grid", "low rank"])
@pytest.mark.parametrize("shared", [True, False])
def test_weighted_false_samples_estimate_totals_without_bias(memory, shared):
    truth = communities(60, 2, shared=shared)
    stack = Stack(facts(np.argwhere(truth), *(((60, 2), (0, 0, 1)) if shared else ((60, 60, 2),))))
    recipe, links = recipe_for(stack, Settings(effort="quick"), memory), stack.links
    assert recipe.on_grid == (memory > 0)
    hidden = hide(len(links.values), 0.1)
    stage = FirstStage(stack, links.subset(~hidden), [None] * len(stack.sides), recipe)
    places, weights = stage.negatives(links.subset(hidden), 4000, np.random.default_rng(0))
    layer, row, column = places
    assert not truth[row, column, layer].any()
    false = ~truth & ~(np.eye(60, dtype=bool)[..., None] & shared)
    in_group = np.equal.outer(np.arange(60) % 4, np.arange(60) % 4)
    assert weights.sum() == pytest.approx(false.sum(), rel=0.07)
    assert weights @ in_group[row, column] == pytest.approx(false[in_group].sum(), rel=0.1)


@pytest.mark.parametrize("listed", [LEAST_LISTED, 0.95])
def test_probabilities_are_calibrated_where_the_listed_share_is_as_assumed_or_higher(listed):
    rng = np.random.default_rng(2)
    chance = rng.choice([0.01, 0.3, 0.7, 1.0], size=200_000, p=[0.7, 0.1, 0.1, 0.1])
    true = rng.random(len(chance)) < chance
    in_list = true & (rng.random(len(chance)) < listed)
    held_out = in_list & hide(len(chance), 0.1)

    def log_odds(share):
        return np.log(share * chance / (1 - share * chance))

    graded = log_odds(0.9 * listed)
    listing = FactCalibration.fit(
        graded[held_out], graded[~in_list], np.ones(np.sum(~in_list)), 0.1
    )
    assert listing.listed == pytest.approx(listed, abs=0.02)
    answers = listing.probability(log_odds(listed))
    for level in np.unique(chance):
        unlisted = ~in_list & (chance == level)
        assert answers[unlisted].mean() == pytest.approx(true[unlisted].mean(), rel=0.25)
