"""Whether `tfci affected` misses a target in random pull requests, and how many tests it leaves out.

Run `python scripts/benchmarks/selection.py COUNT SEED` for another number of pull requests, or other ones.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from measuring import holds

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from support.random_edits import pull_requests

PULL_REQUESTS = 300
# So many consecutive seeds have both versions of Bazel, each with and without repository rules.
WORKSPACES = 4


def main(count: int = PULL_REQUESTS, first_seed: int = 1) -> bool:
    # An uncommitted pull request has HEAD as its base, and in CI that would select everything.
    kept = {
        name: value for name, value in os.environ.items() if name.startswith(("PATH", "PYTHON", "DOCKER"))
    }
    os.environ.clear()
    os.environ |= kept | {"HOME": str(Path.home()), "GIT_CONFIG_GLOBAL": os.devnull}
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "bench", f"GIT_{role}_EMAIL": "bench@example.com"}

    rounds, started = [], time.perf_counter()
    for index in range(min(count, WORKSPACES)):
        seed, share = first_seed + index, len(range(index, count, WORKSPACES))
        with tempfile.TemporaryDirectory() as folder:
            for number, one in enumerate(pull_requests(Path(folder), seed, share), 1):
                rounds.append(one)
                if one.missed:
                    print(f"seed {seed}, pull request {number}, {one.edits}: missed {sorted(one.missed)}")
        print(f"seed {seed}: {share} pull requests, {time.perf_counter() - started:.0f}s so far", flush=True)

    tests, selected = sum(one.tests for one in rounds), sum(one.selected for one in rounds)
    print(
        f"{len(rounds)} pull requests, of which {sum(bool(one.everything) for one in rounds)} ran everything"
    )
    print(f"the whole job ran again, or could not build, {sum(one.rerun for one in rounds):,} targets")
    print(f"selected {selected:,} of {tests:,} tests, and left out {1 - selected / tests:.0%}")
    return holds("missed", sum(len(one.missed) for one in rounds), 0, "targets")


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
