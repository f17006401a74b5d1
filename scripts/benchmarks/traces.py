"""Reading a large trace and keeping a masked copy, beside unpacking it and parsing each line."""

import gzip
import json
import sys
import tempfile
from pathlib import Path

from measuring import MAX_GROWTH, SCALE, command, holds, medians, peak_megabytes

ACTIONS = 10_000
PARTS = 25  # Of each action, that tfci has no use for.
THREADS = 64
TFCI = """
import sys
from pathlib import Path
from tfci.bazel import trace
from tfci.execution import traces
from tfci.masking import Masker
from tfci.runs.owned_files import OwnedFiles
path = Path(sys.argv[1])
assert trace.read(path, float(sys.argv[2])).critical_path[0].label
(path.parent / traces.keep(path, OwnedFiles(path.parent, print), Masker(["ghp_0123456789abcdef"]))).unlink()
"""
PARSING = r"""
import gzip, json, sys
for line in gzip.open(sys.argv[1]):
    if line.startswith(b"    {"):
        json.loads(line.rstrip(b",\n"))
"""


def line(kind: str, name: str, start: int, thread: int, **details: str) -> str:
    event = {"cat": kind, "name": name, "ph": "X", "ts": start, "dur": 900_000, "pid": 1}
    event |= {"args": details, "tid": thread} if details else {"tid": thread}
    return f"    {json.dumps(event, separators=(',', ':'))}"


def write(path: Path, actions: int) -> tuple[int, int]:
    """Return the trace's seconds, and its size unpacked."""
    seconds = actions // THREADS + 1
    with gzip.open(path, "wt", compresslevel=6) as file:
        size = file.write('{"otherData":{},"traceEvents":[\n')
        for at in range(actions):
            start, thread, name = at // THREADS * 10**6 + at, at % THREADS, f"Compiling kernels/op_{at}.cc"
            lines = [line("general information", f"part {n}", start + 37 * n, thread) for n in range(PARTS)]
            lines.append(line("general information", "subprocess.run", start, thread))
            lines.append(line("action processing", name, start, thread, target=f"//kernels:op_{at}"))
            size += file.write(",\n".join(lines) + ",\n")
        file.write(line("critical path component", f"action '{name}'", start, 0) + ",\n")
        file.write(line("build phase marker", "Complete build", seconds * 10**6, 1) + "\n  ]\n}")
    return seconds, size


def measure(actions: int) -> tuple[dict[str, float], float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "command.profile.gz")
        seconds, size = write(path, actions)
        argv = [sys.executable, "-c", TFCI, str(path), str(seconds)]
        times = medians({"tfci": command(*argv), "parsing": command(sys.executable, "-c", PARSING, path)}, 3)
        peak = peak_megabytes(argv)
        sizes = f"{size / 1e6:.0f} MB, {path.stat().st_size / 1e6:.1f} MB packed"
    print(f"{sizes}: tfci {times['tfci']:.2f}s and {peak:.0f} MB, parsing {times['parsing']:.2f}s")
    return times, peak


def main() -> bool:
    (small, small_peak), (large, large_peak) = measure(ACTIONS), measure(ACTIONS * SCALE)
    return all(
        [
            holds("the large trace, to parsing it", large["tfci"] / large["parsing"], 1),
            holds("the large trace, to the small one", large["tfci"] / small["tfci"], MAX_GROWTH),
            holds("its memory, to that of the small one", large_peak / small_peak, 1.2),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
