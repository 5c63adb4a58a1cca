"""What a saved model is asked, through public names alone, and how its answers are compared."""

import json
import re
import warnings

import numpy as np
import pandas as pd

import kernfill as kf
from tests.saved_models.kinds import ALL_KINDS, Relation

ROWS = 24
TOLERANCE = 1e-3
"""Of a cell's interval, or else of its size. Without AVX, answers move by under 3e-4."""
STEPPED = ("value", "low", "high")
"""Another processor's rounding may tip one of these to the next legal value."""


def answers(model, kind):
    """By question, the answer's columns as lists of numbers and text."""
    data = ALL_KINDS[kind][0]()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kf.KernfillWarning)
        ask = _of_relation if isinstance(data, Relation) else _of_table
        found = {"scores": model.scores, "predict": model.predict(), **ask(model, data)}
        found["suggest"] = model.suggest(3)
    if kind == "table-panels":
        del found["draws"]  # its gaps are collinear, so the last bit picks among equal draws
    return {question: _plain(_thinned(answer)) for question, answer in found.items()}


def _of_table(model, data):
    rows = pd.DataFrame(data)[::-1][:12].reset_index(drop=True)
    rows.update(rows.select_dtypes(float).filter(regex="height|gene|wave|^[0-9]") * 1.01)
    rows = rows.mask(np.add.outer(range(len(rows)), range(rows.shape[1])) % 4 == 0)
    rows = rows.reindex(range(len(rows) + 1))
    new = rows if isinstance(data, pd.DataFrame) else rows.to_numpy()

    def gaps(filled):
        return pd.DataFrame({"cell": pd.DataFrame(filled).to_numpy(object)[rows.isna()]})

    return {
        "new rows": model.predict(new, level=0.6),
        "fill": gaps(model.fill(new)),
        "draws": gaps(model.sample(2, new)[1]),
    }


def _of_relation(model, data):
    frame, key = data.frame, data.keys[0]
    model_entity = frame[key].iloc[len(frame) // 2 + 1]
    own = frame[frame[key] == model_entity].dropna()
    new_id = "new" if isinstance(model_entity, str) else 1000
    known = own[::2].assign(**{key: new_id})
    columns = [name for name in frame if name in (*data.keys, data.options.get("context"))]
    queries = frame[columns].drop_duplicates(data.keys[1:])[:8].assign(**{key: new_id})
    found = {
        "observed": model.predict(frame[columns][::7], level=0.6),
        "unknown": model.predict(queries),
        "known": model.predict(queries, known=known),
    }
    if about := data.options.get("features"):
        features = {key: about[key][2:3].assign(**{key: new_id})}
        found["features"] = model.predict(queries, features=features)
        found["known and features"] = model.predict(queries, known=known, features=features)
    if data.value in (None, "stars", "link"):
        found["top"] = model.top(2, per=key)
    if data.value is not None:
        blank = frame[frame.isna().any(axis=1)]
        found["fill"] = model.fill(blank).drop(columns=columns)
        found["draws"] = model.sample(2, blank)[1].drop(columns=columns)
    return found


def _thinned(frame):
    return frame[:: len(frame) // ROWS + 1]


def _plain(frame):
    return {str(name): [_plain_cell(cell) for cell in cells] for name, cells in frame.items()}


def _plain_cell(cell):
    if isinstance(cell, set | frozenset | tuple | list):
        return " ".join(sorted(cell))
    if pd.isna(cell):
        return None
    if isinstance(cell, pd.Timestamp):
        cell = (cell - pd.Timestamp("2024-01-01")) / pd.Timedelta(days=1)
    return float(f"{cell:.7g}") if isinstance(cell, int | float | np.number) else str(cell)


def as_json(found):
    """A line for each column."""
    return json.dumps(found).replace("], ", "],\n").replace("}, ", "},\n") + "\n"


def differences(found, expected):
    """A line for each column that differs by more than another processor could explain."""
    lines, found, expected = [], _in_seconds(found), _in_seconds(expected)
    for question, columns in expected.items():
        for name, cells in columns.items():
            ours = found[question].get(name, [])
            if len(ours) != len(cells):
                lines.append(f"{question}, {name}: {len(ours)} cells, was {len(cells)}")
                continue
            scales = _scales(columns, name)
            wrong = [at for at, scale in enumerate(scales) if _far(ours[at], cells[at], scale)]
            if len(wrong) > _may_tip(question, name, len(cells)):
                shown = (f"row {at} is {ours[at]!r}, was {cells[at]!r}" for at in wrong[:3])
                lines.append(
                    f"{question}, {name}, {len(wrong)} of {len(cells)}: {'; '.join(shown)}"
                )
    return lines


def _in_seconds(own):
    """Times of day are text, but round as numbers do."""
    if isinstance(own, dict):
        return {key: _in_seconds(value) for key, value in own.items()}
    if isinstance(own, list):
        return list(map(_in_seconds, own))
    of_day = isinstance(own, str) and re.fullmatch(r"\d\d:\d\d:\d\d(\.\d+)?", own)
    return pd.Timedelta(own).total_seconds() if of_day else own


def _may_tip(question, name, cells):
    if question in ("top", "suggest") and name in ("head", "tail", "term"):
        return cells // 2  # clan members tie exactly, and rounding orders them
    if question == "draws":
        return cells // 4  # one tipped draw moves the later ones of its row
    return int(cells > 3 and (question == "fill" or name in STEPPED))


def _scales(columns, name):
    sizes = [abs(cell) if isinstance(cell, float) else 0 for cell in columns[name]]
    if name == "probability":
        return [min(size, 1 - size) + 0.01 for size in sizes]
    if name not in ("mean", *STEPPED) or "low" not in columns:
        return [size + 1e-3 for size in sizes]
    ends = zip(columns["low"], columns["high"], sizes, strict=True)
    return [
        high - low if isinstance(low, float) and isinstance(high, float) and high > low else size
        for low, high, size in ends
    ]


def _far(ours, theirs, scale):
    if isinstance(ours, float) and isinstance(theirs, float):
        return abs(ours - theirs) > TOLERANCE * scale + 1e-6 * max(abs(theirs), 1)
    return ours != theirs
