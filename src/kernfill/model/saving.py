"""What a model file holds, and the classes that it may name."""

import os
from dataclasses import dataclass

from kernfill.errors import InputError
from kernfill.io import ReadOptions
from kernfill.model.file import read_model
from kernfill.model.relation import FittedRelation
from kernfill.model.runs import Fitted, Run
from kernfill.model.table import FittedTable
from kernfill.storable import stored


@stored("model")
@dataclass(frozen=True, eq=False)
class Saved:
    fitted: Fitted
    na: tuple[str, ...]
    not_applicable: tuple[str, ...]
    conventions: tuple[str, ...]
    """The fitted file's decimal mark and date order, for later rows that are too few to tell."""

    @classmethod
    def of(cls, run: Run, reading: ReadOptions) -> "Saved":
        """Tokens describe the data and hold for later rows. A dialect describes just one file."""
        conventions = getattr(run.sheet, "conventions", ())
        return cls(run.fitted, reading.na, reading.not_applicable, conventions)

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(
            na=self.na, not_applicable=self.not_applicable, conventions=self.conventions
        )


def load_saved(path: str | os.PathLike[str], memory: int) -> Saved:
    saved = read_model(path, memory)
    if not isinstance(saved, Saved) or not isinstance(saved.fitted, FittedTable | FittedRelation):
        raise InputError(f"{os.fspath(path)} holds no model: make one with `kernfill fit`")
    return saved
