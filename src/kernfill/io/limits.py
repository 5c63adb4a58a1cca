"""Sizes past which a file is refused, before it can use up the memory. See docs/files.md."""

from kernfill.errors import InputError

MAX_COLUMNS = 200_000
MAX_FIELD_BYTES = 2**24
MAX_UNPACKED_BYTES = 2**33
MAX_WORKSHEET_CELLS = 50_000_000
MAX_PARQUET_CELLS = 2_000_000_000

# Real tables shrink 3 to 100 times; a file made to exhaust the memory, 1,000 times.
MAX_PACKING_RATIO = 500
ALWAYS_UNPACKED_BYTES = 2**27


def field_too_long(source: str, line: int) -> InputError:
    return InputError(
        f"{source}, line {line}: a field is longer than the limit of {MAX_FIELD_BYTES // 2**20} "
        "MiB; check the quotes and the --separator"
    )


def check_cells(source: str, cells: int) -> None:
    if cells > MAX_PARQUET_CELLS:
        raise InputError(
            f"{source} has more than {MAX_PARQUET_CELLS:,} cells, the limit for reading it whole: "
            "split it, or fill it in chunks with a saved model"
        )


def check_columns(source: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has more columns than the limit of {MAX_COLUMNS:,}: "
            "write it as a long file, with one line for each cell"
        )


def check_unpacked(source: str, packed: int, unpacked: int) -> None:
    limit = min(MAX_UNPACKED_BYTES, max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * packed))
    if unpacked > limit:
        raise InputError(
            f"{source} unpacks to more than {limit / 2**20:,.0f} MiB, the limit for a file of its "
            "size: if it really is a table, save it as plain CSV"
        )
