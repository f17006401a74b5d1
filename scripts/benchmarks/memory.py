"""Builds that need more memory than their container has: tfci beside plain Bazel, and beside the best --jobs.

The actions hold their memory and sleep, so they stand for those of a machine with 4 or 8 cores.
Run `python scripts/benchmarks/memory.py 2` for 2 repetitions in place of 10.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from measuring import holds

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support import hungry
from support.project import Project

REPETITIONS, FIXED_RUNS = 10, 2
LARGE = 190  # In MiB. Two fit beside Bazel's server, and three do not.


class Kind(NamedTuple):
    name: str
    jobs: int
    large: int
    large_seconds: float
    small: int


KINDS = (Kind("Every action is large", 4, 14, 1.2, 0), Kind("6 of 36 actions are large", 8, 6, 2, 30))


def start_cold(project: Project) -> float:
    """Make every action run again, and return the time."""
    project.append("eat.py", "#")
    return time.perf_counter()


def plain(project: Project, *flags: str) -> float | None:
    """Return Bazel's seconds, or None if it failed."""
    [container] = project.containers()
    argv = ["docker", "exec", f"--workdir={project.root}", container, "bazel", "build", *flags, "//work/..."]
    started = start_cold(project)
    return None if subprocess.run(argv, capture_output=True).returncode else time.perf_counter() - started


def with_tfci(project: Project) -> tuple[float | None, int]:
    """Return tfci's seconds, or None if it failed, and the number of kills."""
    started = start_cold(project)
    code = project.tfci("run", "build", "--", "//work/...", code=None).code
    seconds = time.perf_counter() - started
    return None if code else seconds, len((project.result["memory"] or {}).get("kills", ()))


def best_fixed(project: Project, width: int, runs: int) -> tuple[int, float]:
    """Return the most jobs that always pass, and their seconds."""
    for jobs in range(width - 1, 0, -1):
        times = []
        while len(times) < runs and (seconds := plain(project, f"--jobs={jobs}")):
            times.append(seconds)
        if len(times) == runs:
            return jobs, statistics.median(times)
    raise SystemExit("The build does not pass even with one job.")


def measure(kind: Kind, repetitions: int) -> bool:
    scripts = [hungry.eat(LARGE, kind.large_seconds)] * kind.large + ["sleep 0.3"] * kind.small
    random.Random(0).shuffle(scripts)
    with (
        tempfile.TemporaryDirectory() as folder,
        hungry.in_tfcis_container(Path(folder), kind.jobs) as project,
    ):
        project.use_subprocess = True
        hungry.add_package(project, "work", [(f"a{n}", script) for n, script in enumerate(scripts)])
        project.tfci("run", "build", "--", "--nobuild", "//work/...")  # It starts the server.
        plain_passes = sum(bool(plain(project)) for _ in range(repetitions))
        jobs, best = best_fixed(project, kind.jobs, min(FIXED_RUNS, repetitions))
        first, second = [], []
        for _ in range(repetitions):
            project.forget_runs()
            first.append(with_tfci(project))
            second.append(with_tfci(project))
    first_seconds, second_seconds = (
        statistics.median(seconds or float("inf") for seconds, _ in runs) for runs in (first, second)
    )
    print(f"{kind.name}: the best is --jobs={jobs} of {kind.jobs}, in {best:.1f} s")
    counts = [kills for _, kills in first]
    print(f"  tfci takes {first_seconds:.1f} s with {counts} kills, and then {second_seconds:.1f} s")
    of_all = f"of {repetitions}"
    return all(
        [
            holds("  runs that plain Bazel passed", plain_passes, 0, of_all),
            holds("  first runs that failed", sum(seconds is None for seconds, _ in first), 0, of_all),
            holds("  a first run, to the best --jobs", first_seconds / best, 1.5),
            holds(
                "  second runs with a kill", sum(kills > 0 or not took for took, kills in second), 0, of_all
            ),
            holds("  a second run, to the best --jobs", second_seconds / best, 1.5),
        ]
    )


def main(repetitions: int = REPETITIONS) -> bool:
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "bench", f"GIT_{role}_EMAIL": "bench@example.com"}
    results = [measure(kind, repetitions) for kind in KINDS]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
