"""The published tasks, beside interpolation, a Kalman smoother, kriging and SAITS."""

from dataclasses import replace

from benchmarks.common import cached, markdown_table, timed
from benchmarks.series import peers
from benchmarks.series.tasks import TASKS, housing

_SAITS_TASK, _SAITS_EPOCHS = "etth1-10", 50


def row(name):
    task = TASKS[name]()
    peer = peers.kriging if "place" in task.keys else peers.kalman if task.period else None
    figures = [
        cached(f"series-{name}-baseline", lambda: task.error(peers.baseline(task))),
        peer and cached(f"series-{name}-{peer.__name__}", lambda: task.error(peer(task))),
        task.error(task.fit().fill()),
    ]
    line = [name, task.measure, *(figure and f"{figure:.4g}" for figure in figures)]
    print(*line, flush=True)
    return line


def table(names=TASKS):
    header = [
        "Task",
        "Measure",
        "Interpolation, or nearest site",
        "Kalman smoother, or kriging",
        "kernfill",
    ]
    return markdown_table(header, map(row, names))


def guessed_place():
    """A plain table whose coordinates are guessed, against the same with the guess switched off."""
    task = housing()
    rows = []
    for name, keys in (("`place=False`", {"place": False}), ("defaults", {})):
        filled = replace(task, keys=keys).fit().fill()[task.truth.columns]
        errors = ((filled - task.truth) ** 2).mean() ** 0.5 / task.unit
        rows.append([name, *errors, errors.mean()])
    return markdown_table(["", *task.truth.columns, "mean"], rows)


def saits():
    task = TASKS[_SAITS_TASK]()
    replace(task, frame=task.frame[:1200]).fit()  # loads the compiled loops
    methods = {
        "SAITS": lambda: peers.saits(task, _SAITS_EPOCHS),
        "kernfill": lambda: task.fit().fill(),
    }
    runs = {name: timed(method) for name, method in methods.items()}
    rows = [
        [name, f"{task.error(filled):.4g}", f"{seconds:.0f}"]
        for name, (filled, seconds) in runs.items()
    ]
    return markdown_table(["Method", task.measure, "Seconds"], rows)
