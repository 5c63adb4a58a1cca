"""Two Dask worker processes on loopback, shared by the whole run."""

import os
import signal

import pytest

# Dask's watch over itself takes a share of a core in each of its processes, even when it is idle.
UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "10s",
}


@pytest.fixture(scope="session")
def two_workers():
    import dask
    from distributed import Client, LocalCluster

    # By default Dask listens on other interfaces too, for its dashboard and its status pages.
    with (
        # Or a timer from one test's kill would retire the worker that a later test has just killed.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        # Sending to a worker that has just been killed waits this long.
        dask.config.set({"distributed.comm.timeouts.connect": "8s"}),
        dask.config.set(UNWATCHED),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address=None,
            memory_limit=0,
            silence_logs=50,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(two_workers):
    """A client of two live workers. Its scheduler is at `client.scheduler.address`."""
    two_workers.wait_for_workers(2, timeout=120)
    return two_workers


@pytest.fixture
def kill_worker(client):
    """A function that kills one of the workers outright. Its nanny then starts another."""
    process_ids = client.run(os.getpid)
    victim = min(process_ids)
    killed = []

    def kill():
        if not killed:
            os.kill(process_ids[victim], signal.SIGKILL)
            killed.append(victim)

    yield kill
    assert killed, "the test never killed a worker"
