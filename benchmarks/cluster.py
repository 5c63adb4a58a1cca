"""`kernfill fill parts/ --scheduler`, on generated ratings and two worker processes.

    python -m benchmarks.cluster                 every case
    python -m benchmarks.cluster 10 2:10 10k     some, printed only

A case is millions of cells. `2:10` has the users and items of `10`, and in `10k` a worker is
killed in the middle of the fit.
"""

import hashlib
import multiprocessing
import os
import signal
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common import markdown_table, publish, timed

CASES = ["2:10", "2:10k", "10", "100"]
PART_ROWS = 4_000_000


def write_parts(folder, cells, shape_of):
    """Dealt out in turn, so that each part has gaps and most ids. Gives the shape and the truth."""
    import pandas as pd

    from benchmarks.generated_ratings import generate

    ratings, count = generate(cells, shape_of=shape_of), max(4, cells // PART_ROWS)
    (folder / "parts").mkdir()
    for at in range(count):
        known = ratings.train[at::count].astype({"stars": "Int8"})
        part = pd.concat([known, ratings.test[at::count][["user", "item"]]])
        part.to_parquet(folder / "parts" / f"{at:04}.parquet", index=False)
    stars = ratings.test["stars"].to_numpy()
    return ratings.shape, np.concatenate([stars[at::count] for at in range(count)])


def fill(folder, address, victim):
    """The command, in a process that does nothing else."""
    from kernfill.cli import main
    from kernfill.model.choices import PROGRESS

    def progress(task, done, total):
        if victim and (task, done) == ("fitting all the rows", 1):
            os.kill(victim, signal.SIGKILL)
        if done == total:
            print(f"{task}: {peak():.2f} GB", file=sys.stderr, flush=True)

    PROGRESS.set(progress)
    options = ["--keys", "user,item", "--value", "stars", "--scheduler", address, "--quiet"]
    outputs = ["-o", str(folder / "filled"), "--cells", str(folder / "cells.csv")]
    status, seconds = timed(lambda: main(["fill", str(folder / "parts"), *options, *outputs]))
    assert status == 0
    return seconds, peak()


def peak():
    """Of this process, in GB. Unlike `getrusage`, this does not start from its parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def on_a_cluster(folder, kills):
    """The command's seconds, and the peaks of its process, the scheduler and the workers."""
    import dask
    from distributed import Client, LocalCluster

    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        # Or the worker that replaces a killed one is retired.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=loopback,
            worker_dashboard_address=None,
            memory_limit=0,
            silence_logs=40,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        victim = min(client.run(os.getpid).values()) if kills else None
        seconds, own = in_child(fill, folder, cluster.scheduler_address, victim)
        assert victim not in client.run(os.getpid).values()
        return seconds, own, peak(), max(client.run(peak).values())


def in_child(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def measured(case):
    import pandas as pd

    millions, _, like = case.removesuffix("k").partition(":")
    cells, shape_of = (round(float(size) * 1e6) for size in (millions, like or millions))
    with tempfile.TemporaryDirectory() as name:
        shape, stars = in_child(write_parts, folder := Path(name), cells, shape_of)
        seconds, *peaks = in_child(on_a_cluster, folder, case.endswith("k"))
        found = pd.read_csv(folder / "cells.csv")
        written = [folder / "cells.csv", *sorted((folder / "filled").iterdir())]
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in written)).hexdigest()
    row = [
        f"{cells:,}" + ", a worker killed" * case.endswith("k"),
        "{:,} × {:,}".format(*shape),
        float(np.sqrt(np.mean((found["mean"] - stars) ** 2))),
        f"{np.mean((found['low'] <= stars) & (stars <= found['high'])):.1%}",
        *(f"{own:.2f}" for own in peaks),
        f"`{digest[:8]}`",
    ]
    print(*row, f"{seconds:.0f} s", sep=" | ", file=sys.stderr, flush=True)
    return row


if __name__ == "__main__":
    header = ["Cells", "Users × items", "RMSE", "Covered", "Command, GB", "Scheduler, GB"]
    rows = list(map(measured, sys.argv[1:] or CASES))
    table = markdown_table([*header, "A worker, GB", "Outputs' SHA-256"], rows)
    publish("some cases" if sys.argv[1:] else "cluster", table)
