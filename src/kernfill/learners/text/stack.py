"""Stacking: how far the texts' out-of-fold predictions move a column's own estimate.

    a number:  minimise  ‖y − base − terms · w‖² + ‖w‖²            over w ≥ 0
    a label:   minimise  −Σ log softmax(log base + terms · w)_y    over w ≥ 0

The terms are zero in a row without text. No weight is negative, since one could read a held-out
value back out of the other rows' residuals.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from kernfill.arrays import Bools, Floats, Ints
from kernfill.learners.base import Estimate
from kernfill.numerics.parallel import batches
from kernfill.numerics.solvers.logistic import conditional_logit
from kernfill.numerics.solvers.newton import log_size_regression
from kernfill.numerics.standardising import mean_and_deviation, standardised
from kernfill.storable import stored

_MOST_COEFFICIENTS = 10_000_000  # rows times labels; rarer labels get no ridge of their own
_PRECISION = 0.1  # of a label's weights: only enough to keep them finite where text is exact
_MOST_SCORES = 1_000_000  # cells times labels; a few weights gain nothing from more


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known of some cells of a column."""

    base: Estimate
    guesses: Floats
    """Texts by 2 by cells by outputs: the ridge on the values, and that on the residuals."""
    present: Bools
    """Texts by cells."""

    def __getitem__(self, cells: slice) -> "Evidence":
        return Evidence(self.base[cells], self.guesses[:, :, cells], self.present[:, cells])

    def terms(self, by_text: Sequence[tuple[Floats, ...]]) -> Floats:
        """Cells by terms by coordinates."""
        terms = np.array(by_text) * self.present[:, None, :, None]
        return np.asarray(terms.reshape(-1, *terms.shape[2:]).swapaxes(0, 1))


@stored("text.number-stack")
@dataclass(frozen=True, eq=False)
class NumberStack:
    centre: float
    scale: float
    usual_spread: float
    weights: Floats
    spread_weights: Floats
    limits: tuple[float, float]
    """Of the log spread, a little beyond those of the held-out cells."""

    @classmethod
    def of(cls, seen: Floats, base: Estimate) -> "NumberStack":
        assert base.spread is not None
        centre, scale = map(float, mean_and_deviation(seen))
        return cls(centre, scale, float(np.median(base.spread)), np.zeros(0), np.zeros(0), (0, 0))

    def targets(self, codes: Floats) -> Floats:
        return standardised(codes[:, None], self.centre, self.scale, 1e3)

    def residuals(self, codes: Floats, estimate: Estimate) -> Floats:
        return self.targets(codes) - self.targets(estimate.scores[:, 0])

    def fitted(self, evidence: Evidence, codes: Floats) -> "NumberStack":
        from scipy.optimize import nnls

        terms, missed = self._terms(evidence), self.residuals(codes, evidence.base)[:, 0]
        prior = np.eye(terms.shape[1])
        weights = nnls(np.vstack([terms, prior]), np.append(missed, np.zeros(len(prior))))[0]
        design = self._error_features(evidence, terms @ weights)
        sizes = np.abs(missed - terms @ weights)
        sizes += 0.01 * sizes.mean() + 1e-9
        usual = np.append([1, np.log(sizes.mean())], np.zeros(design.shape[1] - 2))
        spread = log_size_regression(design, sizes, np.eye(len(usual)), usual)
        limits = float(np.min(design @ spread)) - 0.5, float(np.max(design @ spread)) + 1
        return replace(self, weights=weights, spread_weights=spread, limits=limits)

    def estimate(self, evidence: Evidence) -> Estimate:
        moves = np.sum(self._terms(evidence) * self.weights, axis=1)
        logs = np.sum(self._error_features(evidence, moves) * self.spread_weights, axis=1)
        scores = evidence.base.scores + self.scale * moves[:, None]
        spread = self.scale * np.exp(np.clip(logs, *self.limits))
        return replace(evidence.base, scores=scores, spread=spread)

    def _terms(self, evidence: Evidence) -> Floats:
        """Toward the text's guess; the same where the base is unsure; and the two guesses added."""
        assert evidence.base.spread is not None
        base, spread = self.targets(evidence.base.scores[:, 0]), evidence.base.spread[:, None]
        unsure = spread / (spread + self.usual_spread)
        terms = [(own - base, (own - base) * unsure, own, rest) for own, rest in evidence.guesses]
        return evidence.terms(terms)[:, :, 0]

    def _error_features(self, evidence: Evidence, moves: Floats) -> Floats:
        """The base's log spread; and where there is text, how far out and how far it moved."""
        assert evidence.base.spread is not None
        own, has = np.log(evidence.base.spread / self.usual_spread), evidence.present.any(axis=0)
        value = self.targets(evidence.base.scores[:, 0])[:, 0] + moves
        parts = own, np.arcsinh(2 * value), np.log1p(np.abs(value)), np.log1p(np.abs(moves))
        constants = np.ones(len(own)), *evidence.present
        return np.column_stack([own, *constants, *(has * part for part in parts)])


