"""Small networks with known structure."""

from dataclasses import replace

import numpy as np

from kernfill.data.observations import Cells, Entities, Observations
from kernfill.data.spaces import Binary, Categorical, Real
from kernfill.data.table import Table
from kernfill.numerics.parallel import Resources

YES_NO = Binary((0, 1))


def relation(index, codes, sizes, sets=None, space=YES_NO, **options):
    sets = sets or tuple(range(len(sizes)))
    entity_sets = tuple(Entities("set", tuple(map(str, range(size)))) for size in sizes)
    keys = tuple(f"key{axis}" for axis in range(len(sets)))
    cells, codes = Cells.at(np.array(index)), np.array(codes, dtype=float)
    return Observations(keys, entity_sets, sets, cells, codes, space, **options)


def facts(index, sizes, sets=None, **options):
    return relation(index, np.ones(len(index)), sizes, sets, absent_zero=True, **options)


def with_groups(observed):
    """The first entity set gets its group as a feature, and a feature of pure noise."""
    first, *rest = observed.entity_sets
    noise = np.random.default_rng(0).normal(size=len(first))
    codes = np.column_stack([np.arange(len(first)) % 4, noise])
    table = Table(("group", "noise"), (Categorical("abcd"), Real()), codes)
    return replace(observed, entity_sets=(replace(first, features=table), *rest))


def communities(nodes, layers, shared=True, inside=0.6):
    """Nodes by nodes by layers. In layer l, group g of four links to group g + l."""
    group = np.arange(nodes) % 4
    linked = (group[:, None, None] + np.arange(layers)) % 4 == group[:, None]
    truth = np.random.default_rng(0).random(linked.shape) < np.where(linked, inside, 0.01)
    return truth & ~(np.eye(nodes, dtype=bool)[..., None] & shared)


def hide(count, share):
    return np.random.default_rng(7).random(count) < share


def chances(predictor, index):
    """Of a yes, for each cell and part in turn."""
    return predictor.estimate(Cells.at(np.array(index)), Resources()).scores[:, 1::2].ravel()
