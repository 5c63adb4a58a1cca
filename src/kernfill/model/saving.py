"""What a model file holds."""

import os
from dataclasses import dataclass, replace
from typing import Any

from kernfill.errors import InputError
from kernfill.io import ReadOptions
from kernfill.model.file import read_model
from kernfill.model.imputer import Imputer, Run
from kernfill.storable import stored


@stored("model")
@dataclass(frozen=True, eq=False)
class Saved:
    imputer: Imputer[Any]
    na: tuple[str, ...]
    not_applicable: tuple[str, ...]
    conventions: tuple[str, ...]
    """The fitted file's decimal mark and date order, for later rows that are too few to tell."""

    @classmethod
    def of(cls, run: Run, reading: ReadOptions) -> "Saved":
        """Tokens describe the data and hold for later rows. A dialect describes just one file."""
        conventions = getattr(run.sheet, "conventions", ())
        return cls(run.imputer, reading.na, reading.not_applicable, conventions)

    def reading(self, given: ReadOptions) -> ReadOptions:
        """The options for later rows, given those of their own file."""
        na, left_alone = self.na + given.na, self.not_applicable + given.not_applicable
        return replace(given, na=na, not_applicable=left_alone, conventions=self.conventions)


def load_saved(path: str | os.PathLike[str], memory: int) -> Saved:
    saved = read_model(path, memory)
    if not isinstance(saved, Saved) or not isinstance(saved.imputer, Imputer):
        raise InputError(f"{os.fspath(path)} holds no model: make one with `kernfill fit`")
    return saved