@stored("text.label-stack")
@dataclass(frozen=True, eq=False)
class LabelStack:
    shares: Floats
    outputs: Ints
    """The labels that the ridges predict: of two labels one, and of very many the commonest."""
    weights: Floats

    @classmethod
    def of(cls, seen: Floats, labels: int) -> "LabelStack":
        shares = np.bincount(seen.astype(np.intp), minlength=labels) / len(seen)
        most = 1 if labels == 2 else min(_MOST_COEFFICIENTS // len(seen), np.count_nonzero(shares))
        return cls(shares, np.argsort(-shares, kind="stable")[:most], np.zeros(0))

    def targets(self, codes: Floats) -> Floats:
        return (codes[:, None] == self.outputs) - self.shares[self.outputs].astype(np.float32)

    def residuals(self, codes: Floats, estimate: Estimate) -> Floats:
        return (codes[:, None] == self.outputs) - estimate.scores[:, self.outputs]

    def fitted(self, evidence: Evidence, codes: Floats) -> "LabelStack":
        some = slice(None, None, 1 + len(codes) * len(self.shares) // _MOST_SCORES)
        logs, terms = self._terms(evidence[some])
        truth = (codes[some, None] == np.arange(len(self.shares))).astype(np.float64)
        ones, zeros = np.ones((len(terms), 1)), np.zeros(terms.shape[1])
        free = np.ones((len(zeros), 1), bool)
        found = conditional_logit(logs, terms, ones, free, truth, zeros, _PRECISION, lower=0.0)
        return replace(self, weights=found[0].weights)

    def estimate(self, evidence: Evidence) -> Estimate:
        scores = np.empty(evidence.base.scores.shape)
        for cells in batches(len(scores), _MOST_SCORES // len(self.shares)):
            logs, terms = self._terms(evidence[cells])
            scores[cells] = softmax(logs + np.sum(terms * self.weights[:, None], axis=1), axis=1)
        return replace(evidence.base, scores=scores)

    def _terms(self, evidence: Evidence) -> tuple[Floats, Floats]:
        """The base's logits. Then: back toward the shares; the guess, its log, and the other."""
        guesses = np.zeros((*evidence.guesses.shape[:3], len(self.shares)))
        guesses[..., self.outputs] = evidence.guesses
        if len(self.shares) == 2:
            guesses = guesses - guesses[..., ::-1]
        logs = np.log(np.maximum(evidence.base.scores, 0) + 1e-6)
        floor, back = self.shares / 4 + 0.05 / len(self.shares), np.log(self.shares + 1e-9) - logs
        ratios = (np.maximum(self.shares + guesses[:, 0], 0) + floor) / (self.shares + floor)
        pairs = zip(guesses, np.log(ratios), strict=True)
        return logs, evidence.terms([(back, own, odds, rest) for (own, rest), odds in pairs])
