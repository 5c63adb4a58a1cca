"""Files and frames: read into columns, and given back with only their gaps changed."""

from kernfill.io.chunks import filled_chunks, read_chunks
from kernfill.io.options import ReadOptions
from kernfill.io.sources import read_sheet
from kernfill.io.whole import write_whole

__all__ = ["ReadOptions", "filled_chunks", "read_chunks", "read_sheet", "write_whole"]
