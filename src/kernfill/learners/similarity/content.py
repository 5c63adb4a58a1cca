"""Distances between entities from their side information (thesis 6.9).

An entity that lacks a piece of information stands for a random one of those that have it: its
distance to another is their mean distance to that other.
"""

from collections.abc import Iterator

import numpy as np

from kernfill.arrays import Bools, Floats
from kernfill.data.observations import Entities
from kernfill.data.table import Table
from kernfill.kernels import Substring
from kernfill.learners.similarity.distances import (
    between_rows,
    from_products,
    inverse_scale,
    unit_rows,
)

# Each piece gets weights of its own, so wide tables are pooled into a few pieces. A loaded
# model finds its pieces again, so these constants are part of the file format.
_MOST_SEPARATE_FLAGS = 4
_MOST_SEPARATE_COLUMNS = 10
_STRING_KERNEL = Substring(length=3, repeats=False)

_Piece = tuple[str, Floats, Bools]
"""A name, squared distances, and which entities have the information."""


def each_content_distance(
    entities: Entities, fitted: int | None = None
) -> Iterator[tuple[str, Floats]]:
    """A named float32 matrix of squared distances, with mean 1, for each piece of side information.

    Only the first `fitted` entities (by default, all) set scales and decide the pieces, so entities
    that are appended to those change no earlier entry. A piece that tells none apart is left out.
    """
    fitted = len(entities) if fitted is None else fitted
    taken: set[str] = set()
    for name, distances, known in _pieces(entities, fitted):
        reference = known & (np.arange(len(entities)) < fitted)
        if not reference.any():
            continue
        weights = (reference / reference.sum()).astype(np.float32)
        typical = distances @ weights
        mean = float(typical @ weights)
        if scale := inverse_scale(mean):
            typical[~known] = mean
            distances[~known] = typical
            distances[:, ~known] = typical[:, None]
            np.fill_diagonal(distances, 0)
            distances *= scale
            while name in taken:
                name += "'"
            taken.add(name)
            yield name, distances


def described(entities: Entities) -> Bools:
    """Which entities have any side information."""
    known = np.zeros(len(entities), dtype=bool)
    if entities.features is not None:
        known |= ~np.isnan(entities.features.codes).all(axis=1)
    for strings in entities.strings.values():
        known |= np.array([bool(string) for string in strings], dtype=bool)
    for similarity in entities.similarities.values():
        known |= ~np.isnan(similarity.diagonal())
    return known


def most_pieces(entities: Entities) -> int:
    """An upper bound on the number of matrices, without computing any."""
    groups = 0 if entities.features is None else len(_groups(entities.features, len(entities)))
    return groups + 2 * (len(entities.strings) + len(entities.similarities))


def _pieces(entities: Entities, fitted: int) -> Iterator[_Piece]:
    if (table := entities.features) is not None:
        for columns in _groups(table, fitted):
            yield _feature_piece(table, columns, fitted)
    for name, strings in entities.strings.items():
        # A marker at each end gives substrings to the shortest strings too.
        products = _STRING_KERNEL([f"\0{string}\0" if string else "" for string in strings])
        known = products.diagonal() > 0
        lengths = np.sqrt(np.where(known, products.diagonal(), 1))
        yield from _similarity_pieces(name, products / lengths / lengths[:, None], known, fitted)
    for name, similarity in entities.similarities.items():
        known = ~np.isnan(similarity.diagonal())
        yield from _similarity_pieces(name, np.nan_to_num(similarity), known, fitted)


def _similarity_pieces(name: str, matrix: Floats, known: Bools, fitted: int) -> Iterator[_Piece]:
    """The similarity's own distance, and that between its rows, which brings out families."""
    yield name, from_products(matrix.astype(np.float32)), known
    if known[:fitted].any():
        rows = matrix[:, :fitted].astype(np.float32)
        rows -= rows[:fitted][known[:fitted]].mean(axis=0)
        yield f"{name} (shared neighbours)", between_rows(unit_rows(rows)), known


def _groups(table: Table, fitted: int) -> list[list[int]]:
    flags: list[int] = []
    numbers: list[int] = []
    labels: list[int] = []
    for column, space in enumerate(table.spaces):
        codes = table.codes[:fitted, column]
        distinct = len(np.unique(codes[~np.isnan(codes)]))
        if distinct > 1:
            kind = flags if distinct == 2 else numbers if space.ordered else labels
            kind.append(column)
    groups = []
    for kind in (numbers, labels, flags):
        most = _MOST_SEPARATE_FLAGS if kind is flags else _MOST_SEPARATE_COLUMNS
        groups += [kind] if len(kind) > most else [[column] for column in kind]
    return groups


def _feature_piece(table: Table, columns: list[int], fitted: int) -> _Piece:
    points = np.hstack([_embedded(table, column, fitted) for column in columns])
    name = table.names[columns[0]]
    if len(columns) > 1:
        name += f" and {len(columns) - 1} like columns"
    return name, between_rows(points), ~np.asarray(np.isnan(table.codes[:, columns]).all(axis=1))


def _embedded(table: Table, column: int, fitted: int) -> Floats:
    """Numbers by rank, which tames skew and outliers, and labels one-hot; gaps at the mean."""
    codes, space = table.codes[:, column], table.spaces[column]
    known = ~np.isnan(codes)
    if space.ordered:
        seen = np.sort(codes[:fitted][known[:fitted]])
        ranks = np.searchsorted(seen, codes) + np.searchsorted(seen, codes, side="right")
        points = (ranks / len(seen))[:, None].astype(np.float32)
    else:
        points = space.embed(np.where(known, codes, 0)).astype(np.float32)
    points -= points[:fitted][known[:fitted]].mean(axis=0)
    points[~known] = 0
    return points
