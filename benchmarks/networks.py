"""Link prediction: `python -m benchmarks.networks [facts] [cells] [implicit] [large]`.

kernfill gets frames in which the test values are blank or absent, and is scored here.
"""

import sys
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import kernfill as kf
from benchmarks import network_peers as peers
from benchmarks.common import DATA, cached, markdown_table, peak_gigabytes, publish

FOLDS = 10
TRIPLE = ["head", "tail", "relation"]
CONVE_MRR = {"kinships": 0.83, "umls": 0.94, "nations": 0.82}
YAMANISHI = {"nr": "nuclear receptors", "gpcr": "GPCRs", "ic": "ion channels", "e": "enzymes"}


def filtered_ranks(scores, true, tested):
    """Each tested (head, tail, relation) among the false tails, and the false heads."""
    ranks = []
    for head, tail, relation in tested:
        for line in (np.s_[head, :, relation], np.s_[:, tail, relation]):
            lead = scores[line][~true[line]] - scores[head, tail, relation]
            ranks.append(1 + np.sum(lead > 0) + np.sum(lead == 0) / 2)
    return np.array(ranks)


def fact_row(name):
    train, valid, test = (
        pd.read_csv(DATA / name / f"{split}.csv")[TRIPLE] for split in ("train", "valid", "test")
    )
    model = kf.fit(kf.Relation(train, keys=TRIPLE, same=TRIPLE[:2], absent="zero"))

    every = pd.concat([train, valid, test])
    entities = pd.Index(np.union1d(every["head"], every["tail"]))
    axes = [entities, entities, pd.Index(np.unique(every["relation"]))]
    asked = pd.MultiIndex.from_product(axes, names=TRIPLE).to_frame(index=False)
    shape = tuple(map(len, axes))
    scores = model.predict(asked)["probability"].to_numpy().reshape(shape)

    def index(frame):
        return tuple(axis.get_indexer(frame[key]) for axis, key in zip(axes, TRIPLE, strict=True))

    listed, true = np.zeros(shape, dtype=bool), np.zeros(shape, dtype=bool)
    listed[index(train)], true[index(every)] = True, True
    counts = (listed.sum(axis=0, keepdims=True) + 0.5) * (listed.sum(axis=1, keepdims=True) + 0.5)
    counts[np.diag_indices(len(entities))] = 0
    tested = np.transpose(index(test))
    ranks, popular = (filtered_ranks(grid, true, tested) for grid in (scores, counts))
    per_fact = np.mean(1 / ranks.reshape(-1, 2), axis=1)
    likely = ~listed & (scores > 0.5)
    return [
        name.upper() if name == "umls" else name.title(),
        f"**{per_fact.mean():.3f}** ± {per_fact.std() / np.sqrt(len(per_fact)):.3f}",
        *(float(np.mean(ranks <= place)) for place in (1, 3, 10)),
        float(np.mean(1 / popular)),
        f"{CONVE_MRR[name]:.2f}",
        f"{likely.sum():,}: {scores[likely].mean():.2f} / {true[likely].mean():.2f}",
    ]


def facts():
    header = ["", "MRR", "Hits@1", "Hits@3", "Hits@10", "Popularity's MRR", "ConvE's MRR"]
    header.append("Cells above 0.5: mean probability / share true")
    publish("networks-facts", markdown_table(header, map(fact_row, CONVE_MRR)))


@dataclass(frozen=True)
class Grid:
    """A fully known yes/no relation, layers by rows by columns; NaN where a cell cannot exist."""

    name: str
    title: str
    axes: dict[str, pd.Index]
    values: np.ndarray
    sides: peers.Sides
    options: dict

    @property
    def distinct(self):
        exists = ~np.isnan(self.values)
        return np.triu(exists) if self.sides.symmetric else exists

    def kernfill(self, values, asked):
        places = np.nonzero(self.distinct)[-len(self.axes) :]
        frame = pd.DataFrame(
            {key: ids[at] for (key, ids), at in zip(self.axes.items(), places, strict=True)}
        )
        frame["linked"] = values[self.distinct]
        keys = list(self.axes)
        model = kf.fit(kf.Relation(frame, keys=keys, value="linked", **self.options))
        cells = model.predict(frame.loc[asked[self.distinct], keys])
        return np.where(cells["value"] == 1, cells["probability"], 1 - cells["probability"])

    def precisions(self, method):
        fold, found = self.sides.folds(self.values.shape, FOLDS, seed=0), []
        for one in range(FOLDS):
            asked = self.distinct & (fold == one)
            scores = method(np.where(fold == one, np.nan, self.values), asked)
            found.append(average_precision_score(self.values[asked], scores))
        return found

    def peer(self, peer, grid):
        def run():
            fold = self.sides.folds(self.values.shape, FOLDS, seed=0)
            options = peers.tuned(peer, grid, np.where(fold == 0, np.nan, self.values), self.sides)
            return self.precisions(lambda values, asked: peer(values, self.sides, asked, **options))

        return np.array(cached(f"networks-{self.name}-{peer.__name__}", run))


def yamanishi(short):
    folder = DATA / f"yamanishi-{short}"
    table = pd.read_csv(folder / "interactions.csv", index_col=0)
    axes = {"drug": table.index, "target": table.columns}
    given = {
        key: pd.read_csv(path, index_col=0).loc[ids, ids]
        for key, ids in axes.items()
        for path in folder.glob(f"{key}_similarity.csv*")
    }
    given = {key: (matrix + matrix.T) / 2 for key, matrix in given.items()}
    sides = peers.Sides(tuple(given[key].to_numpy() if key in given else None for key in axes))
    values, title = table.to_numpy(dtype=float)[None], f"Yamanishi, {YAMANISHI[short]}"
    return Grid(folder.name, title, axes, values, sides, {"similarity": given})


