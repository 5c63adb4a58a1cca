import numpy as np
import pytest

from kernfill.data.observations import Cells, Entities, Observations
from kernfill.data.spaces import Real
from kernfill.data.table import Table


def generate(shape=(30, 20), share=0.5, same=False, features=False, context=False, noise=0.1):
    """Observations of a smooth function of one hidden trait an entity, and the whole function."""
    rng = np.random.default_rng(0)
    set_of_axis = (0, *range(len(shape) - 1)) if same else tuple(range(len(shape)))
    traits = {which: rng.normal(size=shape[axis]) for axis, which in enumerate(set_of_axis)}
    first, *others = np.ix_(*(traits[which] for which in set_of_axis))
    truth = first * sum(others) + np.sin(first) + others[0]
    index = np.argwhere(rng.random(shape) < share).astype(np.int32)
    times = rng.random((len(index), int(context))) * 100
    codes = truth[*index.T] + noise * rng.normal(size=len(index)) + np.sin(times / 10).sum(axis=1)
    sets = tuple(
        Entities(
            f"set {which}",
            tuple(map(str, range(len(trait)))),
            Table(("trait",), (Real(),), trait[:, None]) if features else None,
        )
        for which, trait in traits.items()
    )
    keys, names = tuple("abcd"[: len(shape)]), ("time",) * context
    cells = Cells(index, times)
    return Observations(
        keys, sets, set_of_axis, cells, codes, Real(), names, (Real(),) * context
    ), truth


@pytest.fixture(scope="session")
def relation():
    return generate
