"""The thesis's two learners: `python -m benchmarks.margin accuracy` or `time`."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

import kernfill as kf
from benchmarks.common import DATA, markdown_table, peak_gigabytes, publish, timed
from kernfill.learners.similarity.profiles import cosines, profiles
from kernfill.numerics.solvers.box import solve_box
from kernfill.numerics.solvers.factors import Factors, Vectors
from kernfill.numerics.solvers.relational import RelationalQuadratic
from kernfill.numerics.solvers.swarm import Swarm, solve_swarm

LEARNERS = ("mmr", "mmmvm")
GAP = 1e-3
SOLVERS = {
    "coordinate": "default",
    "frank-wolfe": "Frank-Wolfe, 2 / (k + 2)",
    "frank-wolfe-line-search": "Frank-Wolfe, line search",
}


def kinships() -> pd.DataFrame:
    parts = [pd.read_csv(DATA / "kinships" / f"{name}.csv") for name in ("train", "valid", "test")]
    return pd.concat(parts, ignore_index=True)


def kinships_accuracy() -> str:
    whole, keys, rows = kinships(), ["head", "tail"], []
    for share in (0.05, 0.1, 0.2, 0.5):
        found = []
        for seed in range(5):
            hidden = np.random.default_rng(seed).random(len(whole)) >= share
            blanked = whole.assign(relation=whole["relation"].mask(hidden))
            relation = kf.Relation(blanked, keys=keys, value="relation", same=keys)
            fills = [kf.fill(relation, learner=learner)["relation"] for learner in LEARNERS]
            fills.append(blanked["relation"].mode()[0])
            found.append([np.mean((fill == whole["relation"])[hidden]) for fill in fills])
        spans = (
            f"{own.mean():.3f} ({own.min():.3f} to {own.max():.3f})" for own in np.array(found).T
        )
        rows.append([f"{share:.0%}", *spans])
    return markdown_table(["Observed", "MMR", "MMMVM", "Most frequent"], rows)


def movielens_run(learner: str) -> tuple[float, float]:
    """The test RMSE, and the peak memory of the process."""
    ratings = pd.read_csv(DATA / "movielens-100k" / "ratings.csv.gz")
    test = ratings["split"] == "test"
    blanked = ratings[["user", "item"]].assign(rating=ratings["rating"].mask(test))
    if learner == "biases":
        predicted = _biases(blanked)[test]
    else:
        model = kf.fit(kf.Relation(blanked, keys=["user", "item"], value="rating"), learner=learner)
        predicted = model.predict(blanked.loc[test, ["user", "item"]])["mean"]
    misses = predicted.to_numpy() - ratings.loc[test, "rating"].to_numpy()
    return float(np.sqrt(np.mean(misses**2))), peak_gigabytes()


def _biases(ratings: pd.DataFrame) -> pd.Series:
    mean, biases = ratings["rating"].mean(), {"user": 0.0, "item": 0.0}
    for key, other in [("item", "user"), ("user", "item")] * 10:
        grouped = (ratings["rating"] - mean - biases[other]).groupby(ratings[key])
        biases[key] = grouped.transform("sum") / (grouped.transform("count") + 5)
    return (mean + biases["user"] + biases["item"]).clip(1, 5)


def movielens_accuracy() -> str:
    rows = []
    for learner, name in (("mmmvm", "MMMVM"), ("mmr", "MMR"), ("biases", "User and item biases")):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            error, peak = fresh.submit(movielens_run, learner).result()
        rows.append([name, error, f"{peak:.2f}"])
    return markdown_table(["Method", "RMSE", "Peak memory, GB"], rows)


def table_accuracy() -> str:
    from benchmarks.tables import ours, protocol
    from benchmarks.tables.peers import peer_errors

    rows = []
    for name in ("penguins", "house_votes", "concrete"):
        table = protocol.load(name)
        hidden = protocol.hide(protocol.coded(table)[0], "random-20", 0)
        models = [ours.fit(table, hidden, learner=learner) for learner in LEARNERS]
        found = [ours.errors(table, hidden, ours.fills(model, table)) for model in models]
        found += [peer_errors(peer, name, "random-20", 0) for peer in ("KNNImputer", "missForest")]
        for kind, errors in zip(("numbers", "labels"), np.array(found, float).T, strict=True):
            if not np.isnan(errors).all():
                rows.append([f"{name}, {kind}", *errors.tolist()])
    return markdown_table(["Table", "MMR", "MMMVM", "KNNImputer", "missForest"], rows)


def iteration_times(sizes: list[int], columns: int = 500, per_row: int = 50) -> str:
    random = np.random.default_rng(0)
    kernel = np.corrcoef(random.normal(size=(columns, 100)))
    rows = []
    for size in sizes:
        column_of = random.random((size // per_row, columns)).argsort()[:, :per_row].ravel()
        row_of = np.arange(len(column_of)) // per_row
        values = Vectors.of(np.eye(5, dtype=np.float32)[random.integers(5, size=len(row_of))])
        swarm = Swarm(row_of, column_of, columns, Factors.of([kernel], column_of[:, None]), values)
        solve = partial(solve_swarm, swarm, len(swarm) / columns, tolerance=0)
        row = [f"{len(swarm):,}"]
        for method, steps in (("frank-wolfe-line-search", 20), ("coordinate", 2)):
            solve(method=method, max_iterations=1)
            run = partial(solve, method=method, max_iterations=steps)
            each = min(timed(run)[1] for _ in range(3)) / steps
            row += [f"{1e3 * each:.2f}", f"{1e9 * each / len(swarm):.0f}"]
        rows.append(row)
    header = ["Cells", "Frank-Wolfe iteration, ms", "ns a cell", "Column steps, ms", "ns a cell"]
    return markdown_table(header, rows)


def solver_times(share: float) -> str:
    import cvxpy
    from scipy import sparse

    whole = kinships()
    seen = whole[np.random.default_rng(0).random(len(whole)) < share].sort_values("head")
    people = pd.Index(sorted(set(whole["head"])))
    index = np.column_stack([people.get_indexer(seen[key]) for key in ("head", "tail")])
    labels = pd.get_dummies(seen["relation"]).to_numpy(np.float32)
    kernel = cosines(profiles(index, labels - labels.mean(axis=0), [0, 1], len(people)))
    (heads, tails), values = index.T.copy(), Vectors.of(labels)
    shared = kernel[np.ix_(tails, tails)].astype(float) * (labels @ labels.T)
    swarm = Swarm(heads, tails, len(people), Factors.of([kernel], index[:, 1:]), values)
    problems = {
        "MMR": (
            partial(solve_box, RelationalQuadratic.of([kernel, kernel], index, values), 1.0),
            kernel[np.ix_(heads, heads)] * shared,
            sparse.eye_array(len(seen)),
        ),
        "MMMVM": (
            partial(solve_swarm, swarm, 10.0),
            np.equal.outer(heads, heads) * shared,
            sparse.csr_array(np.equal.outer(np.arange(len(people)), tails) / 10.0),
        ),
    }
    rows = []
    for learner, (solve, matrix, budgets) in problems.items():
        runs = []
        for method, name in SOLVERS.items():
            solve(method=method, max_iterations=1)
            run = partial(solve, method=method, tolerance=GAP, max_iterations=1_000_000)
            tries = [timed(run) for _ in range(5 if method == "coordinate" else 1)]
            solution, seconds = min(tries, key=lambda one: one[1])
            assert solution.converged
            runs.append((name, solution.iterations, seconds, solution.coefficients))
        dual = cvxpy.Variable(len(seen), nonneg=True)
        energy = cvxpy.quad_form(dual, cvxpy.psd_wrap(sparse.csc_array(matrix)))
        problem = cvxpy.Problem(cvxpy.Minimize(energy / 2 - cvxpy.sum(dual)), [budgets @ dual <= 1])
        problem.solve(cvxpy.CLARABEL, tol_gap_rel=GAP)
        statistics = problem.solver_stats
        runs.append(("cvxpy, Clarabel", statistics.num_iters, statistics.solve_time, dual.value))
        for name, iterations, seconds, found in runs:
            objective = found @ matrix @ found / 2 - found.sum()
            figures = f"{iterations:,}", f"{1e3 * seconds:,.1f}", f"{seconds / runs[0][2]:,.1f}"
            rows.append([learner, name, *figures, f"{objective:.1f}"])
    header = ["Learner", "Solver", "Iterations", "ms", "Times the default", "Dual objective"]
    return markdown_table(header, rows)


ACCURACY = {
    "kinships": kinships_accuracy,
    "movielens": movielens_accuracy,
    "tables": table_accuracy,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "time"])
    parser.add_argument("--only", choices=ACCURACY, help="one part of `accuracy`")
    options = parser.parse_args()
    if options.what == "accuracy":
        for name in [options.only] if options.only else ACCURACY:
            publish(f"margin-{name}", ACCURACY[name]())
    else:
        publish("margin-iterations", iteration_times([10_000, 100_000, 1_000_000, 3_000_000]))
        publish("margin-solvers", solver_times(0.2))


if __name__ == "__main__":
    main()
