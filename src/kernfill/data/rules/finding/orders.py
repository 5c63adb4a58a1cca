"""Finding columns that never exceed others."""

from collections.abc import Sequence

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.rules.finding.evidence import ENOUGH, Observed, pairs_among, panels
from kernfill.data.rules.rulebook import Rule
from kernfill.data.rules.tokens import written_name
from kernfill.errors import counted

_FIRST_LOOK = 100
_MOST_LINKS = 100
"""A wide table of related measurements has many orders, which are true of little but its rows."""
_LEAST_CROSSING = 0.05
"""Two columns are in order only if this share of their values would cross when shuffled. Below it,
they merely have different sizes."""


def find_orders(observed: Observed, formulas: Sequence[frozenset[int]]) -> list[Rule]:
    """Without those that follow from others, or that lie within one of the `formulas`."""
    variables = observed.variables
    columns = [
        at
        for at in observed.varying
        if variables[at].coding.labels is None and variables[at].linear
    ]
    needed, above = ENOUGH + pairs_among(len(columns)), dict[int, dict[int, float]]()
    for panel in panels(columns):
        some = observed.values[:_FIRST_LOOK, panel]
        crossed = (some[:, :, None] > some[:, None, :]).any(axis=0)
        ranked, seen = (
            np.sort(observed.values[:, panel], axis=0),
            np.isfinite(observed.values[:, panel]).sum(axis=0),
        )
        cut = (seen * _LEAST_CROSSING / 2).astype(np.intp)
        bottom, top = (ranked[at, np.arange(len(panel))] for at in (cut, seen - 1 - cut))
        for low, high in panel[np.argwhere(~crossed & np.greater.outer(top, bottom))].tolist():
            if low != high and variables[low].scale == variables[high].scale:
                evidence = _evidence(observed.values[:, low], observed.values[:, high])
                if evidence > needed:
                    above.setdefault(low, {})[high] = evidence
    direct = [
        (low, high)
        for low, higher in above.items()
        for high in set(higher).difference(*(above.get(between, ()) for between in higher))
        if not any({low, high} <= formula for formula in formulas)
    ]
    strongest = sorted(direct, key=lambda link: (-above[link[0]][link[1]], link))[:_MOST_LINKS]
    links = [link for link in sorted(strongest) if observed.holding(_written(observed, link))]
    rules = []
    for chain in _chains(links):
        rows = min(int(observed.complete(chain[at : at + 2]).sum()) for at in range(len(chain) - 1))
        rules.append(Rule(_written(observed, chain), f"it holds in all {counted(rows, 'row')}"))
    return rules


def _evidence(low: Floats, high: Floats) -> float:
    """Exact: the k-th largest of `low` needs a partner that none of those before it took."""
    both = ~np.isnan(low + high) & ((low != 0) | (high != 0))  # Shared zeros show no order.
    low, high, count = low[both], high[both], int(both.sum())
    if np.any(low > high) or not np.any(low < high):
        return 0.0
    partners = count - np.searchsorted(np.sort(high), -np.sort(-low))
    if 1 - partners.mean() / count < _LEAST_CROSSING:
        return 0.0
    taken = np.arange(count)
    return float(np.sum(np.log((count - taken) / (partners - taken))))


def _chains(links: list[tuple[int, int]]) -> list[list[int]]:
    chains: list[list[int]] = []
    while links:
        inner = {high for _, high in links}
        first = next((link for link in links if link[0] not in inner), links[0])
        chains.append([first[0]])
        while link := next((link for link in links if link[0] == chains[-1][-1]), None):
            links.remove(link)
            chains[-1].append(link[1])
    return chains


def _written(observed: Observed, chain: Sequence[int]) -> str:
    return " <= ".join(written_name(observed.variables[column]) for column in chain)
