"""python -m benchmarks.groups [inference|antidepressant|accuracy]; all three by default."""

import argparse
from importlib import import_module

PARTS = ("inference", "antidepressant", "accuracy")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("part", nargs="?", choices=PARTS)
chosen = parser.parse_args().part
for part in [chosen] if chosen else PARTS:
    import_module(f"benchmarks.groups.{part}").main()
