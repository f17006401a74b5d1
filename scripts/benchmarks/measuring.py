"""What the benchmarks share."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfci.util.files import remove_tree

TFCI = str(Path(sys.executable).with_name("tfci"))
# Java's own defaults, which the example's image changes.
STOCK_JVM = ["--host_jvm_args=-XX:TieredStopAtLevel=4", "--host_jvm_args=-XX:-UseSerialGC"]
SCALE = 10
# Ten times the work may take this much longer: linear, with room for the noise of a single run.
MAX_GROWTH = 12


def medians(
    work: Mapping[str, Callable[[], object]], runs: int, before: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """In turns, so that a change in the machine's load falls on all alike. `before` is not timed."""
    times: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(runs):
        for name, function in work.items():
            before()
            started = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def command(*argv: str | Path) -> Callable[[], object]:
    return lambda: subprocess.run(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def peak_megabytes(argv: Sequence[str | Path]) -> float:
    """From a small parent, since a child's peak starts at the size of the process that forked it."""
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", script, *argv])) * 1024 / 1e6


def holds(what: str, value: float, limit: float, unit: str = "times") -> bool:
    print(f"{what}: {value:.2f} {unit} (at most {limit:g}){'' if value <= limit else '  MISSED'}", flush=True)
    return value <= limit


@contextmanager
def workspace() -> Iterator[Path]:
    """The current folder for a while, with a cache of its own. Its container is removed afterwards."""
    folder, before = Path(tempfile.mkdtemp()).resolve(), Path.cwd()
    os.environ |= {"XDG_CACHE_HOME": str(folder / "cache"), "XDG_STATE_HOME": str(folder / "state")}
    os.environ["TFCI_BAZEL_BAZELRC_ARGS"] = " ".join(STOCK_JVM)
    os.environ.pop("TFCI", None)
    (folder / "work").mkdir()
    os.chdir(folder / "work")
    try:
        yield folder / "work"
    finally:
        command(TFCI, "container", "remove")()
        os.chdir(before)
        remove_tree(folder)


def container() -> str:
    return subprocess.check_output([TFCI, "container", "list"], text=True).split()[0]
