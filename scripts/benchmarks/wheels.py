"""`wheel check --only size` and `wheel diff` beside `python -m zipfile -l`."""

import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

MEMBERS = 15_000
SCALE = 10
MAX_RATIO = 4
RUNS = 5


def build(folder: Path, version: int, members: int) -> Path:
    """From one version to the next, as in TensorFlow, a third of the files change and a tenth are renamed."""
    path = folder / f"demo-{version}.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for n in range(members):
            stamp = f"-{version}.0" if n % 10 == 0 else ""
            name = f"demo/include/external/project_{n % 7}/module_{n % 500}/header_{n}{stamp}.h"
            wheel.writestr(name, "x" * (n % 50 + (version if n % 3 == 0 else 0)))
    return path


def medians(members: int) -> dict[str, float]:
    tfci = Path(sys.executable).with_name("tfci")
    with tempfile.TemporaryDirectory() as folder:
        old, new = (build(Path(folder), version, members) for version in (1, 2))
        commands = {
            "zipfile -l": [sys.executable, "-m", "zipfile", "-l", new],
            "wheel check": [tfci, "wheel", "check", "--only", "size", "--size-limit", "1G", new],
            "wheel diff": [tfci, "wheel", "diff", old, new],
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        # In turns, so that a change in the machine's load falls on all alike.
        for _ in range(RUNS):
            for name, command in commands.items():
                started = time.perf_counter()
                subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
                times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def main() -> bool:
    small, large = medians(MEMBERS), medians(MEMBERS * SCALE)
    holds = True
    for name in ("wheel check", "wheel diff"):
        for members, times in ((MEMBERS, small), (MEMBERS * SCALE, large)):
            ratio = times[name] / times["zipfile -l"]
            print(
                f"{name:<11} {members:>7,} members {times[name]:6.2f}s   "
                f"zipfile -l {times['zipfile -l']:5.2f}s   {ratio:.1f} times (at most {MAX_RATIO})"
            )
            holds &= ratio <= MAX_RATIO
        growth = large[name] / small[name]
        print(f"{name:<11} {SCALE} times the members take {growth:.1f} times as long (at most {SCALE})")
        holds &= growth <= SCALE
    return holds


if __name__ == "__main__":
    sys.exit(not main())
