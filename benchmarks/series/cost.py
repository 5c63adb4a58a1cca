"""Time and memory: against the prototype on AQI-36, and as series and maps grow."""

import importlib.util
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import kernfill as kf
from benchmarks.common import DATA, markdown_table, peak_gigabytes, timed
from benchmarks.series.tasks import aqi36


def sensors(steps):
    """Ten series that share three drifts and a season, with 10% of the cells missing."""
    rng = np.random.default_rng(0)
    drifts = lfilter([0.2], [1, -0.98], rng.standard_normal((3, steps))).T
    values = drifts @ rng.standard_normal((3, 10)) + 0.3 * rng.standard_normal((steps, 10))
    values += 0.5 * np.sin(2 * np.pi * np.arange(steps) / 96)[:, None]
    values[rng.random(values.shape) < 0.1] = np.nan
    return pd.DataFrame(values).add_prefix("sensor").assign(step=np.arange(steps)), {"time": "step"}


def terrain(sites):
    rng = np.random.default_rng(0)
    points = rng.random((sites, 2))
    height = sum(np.sin(points @ rng.normal(0, 20, 2) + rng.normal()) for _ in range(20))
    height += 0.1 * rng.standard_normal(sites)
    height[rng.random(sites) < 0.1] = np.nan
    return pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "height": height}), {
        "place": ["x", "y"]
    }


def _measured(make, size):
    frame, keys = make(500)
    kf.fill(frame, **keys)
    frame, keys = make(size)
    return timed(lambda: kf.fill(frame, **keys))[1], peak_gigabytes()


def grown(name, make, size):
    """In a process of its own, so that the peak is this run's."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, peak = pool.submit(_measured, make, size).result()
    line = [f"{size:,} {name}", f"{seconds:.1f}", f"{peak:.2f}"]
    print(*line, flush=True)
    return line


def against_prototype():
    specification = importlib.util.spec_from_file_location(
        "prototype", DATA.parent / "prototypes" / "series.py"
    )
    prototype = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(prototype)
    task = aqi36()
    _measured(sensors, 500)
    _, theirs = timed(lambda: prototype.fill(task.frame.iloc[:, 1:].to_numpy(float), 0.5))
    filled, ours = timed(lambda: task.fit().fill())
    print(f"aqi36: MAE {task.error(filled):.4g}, {ours / theirs:.2f} times the time", flush=True)
    return [
        ["aqi36, the spectrum alone in plain NumPy", f"{theirs:.1f}", ""],
        ["aqi36", f"{ours:.1f}", ""],
    ]


RUNS = {
    "aqi36": against_prototype,
    "steps": lambda: [grown("steps of 10 series", sensors, size) for size in (10**4, 10**5, 10**6)],
    "sites": lambda: [grown("sites", terrain, size) for size in (10**4, 10**5)],
}


def table(names=RUNS):
    rows = [line for name in names for line in RUNS[name]()]
    return markdown_table(["Fit and fill", "Seconds", "Peak GB"], rows)
