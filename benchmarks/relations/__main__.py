"""python -m benchmarks.relations [TASK ...], or python -m benchmarks.relations time [TASK ...]"""

import argparse

from benchmarks.common import publish
from benchmarks.relations import accuracy, serving, timing

ACCURACY = accuracy.TABLES | serving.TABLES


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.relations")
    parser.add_argument(
        "tasks",
        nargs="*",
        metavar="TASK",
        help=f"of {', '.join(ACCURACY)}; or `time`, then of {', '.join(timing.TABLES)}",
    )
    parser.add_argument("--trial", action="store_true", help="time toy sizes, and only print")
    options = parser.parse_args()
    timed = options.tasks[:1] == ["time"]
    names, tables = (options.tasks[1:], timing.TABLES) if timed else (options.tasks, ACCURACY)
    if unknown := set(names) - set(tables):
        parser.error(f"no task is named {unknown.pop()!r}: choose from {', '.join(tables)}")
    for name in names or tables:
        if timed:
            publish(f"{'trial' if options.trial else 'time'}-{name}", tables[name](options.trial))
        else:
            publish(f"accuracy-{name}", tables[name]())
    if not options.tasks:
        from benchmarks import networks

        networks.main()


if __name__ == "__main__":
    main()
