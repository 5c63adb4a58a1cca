"""Rules: how often chance yields one, and what they find, change and cost on real tables.

python -m benchmarks.rules [chance] [tables] [times]
"""

import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import kernfill as kf
from benchmarks.common import markdown_table, publish
from benchmarks.tables import ours, protocol
from kernfill.data.rules import RuleOptions, Rules

SIZES = ((20, 29), (30, 99), (100, 299), (300, 3000))


def independent_table(seed: int, rows: tuple[int, int]) -> pd.DataFrame:
    """From 2 to 24 columns of the usual kinds, with up to 40% of their cells missing."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(rows[0], rows[1] + 1))

    def labels(size):
        return rng.choice(size, count, p=rng.dirichlet(np.ones(size)))

    def scale():
        return 10.0 ** rng.integers(-1, 4)

    kinds = (
        lambda: rng.normal(rng.uniform(-5, 20), 1, count) * scale(),
        lambda: np.round(rng.normal(rng.uniform(0, 10), 1, count) * scale(), rng.integers(3)),
        lambda: np.round(rng.lognormal(2, 1, count), 2),
        lambda: np.round(rng.uniform(0, 1, count) + rng.integers(3), 2),
        lambda: rng.poisson(rng.choice([0.2, 1, 5, 50]), count),
        lambda: np.round(rng.exponential(50, count)) * (rng.random(count) < rng.random()),
        lambda: labels(2),
        lambda: labels(5) + 1,
        lambda: np.array(["no", "yes"])[labels(2)],
        lambda: np.array(list("abcdefgh"))[labels(rng.integers(3, 9))],
        lambda: np.datetime64("2020-01-01") + rng.integers(400, size=count) + rng.integers(400),
    )
    chosen = rng.integers(len(kinds), size=rng.integers(2, 25))
    table = pd.DataFrame({f"x{at}": kinds[kind]() for at, kind in enumerate(chosen)})
    return table.mask(rng.random(table.shape) < rng.uniform(0, 0.4, len(chosen)))


def rules_in(table: pd.DataFrame) -> Rules:
    return kf.Relation(table)._run.imputer.schema.rules


def chance() -> None:
    lines = []
    for at, rows in enumerate(SIZES):
        results = [rules_in(independent_table(250 * at + seed, rows)) for seed in range(250)]
        rules, pairings = (
            [getattr(own, name) for own in results] for name in ("rules", "pairings")
        )
        lines.append(
            (f"{rows[0]} to {rows[1]:,}", 250, *(sum(map(len, own)) for own in (rules, pairings)))
        )
    publish("rules-chance", markdown_table(("Rows", "Tables", "Rules", "Pairings"), lines))


def written(model: kf.Model, table: pd.DataFrame) -> np.ndarray:
    """The fills as they are written, in the codes of `protocol.coded`."""
    return protocol.coded(pd.concat([table, model.fill()]))[0][len(table) :]


def masked_tables():
    for name in protocol.TABLES:
        table = protocol.load(name)
        yield name, table, protocol.hide(protocol.coded(table)[0], "random-20", 0)


def tables() -> None:
    listed, lines = [], []
    for name, table, hidden in masked_tables():
        model = ours.fit(table, hidden)
        rules, both = model._saved.imputer.schema.rules, (without_rules(model), model)
        texts = "<br>".join(f"`{rule.text}`" for rule in rules.rules)
        listed.append((name, texts or "none", len(rules.pairings)))
        errors = [ours.errors(table, hidden, written(own, table)) for own in both]
        means = [ours.errors(table, hidden, ours.fills(own, table))[0] for own in both]
        pairs = (means, *zip(*errors, strict=True))
        lines.append((name, *("" if np.isnan(a) else f"{a:.4f} → {b:.4f}" for a, b in pairs)))
        print(*lines[-1], sep=" | ", flush=True)
    publish("rules-found", markdown_table(("Table", "Rules", "Pairings"), listed))
    header = ("Table", "Numbers: `mean`", "Numbers: as written", "Labels")
    publish("rules-errors", markdown_table(header, lines))


def times() -> None:
    ours.compile_loops()
    lines = []
    for name, table, hidden in masked_tables():
        model, fitting = cpu_timed(partial(ours.fit, table, hidden))
        run = model._own
        finding = cpu_timed(partial(run.imputer.schema.with_rules, run.view, RuleOptions()))[1]
        model.fill()
        alone, together = (cpu_timed(own.fill)[1] for own in (without_rules(model), model))
        shares = np.array([finding, max(together - alone, 0)]) / (fitting - finding + alone)
        lines.append((name, *(f"{share:.1%}" for share in shares)))
        print(*lines[-1], f"{fitting:.1f} s", sep=" | ", flush=True)
    publish("rules-times", markdown_table(("Table", "Finding", "Applying"), lines))


def without_rules(model: kf.Model) -> kf.Model:
    """The same fit, with each cell decoded alone. Rules do not enter the fit."""
    imputer = model._saved.imputer
    imputer = replace(imputer, schema=replace(imputer.schema, rules=Rules()))
    run = replace(model._own, imputer=imputer)
    return kf.Model(replace(model._saved, imputer=imputer), model._resources, run)


def cpu_timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


if __name__ == "__main__":
    for part in (chance, tables, times):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
