import os

import pytest
from hypothesis import HealthCheck, settings

# Test problems are tiny, and the suite runs in several processes: more threads only contend.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

pytest_plugins = ["tests.cluster_fixture"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# While one process compiles the loops that most tests need, the other runs tests that need none.
FIRST = ("tests/cli/test_commands.py", "tests/io/", "tests/kernels/")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """A file's tests share a process, and so its fixtures. Those with Dask share one, last."""

    def turn(item):
        if "two_workers" in item.fixturenames:
            return len(FIRST) + 1
        return next((at for at, own in enumerate(FIRST) if item.nodeid.startswith(own)), len(FIRST))

    items.sort(key=turn)
    for item in items:
        group = "dask" if turn(item) > len(FIRST) else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
