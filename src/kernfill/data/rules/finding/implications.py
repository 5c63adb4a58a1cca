"""Finding "if this label, then that value", and questions that a label skips."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.rules.constraints import Condition
from kernfill.data.rules.contradictions import satisfiable
from kernfill.data.rules.declaring import blank_share
from kernfill.data.rules.finding.evidence import (
    ENOUGH,
    Observed,
    evidence_of_subset,
    log_choices,
    pairs_among,
    panels,
)
from kernfill.data.rules.rulebook import Rule
from kernfill.data.rules.tokens import written_name, written_value
from kernfill.errors import counted

_FEWEST_ROWS = 5
"""For one label to be part of a condition."""
_ENOUGH_ROWS = (10, 30)
"""Under a condition, in a small table and in a large one: fewer show a tendency, but no rule."""
_MOST_VALUES = 24
"""Of a column, its commonest."""
_LONGEST_SCALE = 5
"""The levels of a longer scale are amounts, not answers; only zero is a condition there."""
_COMMON = 0.05
"""Under a rarer label, a column that is never observed was more likely lost than not asked."""
_LOOKUP = 4
"""A column that fixes this many values of another, or one by more labels than this, is a lookup
table. Pairings keep that, and it is not spelled out."""
_MOST_RULES = 24


@dataclass(frozen=True)
class _Candidate:
    gate: int
    labels: tuple[float, ...]
    target: int
    value: float
    """Infinite for a skip."""

    def condition(self, observed: Observed) -> str:
        variable = observed.variables[self.gate]
        labels = [written_value(variable, label) for label in self.labels]
        test = f"in ({', '.join(labels)})" if labels[1:] else f"== {labels[0]}"
        return f"if {written_name(variable)} {test}: "

    def rows(self, observed: Observed) -> Bools:
        """Of the sample."""
        return np.isin(observed.values[:, self.gate], self.labels)

    def count(self, observed: Observed) -> int:
        """The rows of the whole table that bear it out."""
        gate = observed.variables[self.gate].values(observed.codes[:, self.gate])
        shown = np.isinf(self.value) | observed.complete([self.target])
        return int(np.sum(np.isin(gate, self.labels) & shown))

    def surplus(self, observed: Observed, among: Bools | None = None) -> float:
        """Its evidence, beyond what is needed."""
        gate, target = observed.values[:, self.gate], observed.values[:, self.target]
        if self.value == np.inf:
            target = np.isnan(target).astype(np.float64)
        if among is not None:
            gate = np.where(among, gate, np.nan)
        gate, target = observed.separate(np.column_stack([gate, target])).T
        chosen, hits = (
            np.isin(gate, self.labels),
            target == (1 if self.value == np.inf else self.value),
        )
        if np.any(chosen & ~hits) or chosen.sum() < np.clip(_COMMON * len(gate), *_ENOUGH_ROWS):
            return -np.inf
        labels = max(len(np.unique(gate[:1000])), len(self.labels))
        tried = log_choices(min(labels, _MOST_VALUES), len(self.labels)) + 1
        return (
            evidence_of_subset(chosen, hits) - tried - pairs_among(len(observed.varying)) - ENOUGH
        )


def find_implications(
    observed: Observed, known: Sequence[Condition], skippable: Collection[int]
) -> list[Rule]:
    """Those that do not follow from the `known` rules."""
    candidates = list(dict.fromkeys(_candidates(observed)))
    values = [own for own in candidates if np.isfinite(own.value)]
    rules = _value_rules(observed, values, list(known))
    skips = [own for own in candidates if np.isinf(own.value) and own.target in skippable]
    return rules + _skip_rules(observed, skips)


def _candidates(observed: Observed) -> Iterator[_Candidate]:
    common = {column: _common_values(observed.values[:, column]) for column in observed.varying}
    for panel in panels(observed.varying):
        owners = np.repeat(panel, [len(common[column]) for column in panel])
        values = np.concatenate([common[column] for column in panel])
        has = (observed.values[:, owners] == values).astype(np.float32)
        gates = np.flatnonzero(
            [_is_gate(observed, *own) for own in zip(owners.tolist(), values, strict=True)]
        )
        together = has[:, gates].T @ has
        seen = has[:, gates].T @ (~np.isnan(observed.values[:, panel])).astype(np.float32)
        always = (together == seen[:, np.searchsorted(panel, owners)]) & (together >= _FEWEST_ROWS)
        labels: dict[tuple[int, int, float], list[float]] = defaultdict(list)
        for gate, state in np.argwhere(always):
            labels[owners[gates[gate]], owners[state], values[state]].append(values[gates[gate]])
        for gate, column in np.argwhere(seen == 0):
            labels[owners[gates[gate]], panel[column], np.inf].append(values[gates[gate]])
        for (gate, target, value), own in labels.items():
            if gate != target:
                yield _Candidate(int(gate), tuple(sorted(own)), int(target), float(value))


def _common_values(values: Floats) -> Floats:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
    return distinct[commonest[counts[commonest] >= _FEWEST_ROWS]]


def _is_gate(observed: Observed, column: int, value: float) -> bool:
    variable = observed.variables[column]
    short = variable.points is not None and len(variable.points) <= _LONGEST_SCALE
    return not variable.scale and (variable.coding.labels is not None or short or value == 0)


def _value_rules(
    observed: Observed, candidates: Sequence[_Candidate], known: list[Condition]
) -> list[Rule]:
    fixed = Counter((own.gate, own.target) for own in candidates)
    pairs = {frozenset(pair) for pair, count in fixed.items() if count >= _LOOKUP}
    pairs |= {frozenset([own.gate, own.target]) for own in candidates if own.labels[_LOOKUP:]}
    formulas = [own.columns for own in known]
    surplus = {
        own: own.surplus(observed)
        for own in candidates
        if {own.gate, own.target} not in pairs
        and not any({own.gate, own.target} <= formula and len(formula) > 2 for formula in formulas)
    }

    def rank(own: _Candidate) -> tuple[bool, float]:
        """Labels make the most readable conditions."""
        return observed.variables[own.gate].coding.labels is None, -round(surplus[own], 6)

    rules: list[Rule] = []
    for own in sorted((own for own in surplus if surplus[own] > 0), key=rank)[: 2 * _MOST_RULES]:
        target = observed.variables[own.target]
        claim = f"{written_name(target)} = {written_value(target, own.value)}"
        rule = observed.holding(text := own.condition(observed) + claim)
        if rule and not _follows(rule.constraint, known, observed):
            known.append(rule.constraint)
            rules.append(Rule(text, f"it holds in all {counted(own.count(observed), 'such row')}"))
    return rules[:_MOST_RULES]


def _follows(rule: Condition, known: Sequence[Condition], observed: Observed) -> bool:
    near = [own for own in known if own.columns & rule.columns]
    bridged = all(any(column in own.columns for own in near) for column in rule.columns)
    return bridged and not satisfiable([rule.negated(), *near], observed.variables, linear=False)


def _skip_rules(observed: Observed, candidates: Sequence[_Candidate]) -> list[Rule]:
    """A column's widest condition first; a further one must explain gaps that are left."""
    rows = {own: own.rows(observed) for own in candidates}
    left: dict[int, Bools] = defaultdict(lambda: np.ones(len(observed.sample), dtype=bool))
    skipping: dict[str, list[_Candidate]] = defaultdict(list)
    for own in sorted(candidates, key=lambda own: -rows[own].sum()):
        common = np.mean(rows[own] & left[own.target]) >= _COMMON
        if common and own.surplus(observed, left[own.target]) > 0:
            left[own.target] &= ~rows[own]
            skipping[own.condition(observed)].append(own)
    rules = []
    for condition, alike in skipping.items():
        names = ", ".join(written_name(observed.variables[own.target]) for own in alike)
        if rule := observed.holding(text := f"{condition}skip {names}"):
            evidence = f"none of {counted(alike[0].count(observed), 'such row')} has a value there"
            share = blank_share(rule, observed.variables, observed.codes)
            rules.append(Rule(text, evidence, blank_share=share))
    return rules
