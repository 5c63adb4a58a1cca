"""A folder of a relation's cells, filled part by part by a cluster's workers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kernfill.cli import destinations, streaming
from kernfill.cli.flags import Flags
from kernfill.cli.printing import csv_pieces, summarise
from kernfill.data.column import Guess
from kernfill.errors import counted
from kernfill.io.parts import FolderParts
from kernfill.io.whole import whole_folder
from kernfill.model.imputer import Run
from kernfill.model.on_workers import Filler
from kernfill.numerics.cluster import map_on_workers
from kernfill.numerics.parallel import Resources

_IN_ONE_PROCESS = ("draws", "report", "add_rows", "longest_gap", "past_only")


def obstacle(flags: Flags) -> str | None:
    """An option that needs all the cells in this process."""
    return next(
        ("--" + name.replace("_", "-") for name in _IN_ONE_PROCESS if flags.get(name)), None
    )


def fill(file: str, output: str, filler: Filler, flags: Flags, resources: Resources) -> None:
    folder, parts = streaming.checked_folder(file, output), FolderParts(file).listed(())
    imputer, rows, filled, new = filler.imputer, 0, 0, 0
    notes = [guess for guess in imputer.guesses if guess.notable and not flags["model"]]
    listed = partial(_csv_rows, flags["level"], filler.resources) if flags["cells"] else None
    with whole_folder(output) as staging:

        def written() -> Iterator[bytes]:
            """The rows of the cells table, while the parts are written."""
            nonlocal rows, filled, new
            yield next(csv_pieces(imputer.no_cells(resources)))
            work = partial(filler.write, staging, listed)
            for done, own in enumerate(map_on_workers(resources.client, work, parts), 1):
                rows, filled, new = rows + own.rows, filled + own.filled, new + own.of_new_entities
                notes.extend(note for note in own.notes if note not in notes)
                resources.progress("writing the parts", done, len(parts))
                yield from own.cells

        for name in folder.copied:
            staging(name, Path(file, name).read_bytes())
        if flags["cells"]:
            destinations.write(flags["cells"], written())
        else:
            list(written())
    if new:
        finding = f"{counted(new, 'gap')} of entities that the model never met"
        reason = "each was placed by the cells in its own part alone"
        notes.append(Guess(finding, reason, "fit again", notable=True))
    headline = f"Filled {counted(filled, 'gap')} in {counted(rows, 'row')}: {output}"
    headline += f", with {flags['cells']}" if flags["cells"] else ""
    summarise(flags, headline, imputer, [*notes, *folder.guesses], output=output, filled=filled)


def _csv_rows(level: float, resources: Resources, run: Run) -> bytes:
    _, *rows = csv_pieces(run.cells(level, resources))
    return b"".join(rows)
