"""Error beside the peers', the honesty of the reported error, and rows held out of the fit."""

from itertools import product

import numpy as np

from benchmarks.common import HERE, cached, markdown_table, publish
from benchmarks.tables import ours, protocol
from benchmarks.tables.peers import PEERS, peer_errors
from benchmarks.tables.protocol import GAPS, MASKS, NEW_TABLES, TABLES

_FOLDER = "tables-kernfill"
_MAIN = GAPS[0]


def _masked(name: str, gaps: str, mask: int):
    table = protocol.load(name)
    return table, protocol.hide(protocol.coded(table)[0], gaps, mask)


def own_errors(name: str, gaps: str, mask: int, effort: str, jobs: int) -> np.ndarray:
    """The true errors and the reported ones, each for numbers and for labels."""

    def run():
        table, hidden = _masked(name, gaps, mask)
        model = ours.fit(table, hidden, effort=effort, jobs=jobs)
        true = ours.errors(table, hidden, ours.fills(model, table))
        print(effort, gaps, mask, name, np.round(true, 3), flush=True)
        return true, ours.reported(model, table, hidden)

    return np.array(cached(f"{_FOLDER}/{name}-{gaps}-{mask}-{effort}", run))


def halves_errors(name: str, jobs: int) -> np.ndarray:
    """Fit on each half of the rows, so that every gap is filled once from inside and once not."""

    def run():
        table, hidden = _masked(name, _MAIN, MASKS[0])
        inside, outside = np.full((2, *table.shape), np.nan)
        halves = np.array_split(np.random.default_rng(0).permutation(len(table)), 2)
        for own, other in (halves, halves[::-1]):
            model = ours.fit(table.iloc[own], hidden[own], jobs=jobs)
            codes = ours.fills(model, table, table.mask(hidden))
            inside[own], outside[other] = codes[own], codes[other]
        return [ours.errors(table, hidden, filled) for filled in (inside, outside)]

    return np.array(cached(f"{_FOLDER}/{name}-halves", run))


def _peers(gaps: str, names=TABLES) -> np.ndarray:
    """Peers by tables by (numbers, labels), averaged over the masks."""
    return np.mean(
        [[[peer_errors(p, name, gaps, mask) for name in names] for p in PEERS] for mask in MASKS],
        axis=0,
    )


def _own(gaps: str, effort: str, jobs: int, names=TABLES) -> np.ndarray:
    """(True, reported) by tables by (numbers, labels), averaged over the masks."""
    runs = [[own_errors(name, gaps, mask, effort, jobs) for name in names] for mask in MASKS]
    return np.mean(runs, axis=0).swapaxes(0, 1)


def geometric_mean(ratios: np.ndarray) -> list[float]:
    """Over the tables that have the kind of column."""
    return np.exp(np.nanmean(np.log(ratios), axis=0)).tolist()


def _by_table(jobs: int) -> str:
    peers, own = _peers(_MAIN), _own(_MAIN, "normal", jobs)[0]
    forest, best = peers[list(PEERS).index("missForest")], peers.min(axis=0)
    figures = np.stack([forest, best, own, own / best], axis=2).reshape(len(TABLES), -1)
    numbers, labels = (f"**{ratio:.3f}**" for ratio in geometric_mean(own / best))
    parts = ["best peer", "kernfill", "÷ best"]
    return markdown_table(
        ["Table", "Numbers: missForest", *parts, "Labels: missForest", *parts],
        [
            *([name, *row] for name, row in zip(TABLES, figures.tolist(), strict=True)),
            ["Geometric mean", None, None, None, numbers, None, None, None, labels],
        ],
    )


def _by_kind(jobs: int) -> str:
    rows = []
    for gaps, effort in [(_MAIN, "quick"), *product(GAPS, ["normal"])]:
        peers = _peers(gaps)
        own, reported = _own(gaps, effort, jobs)
        ratios, forest = own / peers.min(axis=0), peers[list(PEERS).index("missForest")]
        honesty = np.nanmean(reported, axis=0) / np.nanmean(own, axis=0)
        pairs = (
            geometric_mean(ratios),
            np.nanmax(ratios, axis=0),
            geometric_mean(own / forest),
            honesty,
        )
        figures = (f"{numbers:.3f} / {labels:.3f}" for numbers, labels in pairs)
        rows.append([gaps, effort, *figures])
    header = ["Gaps", "Effort", "÷ best peer", "Worst table", "÷ missForest"]
    return markdown_table([*header, "Reported ÷ true"], rows)


def _held_out_rows(jobs: int) -> str:
    inside, outside = np.swapaxes([halves_errors(name, jobs) for name in TABLES], 0, 1)
    ratios = outside / inside
    return markdown_table(
        ["Error outside the fit ÷ inside it", "Numbers", "Labels"],
        [
            ["Geometric mean", *geometric_mean(ratios)],
            ["Of the mean errors", *(np.nanmean(outside, 0) / np.nanmean(inside, 0)).tolist()],
            ["Worst table", *np.nanmax(ratios, axis=0).tolist()],
        ],
    )


def new_tables(jobs: int) -> str:
    """The tables that took no part in development, and what unlimited rows might allow on them.

    If the squared error for numbers, or the share of wrong labels, is a floor plus c / rows, then
    the floor is twice its value on all the rows less its value on half of them.
    """
    best, own = _peers(_MAIN, NEW_TABLES).min(axis=0), _own(_MAIN, "normal", jobs, NEW_TABLES)[0]
    whole = np.array([own_errors(name, _MAIN, MASKS[0], "normal", jobs)[0] for name in NEW_TABLES])
    halves = np.array([halves_errors(name, jobs)[0] for name in NEW_TABLES])
    gain, powers = np.array(geometric_mean(halves / whole)), np.array([2, 1])
    ratios = np.array(geometric_mean(own / best))
    floors = ratios * (2 - gain**powers) ** (1 / powers)
    figures = np.stack([best, own, own / best], axis=2).reshape(len(NEW_TABLES), -1).tolist()
    shapes = ["{:,} × {}".format(*protocol.load(name).shape) for name in NEW_TABLES]
    summaries = {
        "Geometric mean": [f"**{ratio:.3f}**" for ratio in ratios],
        "Fitted on half the rows": (ratios * gain).tolist(),
        "Extrapolated to unlimited rows": floors.tolist(),
    }
    parts = ["kernfill", "÷ best"]
    return markdown_table(
        ["Table", "Shape", "Numbers: best peer", *parts, "Labels: best peer", *parts],
        [
            *([*named, *row] for *named, row in zip(NEW_TABLES, shapes, figures, strict=True)),
            *([name, *[None] * 3, a, None, None, b] for name, (a, b) in summaries.items()),
        ],
    )


def forget() -> None:
    for path in (HERE / ".cache" / _FOLDER).rglob("*.json"):
        path.unlink()


def main(jobs: int) -> None:
    publish("tables-by-table", _by_table(jobs))
    publish("tables-by-kind", _by_kind(jobs))
    publish("tables-held-out-rows", _held_out_rows(jobs))
