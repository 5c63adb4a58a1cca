"""Run the benchmarks of tables, and write their results into docs/benchmarks/tables.md."""

import argparse

from benchmarks.common import publish
from benchmarks.tables.protocol import TABLES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parts = ["new", "accuracy", "time", "tall", "growth"]
    parser.add_argument("part", nargs="?", choices=parts, help="or all")
    parser.add_argument("--jobs", type=int, default=2, help="threads, for kernfill and the peers")
    parser.add_argument(
        "--resume", action="store_true", help="new, accuracy: keep the finished runs"
    )
    parser.add_argument(
        "--tables",
        nargs="+",
        choices=TABLES,
        default=TABLES,
        metavar="NAME",
        help="time: only these",
    )
    parser.add_argument("--rows", type=int, help="tall, growth: the most rows, for a short trial")
    options = parser.parse_args()

    # Memory comes first, while this process is small: a child starts with its parent's peak.
    if options.part in (None, "growth"):
        from benchmarks.tables import growth

        growth.main(options.jobs, options.rows)
    if options.part in (None, "tall"):
        from benchmarks.tables import tall

        tall.main(options.jobs, options.rows)
    if options.part in (None, "time"):
        from benchmarks.tables import speed

        speed.main(options.jobs, list(options.tables))
    from benchmarks.tables import accuracy

    if options.part in (None, "new", "accuracy") and not options.resume:
        accuracy.forget()
    if options.part in (None, "new"):
        publish("tables-new", accuracy.new_tables(options.jobs))
    if options.part in (None, "accuracy"):
        accuracy.main(options.jobs)


if __name__ == "__main__":
    main()
