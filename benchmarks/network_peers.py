"""The peers of the network benchmark: a logistic low-rank model, LightGBM, and EASE.

The first two take a grid of layers by rows by columns, NaN where a value is unknown, and return a
score for each of its cells.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score

LOW_RANK_GRID = [
    {"rank": rank, "ridge": ridge, "smoothing": smoothing}
    for rank, ridge, smoothing in itertools.product((16, 100), (0.03, 0.15, 0.75), (0.05, 0.3, 2.0))
]
LIGHTGBM_GRID = [
    {"num_leaves": leaves, "min_data_in_leaf": least}
    for leaves, least in itertools.product((7, 31), (10, 50))
]


@dataclass(frozen=True)
class Sides:
    """What is known of the entities, and how the grid is laid out."""

    similarities: tuple  # of rows and of columns; None where there is none
    features: np.ndarray | None = None
    shared: bool = False
    symmetric: bool = False

    def mirrored(self, chosen):
        return chosen | chosen.swapaxes(1, 2) if self.symmetric else chosen

    def folds(self, shape, count, seed):
        """A fold for each cell; both orders of a symmetric pair share theirs."""
        fold = np.random.default_rng(seed).permutation(np.prod(shape)).reshape(shape) % count
        return np.triu(fold) + np.triu(fold, 1).swapaxes(1, 2) if self.symmetric else fold


def tuned(peer, grid, values, sides):
    """The options with the best average precision on known cells, hidden a fifth at a time."""
    fold = sides.folds(values.shape, 5, seed=1)
    tried = range(5 if np.nansum(values) < 500 else 1)

    def precision(options, hidden):
        scores = peer(np.where(hidden, np.nan, values), sides, hidden, **options)
        return average_precision_score(values[hidden], scores)

    hidden = [(fold == one) & ~np.isnan(values) for one in tried]
    return max(grid, key=lambda options: np.mean([precision(options, part) for part in hidden]))


def _nearest(similarity, count=5):
    others = similarity - 2 * np.eye(len(similarity))
    kept = others >= np.sort(others, axis=1)[:, [-count]]
    return np.where(kept, similarity, 0).astype(np.float32)


def _laplacian(similarity, size):
    if similarity is None:
        return np.zeros((size, size), dtype=np.float32)
    weights = _nearest(similarity)
    weights = (weights + weights.T) / 2
    return np.diag(weights.sum(axis=1)) - weights


def low_rank(values, sides, asked, rank, ridge, smoothing, steps=200):
    """Logistic factorisation whose factors are smoothed over each entity's nearest neighbours.

    On one layer this follows NRLMF (Liu et al., 2016); on several it is RESCAL with a logistic
    loss: U W_l V' plus biases, where V is U if rows and columns are the same entities.
    """
    layers, rows, columns = values.shape
    known, truth = (~np.isnan(values)).astype(np.float32), np.nan_to_num(values).astype(np.float32)
    laplacians = [
        _laplacian(*side) for side in zip(sides.similarities, (rows, columns), strict=True)
    ]
    rng, identity = np.random.default_rng(0), np.eye(rank, dtype=np.float32)
    left, right = (rng.normal(0, 0.1, (size, rank)).astype(np.float32) for size in (rows, columns))
    right = left if sides.shared else right
    cores = np.tile(identity, (layers, 1, 1))
    rate = np.nanmean(values, axis=(1, 2), keepdims=True)
    level = np.log(rate / (1 - rate)).astype(np.float32)
    row_bias = np.zeros((layers, rows, 1), dtype=np.float32)
    column_bias = np.zeros((layers, 1, columns), dtype=np.float32)
    weights = [level, row_bias, column_bias, left, cores if sides.shared else right]
    means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    for step in range(1, steps + 1):
        scores = left @ cores @ right.T + (level + row_bias) + column_bias
        errors = known * (expit(scores) - truth)
        by_right = errors @ right
        to_left = (by_right @ cores.swapaxes(1, 2)).sum(axis=0)
        to_right = (errors.swapaxes(1, 2) @ (left @ cores)).sum(axis=0)
        to_left += ridge * left + smoothing * laplacians[0] @ left
        to_right += ridge * right + smoothing * laplacians[1] @ right
        gradients = [
            errors.sum(axis=(1, 2), keepdims=True),
            errors.sum(axis=2, keepdims=True) + row_bias,
            errors.sum(axis=1, keepdims=True) + column_bias,
            to_left + to_right if sides.shared else to_left,
            left.T @ by_right + 10 * (cores - identity) if sides.shared else to_right,
        ]
        for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            pace = 0.08 * (1 - step / (steps + 1)) / (1 - 0.9**step)
            weight -= pace * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-6)
    return (scores + scores.swapaxes(1, 2) if sides.symmetric else scores)[asked]


def _link_features(values, sides, chosen):
    """The usual features of link prediction, for chosen cells that are NaN in `values`."""
    layer, row, column = np.nonzero(chosen)
    links, known = np.nan_to_num(values).astype(np.float32), ~np.isnan(values)
    turned = links.swapaxes(1, 2)
    planes = [
        links.sum(axis=axis, keepdims=True) / (known.sum(axis=axis, keepdims=True) + 1)
        for axis in (1, 2)
    ]
    cosines = []
    for stack in (links, turned):
        profiles = np.hstack(list(stack))
        profiles = profiles / (np.linalg.norm(profiles, axis=1, keepdims=True) + 1e-6)
        cosines.append(profiles @ profiles.T)
    for side, both in enumerate(zip(cosines, sides.similarities, strict=True)):
        for similarity in (one for one in both if one is not None):
            for weights in (_nearest(similarity, 1), _nearest(similarity), similarity):
                weights = (weights / (weights.sum(axis=1, keepdims=True) + 1e-6)).astype(np.float32)
                planes.append(links @ weights.T if side else weights @ links)
    if sides.shared:
        planes += [
            links @ links,
            links @ turned,
            turned @ links,
            cosines[0][None],
            cosines[1][None],
        ]
    columns = [np.broadcast_to(plane, values.shape)[chosen] for plane in planes]
    if sides.shared:
        first, second = sides.features[row], sides.features[column]
        columns += [layer, values[layer, column, row], *first.T, *second.T, *abs(first - second).T]
        columns += [*values[:, row, column], *values[:, column, row]]
    return np.column_stack(columns)


def lightgbm(values, sides, asked, **options):
    """Trees on out-of-fold features, stopped early on one inner fold and then grown on all."""
    import lightgbm as library

    rng, fold = np.random.default_rng(0), sides.folds(values.shape, 8, seed=2)
    kept_share = min(1.0, 25_000 / np.sum(values == 0))
    sampled = (values == 1) | ((values == 0) & (rng.random(values.shape) < kept_share))
    parts = [
        (_link_features(np.where(fold == one, np.nan, values), sides, chosen), values[chosen])
        for one in range(8)
        for chosen in [sampled & (fold == one)]
    ]

    def dataset(some):
        features, truth = (np.concatenate(piece) for piece in zip(*some, strict=True))
        return library.Dataset(features, truth, weight=np.where(truth == 1, 1, 1 / kept_share))

    options = {"objective": "binary", "learning_rate": 0.07, "feature_fraction": 0.5, **options}
    options |= {"lambda_l2": 5, "max_bin": 63, "num_threads": 1, "verbose": -1}
    stop = [library.early_stopping(25, verbose=False)]
    trial = library.train(options, dataset(parts[2:]), 600, [dataset(parts[:2])], callbacks=stop)
    trees = library.train(options, dataset(parts), trial.best_iteration)
    return trees.predict(_link_features(values, sides, asked), num_threads=1)


def ease_weights(liked, ridge):
    """Steck's (2019) item-to-item regression, for users by items of 0 and 1."""
    inverse = np.linalg.inv(liked.T @ liked + ridge * np.eye(liked.shape[1], dtype=liked.dtype))
    weights = -inverse / inverse.diagonal()
    np.fill_diagonal(weights, 0)
    return weights
