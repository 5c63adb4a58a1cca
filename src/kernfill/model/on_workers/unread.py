"""A long relation in parts, which is not read until it is known whether there is a cluster."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from kernfill.data.building import LEARNED_WHOLE, Description
from kernfill.data.repeats import POLICY
from kernfill.errors import InputError, KernfillWarning
from kernfill.io import ReadOptions
from kernfill.io.parts import FolderParts, Part, Parts
from kernfill.model.imputer import Run
from kernfill.model.inputs import reading_as_declared
from kernfill.model.on_workers.imputer import ShardedImputer
from kernfill.model.on_workers.survey import columns_in_use, surveyed
from kernfill.model.relation import RelationImputer
from kernfill.model.selection import gigabytes
from kernfill.numerics.parallel import Resources

FEW_ROWS = 1_000_000
"""So many are read into this process, where every learner is open to them, in about 100 MB."""
_BUNDLED = 5
"""Times as many, with three keys or with `--same`: their cells may be missing in bundles, which
only a split in this process imitates, and only up to that size."""
_BYTES_A_ROW = 110  # the peak of a fit in this process, from reading to writing


@dataclass(frozen=True, eq=False)
class Unread:
    parts: Parts
    given: Description
    reading: ReadOptions
    describe: Callable[[Any], Run]

    @classmethod
    def of(
        cls, data: Any, given: Description, reading: ReadOptions, describe: Callable[[Any], Run]
    ) -> "Unread | None":
        """None for data that is best read at once."""
        parts = Parts.of(data) if given.keys and not given.matrix else None
        if parts is None or (isinstance(parts, FolderParts) and parts.rows(None) <= FEW_ROWS):
            return None
        return cls(parts, given, reading, describe)

    def listed(self) -> Sequence[Part]:
        return self.parts.listed(columns_in_use(self.given))

    def described(self, resources: Resources, obstacle: str | None = None) -> Run:
        """On the workers, unless it is small, or an `obstacle` needs its cells in this process."""
        rows = self.parts.rows(resources.client)
        bundled = len(self.given.keys) > 2 or self.given.same
        if rows <= FEW_ROWS * (_BUNDLED if bundled else 1):
            return self.describe(self.parts.whole(resources.client))
        if (obstacle := obstacle or _obstacle(self.given)) is None:
            if (run := self._on_workers(rows, resources)) is not None:
                return run
            obstacle = "a file of series or of several variables (see --no-guess time)"
        data = self.whole(rows, resources, obstacle)
        warnings.warn(
            f"all {rows:,} rows are read into this process, and not kept by the workers, for the "
            f"sake of {obstacle}",
            KernfillWarning,
            stacklevel=4,
        )
        return self.describe(data)

    def whole(self, rows: int, resources: Resources, purpose: str) -> Any:
        if (needed := rows * _BYTES_A_ROW) > resources.memory:
            raise InputError(
                f"{purpose} needs all {rows:,} rows of {self.parts.source} in this process, which "
                f"would take about {gigabytes(needed)} and may use {gigabytes(resources.memory)}: "
                "do without it, give fewer rows, or raise --memory"
            )
        return self.parts.whole(resources.client)

    def _on_workers(self, rows: int, resources: Resources) -> Run | None:
        """A run on the digest; None if that turns out to be no plain relation."""
        declared = reading_as_declared(self.reading, self.given.types)
        digest, sizes = surveyed(self.parts, rows, self.given, declared, resources)
        run = self.describe(digest)
        if type(imputer := run.imputer) is not RelationImputer:
            return None
        own = {field.name: getattr(imputer, field.name) for field in fields(imputer)}
        own |= {"blank": imputer.blank[:0], "blank_parts": imputer.blank_parts[:0]}
        # The workers count these in all the rows.
        guesses = (
            guess for guess in imputer.guesses if guess.reason not in (POLICY, LEARNED_WHOLE)
        )
        own["guesses"] = (*run.used, *guesses)
        options = imputer.reading(replace(declared, conventions=digest.conventions))
        sharded = ShardedImputer(**own, unread=self, options=options, sizes=sizes)
        return replace(run, imputer=sharded, used=())


def _obstacle(given: Description) -> str | None:
    found = {
        "a list of facts": given.absent_zero,
        "--symmetric": given.symmetric or given.rules.symmetric,
        "--time, --group or --place": any(vars(given.roles).values()),
    }
    return next((name for name, present in found.items() if present), None)
