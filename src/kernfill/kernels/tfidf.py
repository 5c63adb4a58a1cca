"""A string kernel for free text, in time linear in its length (thesis Example 24).

It is the mean of two cosines between TF-IDF vectors: of words and pairs of words, and of the
character n-grams within words. The latter are a function of the word, so the features stay factored
as (texts by words) times (words by n-grams), which has far fewer entries than its product.
"""

import re
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from kernfill.arrays import Bools, Floats, Ints
from kernfill.numerics.parallel import batches

# Saved models rebuild their features from their texts, so these must not change.
_WORD = re.compile(r"\w+|[^\w\s]")
_LENGTHS = range(2, 6)
MOST_CHARACTERS = 2000

_ROWS_AT_ONCE = 5000

Splitter = Callable[[str], list[str]]


def _words_and_pairs(text: str) -> list[str]:
    words = _WORD.findall(text)
    return words + [f"{first} {second}" for first, second in pairwise(["", *words, ""])]


def _ngrams(word: str) -> list[str]:
    word = f" {word} "
    return [word[at : at + size] for size in _LENGTHS for at in range(len(word) - size + 1)]


@dataclass(frozen=True, eq=False)
class Features:
    """The matrix `tokens @ terms`, texts by terms, whose inner products are the kernel."""

    tokens: sparse.csr_array
    terms: sparse.csr_array

    def __getitem__(self, rows: Bools | Ints) -> "Features":
        return Features(self.tokens[rows], self.terms)

    def times(self, weights: Floats) -> Floats:
        """From terms by outputs to texts by outputs."""
        return np.asarray(self.tokens @ (self.terms @ weights))

    def transposed_times(self, coefficients: Floats) -> Floats:
        return np.asarray(self.terms.T @ (self.tokens.T @ coefficients))


class TfIdf:
    """The vocabulary and the weights of a corpus, whose own features are `fitted`."""

    def __init__(self, corpus: Sequence[str]) -> None:
        self._vocabularies: tuple[dict[str, int], ...] = {}, {}
        self._weights: list[Floats] = []
        self.fitted = self(corpus)

    def __call__(self, texts: Sequence[str]) -> Features:
        """A text's features depend on no other text. Terms new to the corpus count in its norm."""
        texts = [text[:MOST_CHARACTERS].casefold() for text in texts]
        splitters: list[tuple[Splitter, Splitter]] = [
            (_words_and_pairs, lambda token: [token]),
            (str.split, _ngrams),
        ]
        lefts, rights, fitting = [], [], not self._weights
        for at, (tokenised, expanded) in enumerate(splitters):
            tokens, names = _counts(texts, tokenised)
            tokens.data = 1 + np.log(tokens.data)
            terms, names = _counts(names, expanded)
            blocks, vocabulary = batches(len(texts), _ROWS_AT_ONCE), self._vocabularies[at]
            if fitting:
                vocabulary.update(zip(names, range(len(names)), strict=True))
                each = (np.bincount((tokens[b] @ terms).indices, None, len(names)) for b in blocks)
                frequencies = np.append(sum(each, np.zeros(len(names))), 1)
                self._weights.append(1 + np.log((1 + len(texts)) / (1 + frequencies)))
            places = np.array([vocabulary.get(name, len(vocabulary)) for name in names], np.int32)
            terms.data *= self._weights[at][places[terms.indices]]
            squares = np.zeros(len(texts))
            for block in blocks:
                squares[block] = (tokens[block] @ terms).power(2).sum(axis=1, dtype=np.float64)
            tokens.data /= np.repeat(np.sqrt(2 * squares), np.diff(tokens.indptr))
            shape = terms.shape[0], len(vocabulary) + 1
            terms = sparse.csr_array((terms.data, places[terms.indices], terms.indptr), shape)
            lefts.append(tokens)
            rights.append(terms[:, :-1])
        return Features(sparse.hstack(lefts, format="csr"), sparse.block_diag(rights, format="csr"))


def _counts(texts: Sequence[str], split: Splitter) -> tuple[sparse.csr_array, list[str]]:
    """Texts by their distinct pieces, which are sorted so that sums run alike in any batch."""
    numbers: dict[str, int] = {}
    pieces, bounds = array("i"), [0]
    for text in texts:
        pieces.extend([numbers.setdefault(piece, len(numbers)) for piece in split(text) if text])
        bounds.append(len(pieces))
    names = sorted(numbers)
    ranks = np.argsort([numbers[name] for name in names]).astype(np.int32)
    entries = np.ones(len(pieces), np.float32), ranks[np.array(pieces, np.int32)], bounds
    counts = sparse.csr_array(entries, shape=(len(texts), len(names)))
    counts.sum_duplicates()
    return counts, names
