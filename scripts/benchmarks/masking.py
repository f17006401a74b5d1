"""The speed of masking alone, also on hostile output, and a run with 300 secrets beside one with none."""

import os
import random
import string
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from measuring import MAX_GROWTH, SCALE, TFCI, holds, medians, workspace
from output import CHUNK, GIGABYTE, SECRETS, write_chunk

from tfci.events import Events, Listener
from tfci.masking import Masker

COUNT, USUAL_COUNT = 300, 30
PIPE_BYTES = 1 << 16
CHUNKS = {"plain": GIGABYTE, "coloured": GIGABYTE // 5}


def many_secrets() -> dict[str, str]:
    """Of many lengths and first letters. One of them is in the output."""
    chance, letters = random.Random(0), string.ascii_letters + string.digits + "-_/+"
    values = ("".join(chance.choices(letters, k=chance.randint(8, 80))) for _ in range(COUNT - len(SECRETS)))
    return SECRETS | {f"SERVICE_{n}_TOKEN": value for n, value in enumerate(values)}


def cpu_seconds(secrets: list[str], data: bytes, repeats: int) -> float:
    """The least of three, in this process. It includes the search for flags that announce a secret."""
    times = []
    for _ in range(3):
        events, started = Events([Listener()], Masker(secrets)), time.process_time()
        for _ in range(repeats):
            for at in range(0, len(data), PIPE_BYTES):
                events.output(data[at : at + PIPE_BYTES])
        events.flush()
        times.append(time.process_time() - started)
    return min(times)


def masking_alone(plain: bytes) -> bool:
    secrets = list(many_secrets().values())
    usual = secrets[:USUAL_COUNT]
    near_misses = " ".join(f"{secret[:-1]} {secret[1:]}" for secret in usual).encode()
    cases = {
        "build output, 3 secrets": (secrets[:3], plain),
        f"build output, {USUAL_COUNT} secrets": (usual, plain),
        f"build output, {COUNT} secrets": (secrets, plain),
        f"near misses of {USUAL_COUNT} secrets": (usual, near_misses * (CHUNK // len(near_misses))),
        "a run of a secret's prefix": ([*usual[1:], "a" * 80 + "b"], b"a" * CHUNK),
        f"a run of {USUAL_COUNT} overlapping secrets": (
            ["a" * (4 + n) for n in range(USUAL_COUNT)],
            b"a" * CHUNK,
        ),
    }
    results = []
    for name, (values, data) in cases.items():
        small, large = cpu_seconds(values, data, 1), cpu_seconds(values, data, SCALE)
        megabytes = SCALE * len(data) / 1e6
        print(f"{name}: {megabytes / large:.0f} MB a second of CPU time")
        results.append(holds(f"  {SCALE} times as much", large / small, MAX_GROWTH))
        if values is usual and data is plain:
            results.append(holds("  100 MB", 100 * large / megabytes, 1, "s"))
    return all(results)


def run(job: str, secrets: dict[str, str]) -> Callable[[], object]:
    """In a bare environment, so that none means none."""
    env = {name: os.environ[name] for name in ("PATH", "XDG_CACHE_HOME", "XDG_STATE_HOME")}
    env |= {"HOME": str(Path.cwd()), **secrets}
    return lambda: subprocess.run([TFCI, "run", job], env=env, stdout=subprocess.DEVNULL, check=True)


def measure(root: Path, job: str) -> float:
    """On the host, where no engine slows the stream and hides the cost."""
    (root / "tfci.toml").write_text(
        f'jobs.{job}.steps = [{{ run = "for n in $(seq {CHUNKS[job]}); do cat {job}; done" }}]'
    )
    times = medians({"none": run(job, {}), "many": run(job, many_secrets())}, runs=5)
    with (root / "build_output/script.log").open("rb") as file:
        head = file.read(CHUNK)
    assert b"***" in head
    assert SECRETS["SECRET_0_TOKEN"].encode() not in head
    size = f"{CHUNKS[job] * CHUNK / 1e9:g} GB, {job}"
    print(f"{size}: {COUNT} secrets {times['many']:.2f}s, none {times['none']:.2f}s")
    return times["many"] / times["none"]


def main() -> bool:
    with workspace() as root:
        write_chunk(root / "plain")
        text = (root / "plain").read_text().replace("[", "\x1b[32m[").replace("]", "]\x1b[0m")
        (root / "coloured").write_text(text[:CHUNK])
        is_quick = masking_alone((root / "plain").read_bytes())
        plain, coloured = measure(root, "plain"), measure(root, "coloured")
    # Looking through colours costs the same for one secret as for many.
    print(f"With colours on every line, {COUNT} secrets to none: {coloured:.2f} times (no target)")
    return holds(f"{COUNT} secrets, to none", plain, 2) and is_quick


if __name__ == "__main__":
    sys.exit(not main())
