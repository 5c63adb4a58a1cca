import numpy as np
import pytest

from kernfill.data.observations import Entities
from kernfill.data.spaces import Binary, Categorical, Real
from kernfill.data.table import Table
from kernfill.kernels import is_positive_semidefinite
from kernfill.learners.similarity.content import described, each_content_distance, most_pieces


def content_distances(*arguments, **options):
    return dict(each_content_distance(*arguments, **options))


COUNT = 30


def entities(count=COUNT):
    rng = np.random.default_rng(0)
    codes = np.column_stack(
        [
            rng.lognormal(size=COUNT) * 1e300,
            rng.integers(3, size=COUNT),
            np.ones(COUNT),
            rng.integers(2, size=(COUNT, 6)),
        ]
    )
    codes[rng.random(codes.shape) < 0.2] = codes[4] = np.nan
    names = ("mass", "colour", "constant", *"abcdef")
    spaces = (Real(), Categorical("rgb"), Real(), *[Binary((0, 1))] * 6)
    points = rng.normal(size=(COUNT, 2))
    similarity = np.exp(-np.sum((points[:, None] - points) ** 2, axis=2))
    similarity[[4, 25]] = similarity[:, [4, 25]] = np.nan
    strings = ["".join(rng.choice(list("ACG"), rng.integers(1, 20))) for _ in range(COUNT)]
    strings[4] = None
    return Entities(
        "thing",
        tuple(map(str, range(count))),
        Table(names, spaces, codes[:count]),
        {"sequence": tuple(strings[:count])},
        {"given": similarity[:count, :count]},
    )


def test_pieces_are_named_and_flags_are_pooled():
    assert list(content_distances(entities())) == [
        "mass",
        "colour",
        "a and 5 like columns",
        "sequence",
        "sequence (shared neighbours)",
        "given",
        "given (shared neighbours)",
    ]
    assert most_pieces(entities()) == 7


def test_every_distance_gives_a_kernel_despite_gaps():
    for distances in content_distances(entities()).values():
        assert distances.mean() == pytest.approx(1, abs=0.05)
        assert not distances.diagonal().any()
        assert is_positive_semidefinite(np.exp(-distances))


def test_appended_entities_change_no_earlier_entry():
    before, after = content_distances(entities(20)), content_distances(entities(), fitted=20)
    assert list(before) == list(after)
    for name in before:
        np.testing.assert_allclose(after[name][:20, :20], before[name], atol=1e-5)


def test_an_entity_without_information_is_at_the_mean_distance():
    distances = content_distances(entities())["sequence"]
    others = np.delete(np.delete(distances, 4, axis=0), 4, axis=1)
    np.testing.assert_allclose(np.delete(distances[4], 4), others.mean(axis=0), rtol=1e-5)
    assert np.flatnonzero(~described(entities())).tolist() == [4]


def test_no_side_information():
    assert content_distances(Entities("thing", ("a", "b"))) == {}
