"""python -m benchmarks.series [accuracy [TASK ...] | gaps | guess | saits | cost]"""

import argparse

from benchmarks.common import publish
from benchmarks.series import accuracy, cost, gaps

PARTS = {
    "accuracy": accuracy.table,
    "gaps": gaps.table,
    "guess": accuracy.guessed_place,
    "cost": cost.table,
    "saits": accuracy.saits,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.series")
    parser.add_argument("part", nargs="?", choices=PARTS)
    parser.add_argument("names", nargs="*", help="only these rows, printed and not published")
    options = parser.parse_args()
    if options.names:
        print(PARTS[options.part](options.names))
        return
    for part in [options.part] if options.part else ["accuracy", "gaps", "guess", "cost"]:
        publish(f"series-{part}", PARTS[part]())


if __name__ == "__main__":
    main()
