"""Small series and panels with a known truth."""

import numpy as np
import pandas as pd


def hourly(steps=300, seed=0):
    """Two smooth series that follow each other."""
    rng = np.random.default_rng(seed)
    drift = np.cumsum(rng.normal(size=steps)) / 3
    day = np.sin(np.arange(steps) * 2 * np.pi / 24)
    return pd.DataFrame(
        {
            "when": pd.date_range("2024-03-25", periods=steps, freq="h"),
            "level": (20 + 3 * day + drift).round(2),
            "flow": (5 + day - drift / 2 + 0.1 * rng.normal(size=steps)).round(2),
        }
    )


def countries(count=20, years=12, seed=0):
    """A long panel of three variables, on scales that are orders of magnitude apart."""
    rng = np.random.default_rng(seed)
    country, year = np.indices((count, years)).reshape(2, -1)
    wealth = rng.normal(size=count)[country] + 0.08 * year
    wide = pd.DataFrame(
        {
            "country": [f"land {chr(65 + at)}" for at in country],
            "year": 1990 + year,
            "life": (65 + 6 * wealth + 0.2 * rng.normal(size=len(year))).round(1),
            "people": np.rint(np.exp(rng.normal(15, 1.5, count)[country] + 0.02 * year)),
            "share": (0.5 + 0.1 * wealth + 0.005 * rng.normal(size=len(year))).round(3),
        }
    )
    return wide.melt(["country", "year"])
