"""How often the gate is right, over random pull requests whose truth is known.

The jobs run on the host, where the two sides share their ports and files.

Run `python scripts/benchmarks/triage.py 50 1000` for 50 of them, from the seed 1000. With SHARED=1, the
gate is `run --triage` with a shared history.
"""

import os
import sys
import tempfile
from pathlib import Path

from measuring import holds

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.pull_requests import Outcome, try_pull_request
from support.suites import new_suite

PULL_REQUESTS = 300


def campaign(seeds: range) -> list[Outcome]:
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "bench", f"GIT_{role}_EMAIL": "bench@example.com"}
    outcomes = []
    with tempfile.TemporaryDirectory() as folder, new_suite(Path(folder), on_host=True) as project:
        for seed in seeds:
            outcome = try_pull_request(project, seed, is_shared=bool(os.environ.get("SHARED")))
            outcomes.append(outcome)
            truth = "breaking" if outcome.is_breaking else "innocent"
            gate = "green" if not outcome.was_red else "cleared" if outcome.is_cleared else "not cleared"
            print(f"{seed:>5} {truth} {gate:<12} {outcome.edit}", flush=True)
            if outcome.is_cleared == outcome.is_breaking:
                print(f"WRONG\n{outcome.report}", flush=True)
    return outcomes


def main(count: int = PULL_REQUESTS, first: int = 0) -> bool:
    outcomes = campaign(range(first, first + count))
    breaking = [one for one in outcomes if one.is_breaking]
    # One whose run is green needs no triage, and would flatter it.
    innocent = [one for one in outcomes if one.was_red and not one.is_breaking]
    print(f"{len(outcomes)} pull requests: {len(breaking)} breaking, {len(innocent)} innocent with a red run")
    print(f"The base was built for {sum(one.has_built_base for one in innocent)} of the innocent ones")
    refused = sum(not one.is_cleared for one in innocent)
    return all(
        [
            holds("Breaking changes that were cleared", sum(one.is_cleared for one in breaking), 0, "in all"),
            holds("Innocent changes that were not cleared", 100 * refused / max(len(innocent), 1), 5, "%"),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
