"""Whole searches inside a bump, with real git and a submodule. They count probes, so load does not matter."""

import json
import math
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from measuring import TFCI, holds, workspace

COMMITS, STEADY_SEARCHES, FLAKY_SEARCHES = 1024, 5, 50
STEADY = 'exit "$(cat dep/code)"'
# It fails in 30% of the runs of a commit that has the fault.
FLAKY = 'test "$(cat dep/code)" = 0 || test "$(od -An -N1 -tu1 /dev/urandom)" -ge 77'
IDENTITY = {f"GIT_{role}_{key}": "bench" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}


def git(*args: str | Path, stdin: str = "") -> str:
    argv = ["git", "-c", "protocol.file.allow=always", *args]
    return subprocess.run(argv, input=stdin, capture_output=True, text=True, check=True).stdout


def make_dependency(folder: Path, culprit: int) -> list[str]:
    git("init", "-q", "-b", "main", folder)
    head = "commit refs/heads/main\ncommitter bench <bench> 0 +0000\ndata 0\nM 644 inline code\n"
    stream = "".join(f"{head}data 1\n{int(at >= culprit)}\n" for at in range(COMMITS + 1))
    git("-C", folder, "fast-import", "--quiet", stdin=stream)
    return git("-C", folder, "rev-list", "--reverse", "main").split()


def bisect(*args: str) -> dict:
    return json.loads(subprocess.run([TFCI, "bisect", "--format=json", *args], capture_output=True).stdout)


class Outcome(NamedTuple):
    is_right: bool
    names_innocent: bool
    probes: int  # Inside the bump.


def search(seed: int, command: str) -> Outcome:
    culprit = random.Random(seed).randint(1, COMMITS)
    with workspace() as root:
        commits = make_dependency(root.with_name("dep"), culprit)
        git("init", "-q")
        git("submodule", "add", "-q", root.with_name("dep"), "dep")
        for pin in (commits[0], commits[-1]):
            git("-C", "dep", "checkout", "-q", pin)
            git("commit", "-qam", "Pin")
        outer = bisect("--good", "HEAD~", "--command", command)
        whole = bisect("--resume", "--into", "dep")
    named = [one.get("inner", {}).get("commit") for one in whole["culprits"]]
    is_right = named == [commits[culprit]]
    return Outcome(is_right, any(named) and not is_right, whole["probes"] - outer["probes"])


def main() -> bool:
    os.environ |= IDENTITY
    steady = [search(seed, STEADY) for seed in range(STEADY_SEARCHES)]
    most = max(one.probes for one in steady)
    results = [
        holds("A steady test, not found", sum(not one.is_right for one in steady), 0, "searches"),
        holds("The most probes inside the bump", most, math.log2(COMMITS) + 4, "probes"),
    ]
    flaky = [search(seed, FLAKY) for seed in range(FLAKY_SEARCHES)]
    missed, innocent = sum(not one.is_right for one in flaky), sum(one.names_innocent for one in flaky)
    print(f"Of {FLAKY_SEARCHES} flaky searches, {innocent} name an innocent commit.")
    results.append(
        holds("A test that fails 30% of the time, not found", 100 * missed / FLAKY_SEARCHES, 2, "%")
    )
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
