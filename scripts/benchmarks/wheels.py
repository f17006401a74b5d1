"""`wheel check --only size` and `wheel diff` beside `python -m zipfile -l`."""

import sys
import tempfile
import zipfile
from pathlib import Path

from measuring import MAX_GROWTH, SCALE, TFCI, command, holds, medians

MEMBERS = 15_000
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


def measure(members: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        old, new = (build(Path(folder), version, members) for version in (1, 2))
        work = {
            "zipfile -l": command(sys.executable, "-m", "zipfile", "-l", new),
            "wheel check": command(TFCI, "wheel", "check", "--only", "size", "--size-limit", "1G", new),
            "wheel check, limit from profiles": command(TFCI, "wheel", "check", "--only", "size", new),
            "wheel diff": command(TFCI, "wheel", "diff", old, new),
        }
        times = medians(work, RUNS)
    print(f"{members:,} members: " + ", ".join(f"{name} {seconds:.2f}s" for name, seconds in times.items()))
    return times


def main() -> bool:
    small, large = measure(MEMBERS), measure(MEMBERS * SCALE)
    verdicts = []
    for name in list(small)[1:]:
        verdicts.append(holds(f"{name}, to zipfile -l", small[name] / small["zipfile -l"], 4))
        verdicts.append(holds(f"{name}, {SCALE} times the members", large[name] / small[name], MAX_GROWTH))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
