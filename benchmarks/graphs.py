"""Large knowledge graphs: `python -m benchmarks.graphs accuracy [NAME...]`, or `times RELEASE`.

RELEASE is a checkout of the first release, whose fitting time is the yardstick. The first
run in a checkout compiles its loops, so run `times` twice.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import kernfill as kf
from benchmarks.common import (
    DATA,
    HERE,
    markdown_table,
    measured_in,
    peak_gigabytes,
    publish,
    timed,
)

TRIPLE = ["head", "tail", "relation"]
PUBLISHED_MRR = {"fb15k-237": ("0.348", "0.415"), "wn18rr": ("0.475", "0.551")}
CELLS_PER_BLOCK = 1_000_000


def triples(name):
    return pd.read_csv(DATA / name / "triples.csv.gz", dtype=str)


def fitted(facts):
    return kf.fit(kf.Relation(facts[TRIPLE], keys=TRIPLE, same=TRIPLE[:2], absent="zero"))


def filtered_ranks(model, every, tested):
    """Facts by ends: each one's rank among all the entities that make no fact of `every` there.

    A fact with an entity that the model never saw gets an infinite rank. Hundreds of millions of
    cells are scored, so they go to the model's scorer by number, and a sample checks `predict`.
    """
    predictor, resources = model._saved.imputer.validated.predictor, model._resources
    scorer, to_chance = predictor.scorer, predictor.calibration.probability
    ids = [pd.Index(scorer.observed.entities(axis).ids) for axis in range(3)]
    entities = ids[0].append(pd.Index(np.union1d(every["head"], every["tail"])).difference(ids[0]))
    size = len(ids[0])
    true, asked = (
        pd.DataFrame(
            {
                key: names.get_indexer(frame[key])
                for key, names in zip(TRIPLE, (entities, entities, ids[2]), strict=True)
            }
        )
        for frame in (every, tested)
    )
    seen = (asked[TRIPLE[:2]] < size).all(axis=1)
    ranks = np.full((len(asked), 2), np.inf)
    for side, (near, far) in enumerate((TRIPLE[:2], TRIPLE[1::-1])):
        answers, ends = true.groupby([near, "relation"]).indices, true[far].to_numpy()
        lines = list(asked[seen].groupby([near, "relation"]).groups.items())
        nodes, layers = np.transpose([line for line, _ in lines])
        # Every entity that the model never saw gets the same answer as this one.
        stranger = pd.DataFrame({near: ids[0][nodes], far: "?", "relation": ids[2][layers]})
        strangers = model.predict(stranger)["probability"].to_numpy()
        for block in np.array_split(
            np.arange(len(lines)), 1 + len(lines) * size // CELLS_PER_BLOCK
        ):
            both = np.repeat(nodes[block], size), np.tile(np.arange(size), len(block))
            places = np.stack([np.repeat(layers[block], size), both[side], both[1 - side]])
            for at, odds in zip(
                block, scorer.log_odds(places, resources).reshape(-1, size), strict=True
            ):
                line, facts = lines[at]
                known, own = ends[answers[line]], odds[asked[far].to_numpy()[facts]]
                if at % 2000 == 0:
                    cells = stranger.iloc[[at] * size].assign(**{far: ids[0]})
                    public = model.predict(cells)["probability"].to_numpy()
                    false = np.setdiff1d(np.arange(size), [*known, nodes[at]])
                    np.testing.assert_allclose(public[false], to_chance(odds[false]), atol=1e-6)
                odds[known[known < size]] = -np.inf
                if not scorer.stack.links.loops:
                    odds[nodes[at]] = -np.inf
                lead = to_chance(odds[odds >= own.min() - 1]) - to_chance(own)[:, None]
                unseen = len(entities) - size - np.sum(known >= size)
                above = np.sum(np.sign(lead) + 1, axis=1) / 2 + unseen * (
                    strangers[at] >= to_chance(own)
                )
                ranks[facts, side] = 1 + above
    return ranks


def accuracy_row(name):
    every = triples(name)
    model = fitted(every[every.split == "train"])
    ranks = filtered_ranks(model, every, every[every.split == "test"])
    per_fact = np.mean(1 / ranks, axis=1)
    mrr = f"**{per_fact.mean():.3f}** ± {per_fact.std() / np.sqrt(len(per_fact)):.3f}"
    hits = [float(np.mean(ranks <= place)) for place in (1, 3, 10)]
    print(row := [name, mrr, *hits, *PUBLISHED_MRR[name]], flush=True)
    return row


def accuracy(*names):
    warnings.filterwarnings("ignore", ".*unknown to the model", kf.KernfillWarning)
    header = ["", "MRR", "Hits@1", "Hits@3", "Hits@10", "ComplEx's MRR", "NBFNet's MRR"]
    publish("graphs-accuracy", markdown_table(header, map(accuracy_row, names or PUBLISHED_MRR)))


def measure(name, *also):
    """In a process of its own, which has the peak memory to itself."""
    train = triples(name).query("split == 'train'")
    model, seconds = timed(lambda: fitted(train))
    listing = timed(lambda: model.top(10, per="head"))[1] if also else None
    print(json.dumps([seconds, listing, peak_gigabytes()]))


def times(release):
    rows = []
    for name in PUBLISHED_MRR:
        before = measured_in(Path(release), "graphs", name)[0]
        fit, top, memory = measured_in(HERE.parent, "graphs", name, "top")
        rows.append([name, f"{fit:.0f} s", f"{before:.0f} s", f"{fit / before:.1f}"])
        rows[-1] += [f"{top:.0f} s", f"{memory:.1f} GB"]
        print(rows[-1], flush=True)
    header = ["", "Fit", "The release's fit", "Ratio", '`top(10, per="head")`', "Peak memory"]
    publish("graphs-times", markdown_table(header, rows))


if __name__ == "__main__":
    {part.__name__: part for part in (accuracy, measure, times)}[sys.argv[1]](*sys.argv[2:])
