"""The gate with a shared history: how it deals with flakes, and what a new runner pays to read one."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import TFCI, holds, medians

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.flaky_suites import RATES, FlakySuite, Tally
from support.project import Project
from support.shared_histories import PASSED, git, new_record, new_remote, push, runs

PROJECTS, MERGES, CHANGES_PER_MERGE = 10, 200, 2
TESTS, RUNS = 10_000, 1000


def flakes(folder: Path) -> bool:
    """Simulate projects that start with no history."""
    now, before, breaking, on_main = Tally(), Tally(), Tally(), 0
    for seed in range(PROJECTS):
        with Project.new(folder, f"project-{seed}") as project:
            suite = FlakySuite(project, seed, MERGES)
            for number in range(MERGES):
                suite.merge()
                suite.gate(before, has_history=False)
                suite.gate(breaking, RATES | {f"//:flaky_{number % 10}": 1})
                for _ in range(CHANGES_PER_MERGE):
                    suite.gate(now)
            on_main += suite.reruns_on_main
    for name, tally in (("with the history", now), ("without", before)):
        each = f"{tally.reruns / tally.changes:.1f} reruns each"
        shares = f"{tally.red / tally.changes:.2%} red, {tally.built_base / tally.changes:.1%} build the base"
        print(f"{name}: {tally.changes:,} innocent changes, {shares}, {each}")
    print(f"main: {on_main / PROJECTS / MERGES:.1f} reruns each; {breaking.changes:,} breaks")
    reruns = (now.reruns + on_main) / now.changes / (before.reruns / before.changes)
    return all(
        [
            holds(
                "Flakes that now always fail, and were cleared", breaking.changes - breaking.red, 0, "in all"
            ),
            holds("Innocent changes that end red", 100 * now.red / now.changes, 1, "%"),
            holds("Reruns, with main's, to those without a history", reruns, 0.2),
        ]
    )


def large_history(folder: Path) -> bool:
    choose, remote = random.Random(0), new_remote(folder / "remote.git")
    labels = [f"//some/package_{choose.getrandbits(20):x}:test_{number}" for number in range(TESTS)]
    rates = {label: choose.uniform(0.01, 0.3) for label in labels[::100]}

    def run(number: int) -> list:
        tests = {label: PASSED._replace(seconds=round(choose.expovariate(0.1), 3)) for label in labels}
        failed = {label: runs(1, 1) for label, rate in rates.items() if choose.random() < rate}
        commit = f"{number:040x}"
        repeats = new_record(2 * number + 1, dict.fromkeys(failed, PASSED), commit=commit, kind="trial")
        return [new_record(2 * number, tests | failed, commit=commit), repeats]

    push(remote, (record for number in range(RUNS - 1) for record in run(number)))
    last = medians({"push": lambda: push(remote, run(RUNS - 1))}, 1)["push"]
    (folder / "runner").mkdir()
    git(folder / "runner", "init", "-q")
    env = os.environ | {"TFCI_HISTORY_REMOTE": f"file://{remote}", "XDG_STATE_HOME": str(folder / "state")}

    def ask(*args: str, **variables: str) -> dict:
        argv = [TFCI, "history", "--format=json", *args]
        return json.loads(subprocess.check_output(argv, cwd=folder / "runner", env=env | variables))

    assert len(ask(GIT_TRACE_PACKFILE=str(folder / "pack"))["runs"]) == RUNS
    assert {test["label"] for test in ask("--flaky")["tests"]} == rates.keys()
    times = medians({"test": lambda: ask(labels[0]), "flaky": lambda: ask("--flaky")}, 5)
    print(f"{RUNS:,} runs of {TESTS:,} tests: a push {last:.1f} s, --flaky {times['flaky']:.1f} s")
    return all(
        [
            holds("A new runner reads a test's runs in", times["test"], 5, "s"),
            holds("It downloads", (folder / "pack").stat().st_size / 1e6, 10, "MB"),
        ]
    )


if __name__ == "__main__":
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "bench", f"GIT_{role}_EMAIL": "bench@example.com"}
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not all([flakes(Path(scratch)), large_history(Path(scratch))]))
