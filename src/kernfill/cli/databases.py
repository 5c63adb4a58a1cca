"""What is checked before a table at a database's URL is filled into a new table there."""

from kernfill.cli import destinations
from kernfill.cli import flags as given_flags
from kernfill.cli.flags import Flags
from kernfill.errors import InputError
from kernfill.io.sources import server_table


def checked_output(url: str, flags: Flags) -> str:
    """The name of the new table."""
    if flags["draws"] is not None or flags["output"] == destinations.STANDARD:
        raise InputError("a database's table is filled into one new table: name that with -o")
    destinations.check_csv(flags["cells"])
    outputs = [flags["cells"], flags["report"], destinations.STANDARD if flags["json"] else None]
    table = server_table(url, given_flags.reading(flags))
    destinations.check(outputs, [table.file, flags["model"], *given_flags.side_files(flags)])
    output: str = flags["output"] or f"{table.name}_filled"
    table.check_new(output)
    return output
