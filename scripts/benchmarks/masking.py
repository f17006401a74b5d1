"""Streaming build output with 300 secrets, beside the same output with none."""

import os
import random
import string
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from measuring import TFCI, holds, medians, workspace
from output import CHUNK, GIGABYTE, SECRETS, write_chunk

COUNT = 300
CHUNKS = {"plain": GIGABYTE, "coloured": GIGABYTE // 5}


def many_secrets() -> dict[str, str]:
    """Of many lengths and first letters. One of them is in the output."""
    chance, letters = random.Random(0), string.ascii_letters + string.digits + "-_/+"
    values = ("".join(chance.choices(letters, k=chance.randint(8, 80))) for _ in range(COUNT - len(SECRETS)))
    return SECRETS | {f"SERVICE_{n}_TOKEN": value for n, value in enumerate(values)}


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
        plain, coloured = measure(root, "plain"), measure(root, "coloured")
    # Looking through colours costs the same for one secret as for many.
    print(f"With colours on every line, {COUNT} secrets to none: {coloured:.2f} times (no target)")
    return holds(f"{COUNT} secrets, to none", plain, 2)


if __name__ == "__main__":
    sys.exit(not main())
