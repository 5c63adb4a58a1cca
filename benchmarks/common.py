"""What every benchmark needs: where the data is, a cache for peers, and a place for results."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("KERNFILL_DATA", HERE.parent.parent / "shared" / "data"))


def cached(name: str, compute: Callable[[], object]):
    """A peer's error, computed once. Never cache a time: ratios come from one run."""
    path = HERE / ".cache" / f"{name}.json"
    if not path.exists():
        result = json.dumps(compute())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(result)
    return json.loads(path.read_text())


def timed(work: Callable[[], object]):
    """The result of `work`, and the seconds it took."""
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def measured_in(checkout: Path, module: str, *arguments: str):
    """The JSON that a benchmark prints when it runs on the source of this checkout."""
    paths = {"PYTHONPATH": os.pathsep.join([str(checkout / "src"), str(HERE.parent)])}
    command = [sys.executable, "-m", f"benchmarks.{module}", "measure", *arguments]
    done = subprocess.run(command, env=os.environ | paths, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def text(cell: object) -> str:
        if isinstance(cell, float):
            return "" if cell != cell else f"{cell:.3f}"
        return "" if cell is None else str(cell)

    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(text, line)) + " |" for line in lines)


def publish(name: str, text: str) -> None:
    """Print a result, and put it between its `<!-- name -->` markers in `docs/benchmarks/`."""
    print(f"\n{name}\n{text}", flush=True)
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    for page in (HERE.parent / "docs" / "benchmarks").glob("*.md"):
        before, found, rest = page.read_text().partition(opening)
        if found:
            page.write_text(f"{before}{opening}\n{text}\n{closing}{rest.partition(closing)[2]}")
