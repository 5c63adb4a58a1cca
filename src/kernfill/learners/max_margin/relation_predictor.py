"""A fitted MMR or MMMVM on a relation. It keeps the cells and α, and rebuilds its kernels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.observations import Cells, Observations
from kernfill.learners.base import Estimate
from kernfill.learners.max_margin.decoding import Readout, decode, joined
from kernfill.learners.max_margin.evidence import Evidence
from kernfill.learners.max_margin.machine import Machine
from kernfill.learners.max_margin.tuning import Choice
from kernfill.numerics.parallel import Resources
from kernfill.storable import stored

_VOTES_PER_BLOCK = 8_000_000


@stored("margin.relation")
@dataclass(frozen=True, eq=False)
class RelationMargins:
    evidence: Evidence
    choice: Choice
    learned: tuple[Floats, ...] | None
    penalty: float
    coefficients: Floats
    readout: Readout

    @cached_property
    def _machine(self) -> Machine:
        return Machine(self.evidence, self.choice, self.learned)

    def estimate(self, cells: Cells, resources: Resources, *, spread: bool = True) -> Estimate:
        values = self.evidence.values
        blocks = 1 + len(cells) * values.ballots.shape[1] // _VOTES_PER_BLOCK
        parts = [
            decode(
                values,
                self._machine.tally(self.coefficients, index, resources),
                self.readout,
                self.evidence.sources(index, self.choice.learners_per),
                index,
                scores_only=not spread,
            )
            for index in np.array_split(cells.index, blocks)
        ]
        return joined(parts)

    def folded_in(self, more: Observations, resources: Resources) -> "RelationMargins":
        evidence = self.evidence.joined(more)
        machine = Machine(evidence, self.choice, self.learned)
        coefficients = machine.with_new_learners(self.coefficients, self.penalty)
        return replace(self, evidence=evidence, coefficients=coefficients)

    def entity_vectors(self, axis: int) -> Floats:
        learned = self._machine.learned_kernel(axis)
        return self.evidence.entity_kernel(axis).vectors(self.choice, learned)
