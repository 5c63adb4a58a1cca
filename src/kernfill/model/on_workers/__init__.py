"""A long relation that a cluster's workers read, keep and fill. This process never holds it.

- `unread`: whether the workers get it.
- `survey`: each part's ids, and a digest of its rows, which is described as any sheet is.
- `numbering`: each part's cells, shuffled into shards.
- `imputer`: the one pipeline, on a dataset whose cells are those shards.
- `filling`: each part read again, and filled where it lies.
"""

from kernfill.model.on_workers.filling import Filler
from kernfill.model.on_workers.imputer import ShardedImputer
from kernfill.model.on_workers.unread import Unread

__all__ = ["Filler", "ShardedImputer", "Unread"]
