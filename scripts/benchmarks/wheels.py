"""`wheel check --only size` and `wheel diff` beside `python -m zipfile -l`, and `--deep` beside `nm`.

WHEELS="OLD NEW" measures `--deep` on two real wheels, in place of generated ones.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from measuring import MAX_GROWTH, SCALE, TFCI, command, holds, medians, peak_megabytes

MEMBERS = 15_000
RUNS = 5
SYMBOLS = 500_000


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


def build_with_library(folder: Path, version: int) -> Path:
    """A library with TensorFlow's proportions: 600 bytes for each symbol, of which 140 are its name."""
    lines = ['.section .note.GNU-stack, ""', ".data"]
    for n in range(SYMBOLS):
        name = f"_ZN6space{n % 7}6Class{n % 3}120{f'method{n}':x<120}Ev"
        size = 400 + version * (n % 7)
        lines += [f"{name}: .quad {hash((n, version))}", f".skip {size - 8}", f".size {name}, {size}"]
    library = folder / "libdemo.so"
    subprocess.run(
        ["gcc", "-shared", "-x", "assembler", "-", "-o", library],
        input="\n".join([*lines, ""]),
        text=True,
        check=True,
    )
    path = folder / f"demo-{version}.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        wheel.write(library, "demo/libdemo.so")
    return path


def unpack_and_run_nm(old: Path, new: Path) -> None:
    with zipfile.ZipFile(old) as before, zipfile.ZipFile(new) as after:
        same = {(m.filename, m.CRC) for m in before.infolist()} & {
            (m.filename, m.CRC) for m in after.infolist()
        }
        for wheel in (before, after):
            for member in wheel.infolist():
                if ".so" in Path(member.filename).suffixes and (member.filename, member.CRC) not in same:
                    with tempfile.TemporaryDirectory() as folder:
                        command("nm", wheel.extract(member, folder))()


def measure_deep() -> list[bool]:
    with tempfile.TemporaryDirectory() as folder:
        given = [Path(name) for name in shlex.split(os.environ.get("WHEELS", ""))]
        old, new = given or (build_with_library(Path(folder), version) for version in (1, 2))
        deep = (TFCI, "wheel", "diff", "--deep", old, new)
        times = medians({"nm": lambda: unpack_and_run_nm(old, new), "deep": command(*deep)}, 3)
        print(f"unpacking and nm {times['nm']:.1f}s, wheel diff --deep {times['deep']:.1f}s")
        return [
            holds("wheel diff --deep, to unpacking and nm", times["deep"] / times["nm"], 2),
            holds("wheel diff --deep, peak memory", peak_megabytes(deep), 1000, "MB"),
        ]


def main() -> bool:
    small, large = measure(MEMBERS), measure(MEMBERS * SCALE)
    verdicts = measure_deep()
    for name in list(small)[1:]:
        verdicts.append(holds(f"{name}, to zipfile -l", small[name] / small["zipfile -l"], 4))
        verdicts.append(holds(f"{name}, {SCALE} times the members", large[name] / small[name], MAX_GROWTH))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
