"""The time and memory of `tfci affected` on generated workspaces, beside Bazel's own analysis.

Run `python scripts/benchmarks/affected.py 5000` for one size.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from measuring import (
    MAX_GROWTH,
    SCALE,
    STOCK_JVM,
    TFCI,
    command,
    container,
    holds,
    medians,
    peak_megabytes,
    workspace,
)
from workspaces import generate

from tfci.events import Listener
from tfci.features.affected.selection import share_analysis
from tfci.profiles.compose import compose
from tfci.profiles.config import ProfileSelection
from tfci.request import NamedJob, Request, RunOptions
from tfci.workspace.checkout import Checkout

TARGETS = 5_000
MOST = 3
PROJECT = """\
[docker]
enable = true
image = "tfci-example:latest"
args = ["--network=none"]

[jobs.test]
steps = [{ bazel = ["test", "//..."] }]
"""
SELECT = (TFCI, "affected", "test", "--base=HEAD", "--format=json")


class Figures(NamedTuple):
    """The seconds after each kind of edit, and the peak memory."""

    source: float
    bzl: float
    megabytes: float
    holds: bool


def seconds(work: Callable[[], object]) -> float:
    return medians({"": work}, 1)[""]


def select() -> str:
    done = subprocess.run(SELECT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    assert answer["tests"], answer["reason"]
    return done.stderr


def measure_cached_base() -> tuple[float, float]:
    """Return the seconds to select for the edit on a new runner, and those in which main prepared that."""
    edited = Path("rules.bzl").read_text()
    command("git", "checkout", "--", ".")()
    os.environ["TFCI_CACHE_DIR"] = str(Path.cwd().with_name("kept"))
    # This is what main's job does after its tests, which would take long and are not timed.
    config = compose(Checkout(Path.cwd()), ProfileSelection((), (), dict(os.environ)))
    sharing = seconds(lambda: share_analysis(config, Request(NamedJob("test")), Listener(), RunOptions()))
    command(TFCI, "clean", "--history")()
    Path("rules.bzl").write_text(edited)
    command(TFCI, "exec", "--", "true")()  # The cold analysis had its container too.
    started = time.perf_counter()
    messages = select()
    cached = time.perf_counter() - started
    assert "is in cache.dir" in messages, messages
    del os.environ["TFCI_CACHE_DIR"]
    return cached, sharing


def measure(targets: int) -> Figures:
    with workspace() as root:
        generate(root, targets)
        (root / "tfci.toml").write_text(PROJECT)
        author = ("-c", "user.name=bench", "-c", "user.email=bench@example.com")
        for words in (("init", "-q"), ("add", "-A"), (*author, "commit", "-qm", "base")):
            command("git", *words)()
        command(TFCI, "exec", "--", "true")()
        analyse = command("docker", "exec", container(), "bazel", *STOCK_JVM, "build", "--nobuild", "//...")
        cold = seconds(analyse)

        def edit_and_select() -> None:
            Path("p0/l0.txt").write_text(f"{time.time_ns()}\n")
            select()

        first = seconds(edit_and_select)
        start_up = command(TFCI, "exec", "--", "true")
        warm = medians({"bazel": analyse, "start-up": start_up, "tfci": edit_and_select}, 7)

        Path("p0/l0.txt").write_text("1\n")
        Path("rules.bzl").write_text(Path("rules.bzl").read_text().replace('"first"', '"changed"'))
        started = time.perf_counter()
        megabytes = peak_megabytes(SELECT)
        bzl = time.perf_counter() - started
        select()
        cached, sharing = measure_cached_base()

    print(f"\n{targets:,} targets: cold analysis {cold:.1f}s, warm {warm['bazel']:.2f}s")
    print(f"tfci's start-up {warm['start-up']:.2f}s")
    print(f"after a source edit {warm['tfci']:.2f}s, or {first:.1f}s the first time for a base")
    print(f"after a .bzl edit {bzl:.1f}s and {megabytes:.0f} MB")
    print(f"with a new base, that is {bzl / cold:.2f} cold analyses")
    print(f"with main's analysis in cache.dir {cached:.1f}s, for which main took {sharing:.1f}s")
    verdicts = [
        holds(
            "source edit, less start-up, to a warm analysis",
            (warm["tfci"] - warm["start-up"]) / warm["bazel"],
            MOST,
        ),
        holds(".bzl edit on a new runner with main's analysis, to a cold analysis", cached / cold, MOST),
    ]
    return Figures(warm["tfci"], bzl, megabytes, all(verdicts))


def main() -> bool:
    for name in ("CI", "GITHUB_ACTIONS"):  # In CI, a base that is HEAD selects everything.
        os.environ.pop(name, None)
    if sys.argv[1:]:
        return measure(int(sys.argv[1])).holds
    small, large = measure(TARGETS), measure(TARGETS * SCALE)
    verdicts = [small.holds, large.holds]
    for name in ("source", "bzl", "megabytes"):
        verdicts.append(
            holds(
                f"{name}, {SCALE} times the targets", getattr(large, name) / getattr(small, name), MAX_GROWTH
            )
        )
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