def multiplex(name, title, symmetric):
    edges, nodes = (pd.read_csv(DATA / name / f"{part}.csv") for part in ("edges", "nodes"))
    people = pd.Index(nodes["node"])
    axes = {"layer": pd.Index(np.unique(edges["layer"])), "source": people, "target": people}
    linked = np.zeros(tuple(map(len, axes.values())), dtype=bool)
    linked[tuple(ids.get_indexer(edges[key]) for key, ids in axes.items())] = True

    described = nodes.drop(columns="node")
    numbers, labels = described.select_dtypes("number"), described.select_dtypes(exclude="number")
    points = pd.concat([numbers / numbers.std() / 2, pd.get_dummies(labels)], axis=1).to_numpy(
        float
    )
    distances = np.square(points[:, None] - points).sum(axis=2)
    codes = np.column_stack([*numbers.to_numpy().T, *(pd.factorize(labels[c])[0] for c in labels)])
    sides = peers.Sides((np.exp(-distances / distances.mean()),) * 2, codes, True, symmetric)
    values = np.where(np.eye(len(people), dtype=bool), np.nan, sides.mirrored(linked))
    options = {"same": ["source", "target"], "symmetric": symmetric, "features": {"source": nodes}}
    return Grid(name, title, axes, values, sides, options)


def cell_row(grid):
    rivals = (
        grid.peer(peers.low_rank, peers.LOW_RANK_GRID),
        grid.peer(peers.lightgbm, peers.LIGHTGBM_GRID),
    )
    ours = np.array(grid.precisions(grid.kernfill))
    lead = ours - max(rivals, key=np.mean)
    error = lead.std(ddof=1) / np.sqrt(FOLDS)
    row = [grid.title, *(float(one.mean()) for one in (ours, *rivals))]
    row.append(f"{lead.mean():+.3f} ± {error:.3f}")
    print(row, flush=True)
    return row


def cells():
    warnings.filterwarnings("ignore", ".*negative eigenvalues", kf.KernfillWarning)
    grids = [*map(yamanishi, YAMANISHI)]
    grids += [multiplex("aucs", "AUCS", symmetric=True), multiplex("lazega", "Lazega", False)]
    header = ["", "kernfill", "Low-rank", "LightGBM", "Lead over the better peer"]
    publish("networks-cells", markdown_table(header, map(cell_row, grids)))


def implicit():
    ratings = pd.read_csv(DATA / "movielens-100k" / "ratings.csv.gz")
    likes = ratings.loc[ratings["rating"] >= 4, ["user", "item"]]
    hidden = np.random.default_rng(0).random(len(likes)) < 0.2
    top = kf.fit(kf.Relation(likes[~hidden], keys=["user", "item"], absent="zero")).top(10, "user")

    shown = pd.crosstab(likes["user"][~hidden], likes["item"][~hidden])
    tested = pd.crosstab(likes["user"][hidden], likes["item"][hidden]).reindex_like(shown)
    liked, tested = shown.to_numpy(np.float32), tested.fillna(0).to_numpy()

    def precision(scores):
        best = np.argsort(np.where(liked > 0, np.inf, -scores), axis=1)[:, :10]
        return float(np.take_along_axis(tested, best, axis=1).mean())

    ours = len(top.merge(likes[hidden], on=["user", "item"])) / len(top)
    rival = max(
        precision(liked @ peers.ease_weights(liked, ridge)) for ridge in (50, 100, 200, 400, 800)
    )
    row = ["Precision at 10", ours, rival, precision(liked.sum(axis=0))]
    publish("networks-implicit", markdown_table(["", "kernfill", "EASE", "Popularity"], [row]))


def generated_facts(nodes, layers, count, groups):
    """Each layer sends each group of nodes to one group; the first three are often returned."""
    rng = np.random.default_rng(0)
    activity = rng.pareto(2.5, nodes) + 1
    head = rng.choice(nodes, count, p=activity / activity.sum())
    layer, aim = rng.integers(layers, size=count), rng.integers(groups, size=(layers, groups))
    aim[: layers // 2] = np.arange(groups)
    member = (rng.random(count) ** 2 * (nodes // groups)).astype(int)
    triples = np.column_stack([head, aim[layer, head % groups] + groups * member, layer])
    returned = triples[(layer < 3) & (rng.random(count) < 0.6)][:, [1, 0, 2]]
    triples = np.unique(np.vstack([triples, returned]), axis=0)
    return pd.DataFrame(triples[triples[:, 0] != triples[:, 1]], columns=TRIPLE)


def large(nodes=20_000, layers=20):
    """Run it alone: the peak memory is the whole process's."""
    triples = generated_facts(nodes, layers, 15 * nodes, nodes // 200)
    model = kf.fit(kf.Relation(triples, keys=TRIPLE, same=TRIPLE[:2], absent="zero"))
    graded = model.scores.set_index("measure").loc["mrr"]
    header = ["Nodes", "Layers", "Facts", "Held-out MRR", "Popularity's", "Peak memory"]
    row = [f"{nodes:,}", layers, f"{len(triples):,}", graded["model"], graded["baseline"]]
    publish("networks-large", markdown_table(header, [[*row, f"{peak_gigabytes():.1f} GB"]]))


def main(names=()):
    parts = {part.__name__: part for part in (facts, cells, implicit, large)}
    for name in names or ("facts", "cells", "implicit"):
        parts[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
