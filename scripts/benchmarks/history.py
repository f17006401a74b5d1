"""What keeping a run adds to it, and how `history TARGET` grows with the history."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from measuring import TFCI, command, holds, medians, workspace
from overhead import EXAMPLE, RUN

from tfci.record import Invocation, RunRecord, TestRuns
from tfci.runs.store import HistoryStore

FEW, MANY, TESTS = 10, 1000, 10_000
RUNS = 120  # The difference is small beside the noise.
MAIN = "from tfci.cli import main; main()"
# tfci cannot be told to keep nothing, so the baseline takes the recording out, with its imports and its
# look at the working tree.
WITHOUT_RECORDING = """
import sys, types
from tfci.events import Listener
from tfci.record import Tree
from tfci.workspace.checkout import Checkout

class Nothing:
    opening = closing = Listener()
    def __init__(self, *_): self.recorder, self.warn = self, print
    def timelines(self, _): return {}

sys.modules["tfci.report.recording"] = types.SimpleNamespace(Recorder=Nothing, Recording=Nothing)
Checkout.tree = lambda self, _: Tree(self.commit)
"""


def fill(folder: Path, runs: int, tests: int) -> None:
    history = HistoryStore(folder, print)
    passed = TestRuns("passed", 1, seconds=1.5)
    outcomes = {f"//some/package_{n // 20}:test_{n}": passed for n in range(tests)}
    for number in range(runs):
        name = f"{number:08x}"
        record = RunRecord(name, "run", "", "", "2026-01-05T00:00:00Z", number, Invocation("test"))
        record.verdict, record.tests = "passed", outcomes
        history.add(record, name)


def recording() -> bool:
    with workspace() as root:
        leavings = shutil.ignore_patterns("bazel-*", "build_*put")
        shutil.copytree(EXAMPLE, root, dirs_exist_ok=True, ignore=leavings)
        author = ("-c", "user.name=bench", "-c", "user.email=bench@example.com")
        for words in (["init"], ["add", "-A"], [*author, "commit", "-m", "start"]):
            command("git", *words)()
        # The history is full, so some runs also prune it.
        fill(root.parent / "full", MANY, tests=3)
        work = {}
        for name, code in (("with", MAIN), ("without", WITHOUT_RECORDING + MAIN)):
            # In one output folder, each recorded run would first import the baseline's unrecorded one.
            sets = (f"--set=history.dir={root.parent / 'full'}", f"--set=output.dir=build_output_{name}")
            work[name] = command(sys.executable, "-c", code, *RUN[1:3], *sets, *RUN[3:])
        medians(work, RUNS // 6)  # Bazel's server gets quicker for a while.
        times = medians(work, RUNS)
    print(f"cached run {1000 * times['with']:.0f} ms, without recording {1000 * times['without']:.0f} ms")
    return holds("recording, added to a cached run", 100 * (times["with"] / times["without"] - 1), 5, "%")


def one_test() -> bool:
    with workspace() as root:
        asks = {}
        for runs in (FEW, MANY):
            fill(root / str(runs), runs, TESTS)
            asks[runs] = [TFCI, "history", "//some/package_250:test_5000", f"--set=history.dir={runs}"]
            assert len(json.loads(subprocess.check_output([*asks[runs], "--format=json"]))["runs"]) == runs
        times = medians({"few": command(*asks[FEW]), "many": command(*asks[MANY])}, RUNS // 6)
        megabytes = (root / f"{MANY}/tfci-index.sqlite").stat().st_size / 1e6
    print(
        f"{FEW} runs {1000 * times['few']:.0f} ms, {MANY:,} {1000 * times['many']:.0f} ms, {megabytes:.0f} MB"
    )
    return holds(
        f"history TARGET, {MANY:,} runs of {TESTS:,} tests to {FEW}", times["many"] / times["few"], 2
    )


if __name__ == "__main__":
    sys.exit(not all([recording(), one_test()]))
