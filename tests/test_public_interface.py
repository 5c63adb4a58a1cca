import json
from pathlib import Path

import pytest

from tests.public_interface import _arguments, breaks, interface


def test_nothing_that_the_release_offers_has_gone_or_changed():
    released = json.loads(Path(__file__).with_name("public_interface.json").read_text())
    assert list(breaks(released, interface())) == []


@pytest.mark.parametrize(
    ("changed", "complaint"),
    [
        (lambda data, level=0.9, more=1, *, seed=0, other=2: None, None),
        (lambda data, level=0.9, seed=0: None, None),
        (lambda data, level=0.9: None, "seed is gone"),
        (lambda data, more=1, level=0.9, *, seed=0: None, "level has moved"),
        (lambda data, *, level=0.9, seed=0: None, "level is passed in another way"),
        (lambda data, level=0.8, *, seed=0: None, "the default of level was 0.9, and is 0.8"),
        (lambda data, level=0.9, *, seed=0, more: None, "more is new, and has no default"),
    ],
)
def test_only_a_change_that_could_break_a_caller_is_reported(changed, complaint):
    released = {"f": _arguments(lambda data, level=0.9, *, seed=0: None)}
    found = list(breaks(released, {"f": _arguments(changed)}))
    assert found == ([f"f: {complaint}"] if complaint else [])
    assert list(breaks(released, {})) == ["f is gone"]
