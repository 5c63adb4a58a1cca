"""Learners whose errors are known, so that these tests depend on no real one."""

from dataclasses import dataclass

import numpy as np
import pytest

from kernfill.data.observations import Cells, Entities, Observations
from kernfill.data.spaces import Binary, Real
from kernfill.data.table import Table
from kernfill.learners.base import Estimate, HeldOut
from kernfill.uncertainty.calibration import calibrate


@dataclass
class Normal:
    """The conditionals of a normal with mean zero, shrunk. A binary column counts as ±1."""

    table: Table
    covariance: np.ndarray
    shrink: float

    def __post_init__(self):
        self.held_out, self.calibrations = [], []
        for column, space in enumerate(self.table.spaces):
            rows = np.flatnonzero(~np.isnan(self.table.codes[:, column]))
            wanted = np.tile(np.arange(len(self.covariance)) == column, (len(rows), 1))
            blanked = np.where(wanted, np.nan, self.table.codes[rows])
            estimate = self.estimate(blanked, wanted, None)[column]
            self.held_out.append(HeldOut(rows, estimate))
            self.calibrations.append(calibrate(space, estimate, self.table.codes[rows, column]))

    def estimate(self, codes, wanted, resources):
        assert np.isnan(codes[wanted]).all()
        binary = np.array([isinstance(space, Binary) for space in self.table.spaces])
        values, known = np.nan_to_num(np.where(binary, 2 * codes - 1, codes)), ~np.isnan(codes)
        among = np.where(known[:, :, None] & known[:, None], self.covariance, np.eye(len(binary)))
        weights = np.linalg.solve(among, known[:, :, None] * self.covariance)
        means = self.shrink * np.einsum("rk,rkc->rc", values, weights)
        variances = self.covariance.diagonal() - np.sum(weights * self.covariance, axis=1)
        estimates = []
        for column, rows in enumerate(wanted.T):
            mean = means[rows, column, None]
            scores = np.hstack([1 - mean, 1 + mean]) / 2 if binary[column] else mean
            spread = np.sqrt(variances[rows, column])
            estimates.append(Estimate(scores, np.zeros(len(mean), np.int8), spread))
        return estimates


@pytest.fixture
def normal_learner():
    def fit(codes, covariance, spaces=None, shrink=1.0):
        spaces = spaces or (Real(),) * codes.shape[1]
        return Normal(Table(("",) * len(spaces), spaces, codes), np.array(covariance), shrink)

    return fit


@dataclass
class Grid:
    """Reads a relation's scores and spreads from arrays."""

    scores: np.ndarray
    spread: np.ndarray

    def estimate(self, cells, resources, *, spread=True):
        at = tuple(cells.index.T)
        return Estimate(self.scores[at], np.zeros(len(cells), np.int8), self.spread[at])

    def entity_vectors(self, axis):
        return np.random.default_rng(axis).normal(size=(self.spread.shape[axis], 3))


@pytest.fixture
def grid_learner():
    def fit(seen, scores, spread=None, space=None, same=False, codes=None, **options):
        sets = [Entities("", tuple(map(str, range(length)))) for length in seen.shape]
        axes = (0,) * seen.ndim if same else tuple(range(seen.ndim))
        cells = Cells.at(np.argwhere(seen))
        observed = Observations(
            ("",) * seen.ndim,
            tuple(sets),
            axes,
            cells,
            np.ones(len(cells)) if codes is None else codes,
            space or Real(),
            **options,
        )
        return observed, Grid(scores, np.ones(seen.shape) if spread is None else spread)

    return fit


@pytest.fixture
def unit_errors():
    """The calibration of a real number whose errors are normal, with the spread as deviation."""
    rng = np.random.default_rng(0)
    mean, spread = rng.normal(size=4000), np.exp(rng.normal(size=4000) / 2)
    estimate = Estimate(mean[:, None], np.zeros(4000, np.int8), spread)
    return calibrate(Real(), estimate, mean + spread * rng.normal(size=4000))
