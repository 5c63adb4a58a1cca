"""From the sums over an entity's cells to its vector, and to how far that can be trusted."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats, Ints
from kernfill.learners.low_rank.prior import Prior
from kernfill.numerics.linalg.moments import Layout
from kernfill.numerics.solvers.small_systems import posterior_moments
from kernfill.storable import stored

# An entity's own noise level counts for half once it has this many cells.
_NOISE_CELLS = 12


@stored("low_rank.likelihood")
@dataclass(frozen=True, eq=False)
class Likelihood:
    """A cell's targets are Wz plus noise, where z is the product of its entities' vectors."""

    readout: Floats
    """E[W]: outputs by rank. For a single output, ones."""
    readout_gram: Floats
    """E[W'W], packed."""
    noise: float

    @cached_property
    def layout(self) -> Layout:
        outputs, rank = self.readout.shape
        return Layout(rank, outputs)

    def solve(self, sums: Floats, features: Floats, prior: Prior) -> tuple[Floats, Floats]:
        """Each entity's posterior moments, and the squared error expected over its cells."""
        layout = self.layout
        grams = layout.second(sums) * self.readout_gram
        sides = np.einsum("eor,or->er", layout.cross(sums), self.readout)
        means = features @ prior.coefficients
        moments = posterior_moments(grams, sides, self.noise, means, prior.precision)
        grams *= layout.multiplicities
        errors = layout.last(sums) - 2 * np.einsum("er,er->e", sides, layout.mean(moments))
        errors += np.einsum("et,et->e", grams, layout.second(moments))
        return moments, np.maximum(errors, 0)

    def with_readout_learned(self, sums: Floats, moments: Floats) -> "Likelihood":
        """W's rows are solved like entities, from the sums and moments of any one axis."""
        layout = self.layout
        if layout.outputs == 1:
            return self
        gram = np.einsum("et,et->t", layout.second(sums), layout.second(moments))
        sides = np.einsum("eor,er->or", layout.cross(sums), layout.mean(moments))
        grams = np.tile(gram, (layout.outputs, 1))
        rows = posterior_moments(grams, sides, self.noise, 0 * sides, np.eye(layout.rank))
        return Likelihood(layout.mean(rows).copy(), layout.second(rows).sum(axis=0), self.noise)


@stored("low_rank.beliefs")
@dataclass(frozen=True, eq=False)
class Beliefs:
    """What is kept of the posteriors of some entities: not their covariances, which are large."""

    vectors: Floats
    doubts: Floats
    """The variance that the vector's uncertainty adds to a typical cell."""
    noises: Floats
    """The entity's level of noise, relative to the overall one."""

    @classmethod
    def of(
        cls, likelihood: Likelihood, moments: Floats, errors: Floats, counts: Ints, metric: Floats
    ) -> "Beliefs":
        """u'Mu, with M the `metric`, is the mean square that a vector u gives a typical cell."""
        layout = likelihood.layout
        vectors = layout.mean(moments).copy()
        weights = (layout.packed(metric) * layout.multiplicities).astype(np.float32)
        doubts = layout.second(moments) @ weights - np.einsum("er,er->e", vectors @ metric, vectors)
        relative_errors = errors / (likelihood.noise * layout.outputs)
        noises = (relative_errors + _NOISE_CELLS) / (counts + _NOISE_CELLS)
        return cls(vectors, np.maximum(doubts, 0, dtype=np.float32), noises.astype(np.float32))

    @classmethod
    def joined(cls, parts: "list[Beliefs]") -> "Beliefs":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __getitem__(self, chosen: Ints | slice) -> "Beliefs":
        return Beliefs(self.vectors[chosen], self.doubts[chosen], self.noises[chosen])

    def put(self, chosen: Ints, new: "Beliefs") -> None:
        for field in fields(self):
            getattr(self, field.name)[chosen] = getattr(new, field.name)
