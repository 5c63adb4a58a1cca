"""The commands. Each imports its work only when it runs, so that `--help` is instant."""

from typing import Any

import click

from kernfill.cli import options


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="kernfill")
def kernfill() -> None:
    """Fill the gaps of tables, rating matrices and networks, and say how sure each fill is.

    Start with `kernfill demo`, then `kernfill fill YOUR-FILE`.
    """


kernfill.command_class = options.GroupedCommand


@kernfill.command()
@options.running
def demo(**flags: Any) -> None:
    """Fill the bundled Palmer penguins, in the current folder."""
    from kernfill.cli.filling import demo

    demo(flags)


@kernfill.command()
@click.argument("file")
@options.shape
@options.structure
@options.reading
@options.method
@options.running
def inspect(file: str, **flags: Any) -> None:
    """Show how FILE is read, its types and its gaps. Fits nothing."""
    from kernfill.cli.inspecting import inspect

    inspect(file, flags)


@kernfill.command()
@click.argument("file")
@click.option("-o", "--output", metavar="OUT", help="By default NAME.filled.EXT; - is stdout.")
@click.option("--cells", metavar="CELLS.csv", help="List each fill with how sure it is.")
@click.option("--report", metavar="R.html", help="Write a page about the gaps and the fills.")
@click.option("--model", metavar="M.kf", help="Fill with this saved model, and fit nothing.")
@click.option(
    "--draws", type=int, metavar="N", help="Write N random completions to the folder OUT."
)
@click.option("--stacked", is_flag=True, help="Write them to one CSV file, as R's mice does.")
@options.level
@options.sensitivity
@options.shape
@options.structure
@options.in_time
@options.reading
@options.method
@options.running
def fill(file: str, **flags: Any) -> None:
    """Write a copy of FILE with its gaps filled and nothing else changed.

    FILE is CSV or TSV (also gzipped, or - for stdin), xlsx, Parquet, or a folder of Parquet files.
    """
    from kernfill.cli.filling import fill

    fill(file, flags)


@kernfill.command()
@click.argument("file")
@click.option("-o", "--output", metavar="M.kf", help="By default NAME.kf.")
@click.option("--report", metavar="R.html", help="Write a page about the gaps and the fills.")
@options.shape
@options.structure
@options.reading
@options.method
@options.running
def fit(file: str, **flags: Any) -> None:
    """Learn from FILE and save the model. It holds observed values: share it as data."""
    from kernfill.cli.filling import fit

    fit(file, flags)


@kernfill.command()
@click.argument("file")
@click.option("--formula", required=True, metavar="TEXT", help='Such as "y ~ arm + base".')
@click.option("--family", default="gaussian", metavar="NAME", help="Or binomial, or poisson.")
@click.option("--draws", type=int, metavar="N", help="How many copies; by default 20.")
@click.option("--add-rows", is_flag=True, help="Also draw the visits that have no row.")
@click.option("--level", default=0.95, help="The coverage of the confidence intervals.")
@click.option("-o", "--output", metavar="TABLE.csv", help="Also write the table to a file.")
@click.option("--plot", metavar="P.png", help="Draw the tipping point of --shift COL=LOW..HIGH.")
@options.sensitivity
@options.shape
@options.structure
@options.reading
@options.method
@options.running
def pool(file: str, **flags: Any) -> None:
    """Run a regression on random copies of FILE, and pool the results by Rubin's rules.

    FILE has gaps, or holds the copies that `fill --draws` saved. A group gets a random intercept.
    """
    from kernfill.cli.pooling import pool

    pool(file, flags)


@kernfill.command()
@click.argument("model")
@click.argument("queries", required=False)
@click.option("-o", "--output", metavar="CELLS.csv", help="By default stdout.")
@click.option("--top", type=int, metavar="K", help="The K best unobserved cells of each entity.")
@click.option("--per", metavar="KEY", help="The key whose entities get a --top list.")
@click.option("--entities", metavar="A,B", help="Only these of them.")
@options.level
@options.new_entities
@options.reading
@options.running
def predict(model: str, queries: str | None, **flags: Any) -> None:
    """List a saved MODEL's answers, with intervals or probabilities.

    QUERIES holds a relation's keys, or a table's rows. By default: the fitted file's gaps.
    """
    from kernfill.cli.asking import predict

    predict(model, queries, flags)


@kernfill.command()
@click.argument("file")
@click.option("-n", "count", default=10, metavar="K", help="How many cells; by default 10.")
@click.option("-o", "--output", metavar="CELLS.csv", help="By default stdout.")
@options.shape
@options.structure
@options.reading
@options.method
@options.running
def suggest(file: str, **flags: Any) -> None:
    """List the cells to measure next. FILE is data, or a saved model."""
    from kernfill.cli.asking import suggest

    suggest(file, flags)


@kernfill.command()
@click.argument("file")
@click.option("--observed", default="0.8", metavar="SHARES", help="Such as 0.05,0.2,0.5; else 0.8.")
@click.option("--repeats", default=3, metavar="N", help="Splits for each share; by default 3.")
@click.option("--holdout", metavar="KEY[,KEY]", help="Hide whole entities, to measure cold start.")
@click.option("--plot", metavar="P.png", help="Draw each measure against the share observed.")
@options.shape
@options.structure
@options.reading
@options.method
@options.running
def evaluate(file: str, **flags: Any) -> None:
    """Hide cells of FILE, fill them, and score the fills beside classical baselines."""
    from kernfill.cli.asking import evaluate

    evaluate(file, flags)
