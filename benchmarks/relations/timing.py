"""Times, each as a ratio against a peer in the same run. `trial` shrinks the data to a toy."""

import multiprocessing
import time
import timeit
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

import kernfill as kf
from benchmarks.common import markdown_table, peak_gigabytes, timed
from benchmarks.generated_ratings import generate
from benchmarks.relations import lanes, methods, tasks
from benchmarks.relations.accuracy import rmse, svd_plus_plus
from kernfill.numerics.linalg.kronecker import ProductKernel, Sample
from kernfill.numerics.parallel import Resources, blas_threads

THREADS = 2
MATRIX_SIDE = 2000
SIZES = (10_000, 20_000, 50_000, 200_000, 600_000, 2_000_000, 10_000_000)


def kronecker(trial):
    task, _ = _ratings("100k", trial)
    users, items = (pd.factorize(task.known[key])[0] for key in task.keys)
    shape, rng = (users.max() + 1, items.max() + 1), np.random.default_rng(0)
    kernels = [(half + half.T) / 2 for half in (rng.random((side, side)) for side in shape)]
    coefficients = rng.random(len(users))
    matrix = sparse.csr_array((coefficients, (users, items)), shape)
    sample, singles = (
        Sample(np.column_stack([users, items]), shape),
        [k.astype("f") for k in kernels],
    )
    square = rng.random((MATRIX_SIDE // (10 if trial else 1),) * 2, dtype=np.float32)

    def ours():
        return ProductKernel(singles, Resources(THREADS)).product(
            sample, coefficients[:, None], sample
        )

    def theirs():
        return (kernels[0] @ (matrix @ kernels[1]))[users, items]

    with blas_threads(1):
        our_seconds = _best(ours, 50)
    with blas_threads(THREADS):
        their_seconds, blas_seconds = _best(theirs, 10), _best(lambda: square @ square, 5)
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-4)
    rate, blas_rate = len(users) * sum(shape) / our_seconds, len(square) ** 3 / blas_seconds
    header = "Ours, ms", "SciPy sparse + BLAS, ms", "Times faster", "GFLOP/s", "Share of sgemm's"
    figures = 1e3 * our_seconds, 1e3 * their_seconds, their_seconds / our_seconds, 2e-9 * rate
    return markdown_table(header, [[*(f"{one:.1f}" for one in figures), f"{rate / blas_rate:.0%}"]])


def movielens_100k(trial):
    return _race("100k", ["SVD++", "quick", "normal"], trial)


def movielens_1m(trial):
    return _race("1m", ["myFM", "quick", "normal"], trial)


def sizes(trial):
    """CPU time on one thread, to fit generated ratings, after a fit that loads the loops."""
    rows = []
    for cells in SIZES[:1] + SIZES[: 2 if trial else None]:
        ratings = generate(cells)
        relation = kf.Relation(ratings.train, ["user", "item"], "stars")
        start = time.process_time()
        model = kf.fit(relation, jobs=1)
        seconds = time.process_time() - start
        found = model.predict(ratings.test[["user", "item"]])["mean"].to_numpy()
        rows.append((cells, rmse(found, ratings.test["stars"].to_numpy()), seconds))
    table = [
        [f"{cells:,}", error, f"{seconds:.1f}", f"{seconds / rows[1][2]:.1f}"]
        for cells, error, seconds in rows[1:]
    ]
    return markdown_table(["Cells", "RMSE", "CPU seconds", "Time ÷ the first's"], table)


def run(size, name, trial):
    """From frames to predictions, after a small fit that loads the compiled loops."""
    task, truth = _ratings(size, trial)

    def ours(task):
        relation = kf.Relation(task.known, task.keys, task.value)
        return methods.answers(kf.fit(relation, effort=name, jobs=THREADS), task)

    peers = {"SVD++": svd_plus_plus, "myFM": lambda task: methods.myfm_model(task, rank=32)}
    if name not in peers:
        ours(_ratings(size, trial=True)[0])
    predictions, seconds = timed(lambda: peers.get(name, ours)(task))
    return rmse(predictions, truth), seconds, peak_gigabytes()


def _race(size, names, trial):
    # A process each, so that each has its own peak memory.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = [pool.apply(run, (size, name, trial)) for name in names]
    labels = [names[0], *(f"kernfill, `{effort}`" for effort in names[1:])]
    rows = [
        [label, error, f"{seconds:.1f}", f"{seconds / results[0][1]:.2f}", f"{gigabytes:.1f}"]
        for label, (error, seconds, gigabytes) in zip(labels, results, strict=True)
    ]
    return markdown_table(["Method", "RMSE", "Seconds", f"Time ÷ {names[0]}'s", "Peak GB"], rows)


def _ratings(size, trial):
    task, truth = tasks.movielens(size)
    if trial:
        known = task.known.sample(2000, random_state=0)
        return replace(task, known=known, asked=task.asked[:200]), truth[:200]
    return task, truth


def _best(work, repeats):
    return min(timeit.repeat(work, number=1, repeat=repeats))


TABLES = {
    "kronecker": kronecker,
    "movielens-100k": movielens_100k,
    "movielens-1m": movielens_1m,
    "lanes": lanes.table,
    "sizes": sizes,
}
