"""The analyst's models, written out so that thousands of copies take seconds."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit

from kernfill.numerics.linalg.nested import Effects, Nest

Result = dict[str, tuple[float, float]]
"""By term, the estimate and its variance. A variance component has no variance here."""


def _mixed(frame, random, root, start):
    """REML for equal clusters in consecutive rows. `root` makes the effects' relative root."""
    terms = [term for term in ("arm", "x", "w") if term in frame]
    count = frame.cluster.nunique()
    both = np.column_stack([np.ones(len(frame)), *(frame[name] for name in [*terms, "y"])])
    design = both[:, random].reshape(count, -1, len(random)).transpose(0, 2, 1)
    crossed = design @ both.reshape(count, -1, both.shape[1])
    nest, shift = Nest(np.arange(count)[:, None]), np.ascontiguousarray(crossed)
    gram, df = both.T @ both, len(frame) - len(terms) - 1

    def solved(parameters):
        factor = root(parameters)
        effects = Effects.given(nest, [factor @ factor.T], crossed[:, :, random], shift)
        return gram - effects.explained, effects.log_determinant

    def deviance(parameters):
        reduced, logs = solved(parameters)
        pivots = np.log(np.linalg.cholesky(reduced).diagonal() ** 2)
        return df * pivots[-1] + pivots[:-1].sum() + logs

    if start is None:
        best = minimize_scalar(deviance, bounds=(0, 3), options={"xatol": 1e-3}).x
    else:
        # Scaled so that the first step, which is the gradient itself, is about Newton's.
        scaled, bounds = lambda at: deviance(at) / (5 * count), [(-3, 3)] * len(start)
        best = minimize(scaled, start, method="SLSQP", bounds=bounds, tol=1e-5).x
    reduced = solved(best)[0]
    inverse = np.linalg.inv(reduced[:-1, :-1])
    estimates = inverse @ reduced[-1, :-1]
    noise = (reduced[-1, -1] - estimates @ reduced[-1, :-1]) / df
    pairs = zip(estimates[1:], noise * inverse.diagonal()[1:], strict=True)
    return dict(zip(terms, pairs, strict=True)), noise * root(best) @ root(best).T, noise


def intercepts(frame) -> Result:
    result, effects, noise = _mixed(frame, [0], np.atleast_2d, None)
    return result | {"icc": (effects[0, 0] / (effects[0, 0] + noise), 0.0)}


def slopes(frame) -> Result:
    def root(entries):
        return np.array([[entries[0], 0], entries[1:]])

    result, effects, _ = _mixed(frame, [0, 2], root, [0.5, 0.0, 0.4])
    return result | {"slope variance": (effects[1, 1], 0.0)}


def logistic(design, outcomes, weights):
    coefficients = np.zeros(design.shape[1])
    for _ in range(7):
        chances = expit(design @ coefficients)
        inverse = np.linalg.inv((design.T * weights * chances * (1 - chances)) @ design)
        coefficients += inverse @ design.T @ (weights * (outcomes - chances))
    return coefficients, inverse, chances


def clustered_logistic(frame) -> Result:
    """With the cluster-robust variance."""
    design = np.column_stack([np.ones(len(frame)), frame[["arm", "x"]].to_numpy(float)])
    outcomes, count = frame.y.to_numpy(float), frame.cluster.nunique()
    coefficients, inverse, chances = logistic(design, outcomes, 1.0)
    scores = (design * (outcomes - chances)[:, None]).reshape(count, -1, 3).sum(axis=1) @ inverse
    return {"arm": (coefficients[1], scores[:, 1] @ scores[:, 1] * count / (count - 2))}


def ancova(outcomes, arm, baseline) -> tuple[float, float]:
    design = np.column_stack([np.ones(len(arm)), arm, baseline]).astype(float)
    inverse, outcomes = np.linalg.inv(design.T @ design), np.asarray(outcomes, float)
    coefficients = inverse @ design.T @ outcomes
    noise = np.sum((outcomes - design @ coefficients) ** 2) / (len(arm) - 3)
    return coefficients[1], noise * inverse[1, 1]


def last_visit(frame) -> Result:
    if "visit" in frame:
        frame = frame[frame.visit == frame.visit.max()]
    return {"arm": ancova(frame.y if "y" in frame else frame.y4, frame.arm, frame.base)}


def weighted_mean(frame) -> Result:
    """Hájek's estimator, with its linearised variance."""
    shares, y = (frame.weight / frame.weight.sum()).to_numpy(), frame.y.to_numpy(float)
    mean = shares @ y
    return {"mean": (mean, np.sum((shares * (y - mean)) ** 2) * len(y) / (len(y) - 1))}
