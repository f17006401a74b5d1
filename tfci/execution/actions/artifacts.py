"""Getting this build's artifacts into the output folder, and keeping all others out of the way."""

import itertools
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfci.errors import CheckFailed
from tfci.execution.work import Work
from tfci.release.wheels import retag

EXTRA_WHEELS = "extra_wheels"


def move_wheels_aside(work: Work, folder: str) -> None:
    for wheel in sorted((work.root / folder).glob("*.whl")):
        names = (wheel.parent / ".set-aside" / f"{wheel.name}.{number}" for number in itertools.count(1))
        work.restores.move_aside(wheel, next(name for name in names if not name.exists()))
        work.events.info(f"Moved aside until the job ends: {folder}/{wheel.name}")


def collect_wheels(work: Work, output: str) -> None:
    build = work.last_build
    if build is None:
        wheels = [
            path for path in Path(output).glob("*.whl") if work.is_new(path) and path not in work.wheels
        ]
    elif build.complete:
        wheels = build.wheels
    else:
        # With no events to name the outputs, only a wheel written in this run can be trusted.
        package = work.config.settings.wheel.target.lstrip("/").partition(":")[0]
        names = {wheel.name for wheel in work.wheels}
        found = (work.root / "bazel-bin" / package).rglob("*.whl")
        wheels = [path for path in found if work.is_new(path) and path.name not in names]
    if not wheels:
        raise CheckFailed("The build produced no wheel.", "The target must have a .whl among its outputs.")
    adopt(work, wheels, Path(output))


def adopt(work: Work, wheels: Sequence[Path], output: Path) -> None:
    """Make these the fresh wheels."""
    for stale in set(output.glob("*.whl")) - {*work.wheels, *wheels}:
        (output / EXTRA_WHEELS).mkdir(exist_ok=True)
        stale.replace(output / EXTRA_WHEELS / stale.name)
        work.events.info(f"Moved an earlier wheel to {output / EXTRA_WHEELS / stale.name}")
    work.fresh = []
    for wheel in wheels:
        if output / wheel.name in work.wheels:
            raise CheckFailed(f"Two builds produced {wheel.name}.", "Each needs a name of its own.")
        work.fresh += _take(work, [wheel], output)
        work.wheels.append(work.fresh[-1])


def collect_files(work: Work, output: str, *, source: str) -> None:
    if not _take(work, sorted(path for path in Path(source).glob("*") if path.is_file()), Path(output)):
        raise CheckFailed("The repacking script produced no file.")


def retag_wheel(work: Work, output: str, *, source: str, tags: Sequence[str]) -> None:
    wheels = list(Path(source).glob("*.whl"))
    if len(wheels) != 1:
        raise CheckFailed(f"The build produced {len(wheels)} wheels, and one was expected.")
    adopt(work, retag(wheels[0], tags, work.new_folder("retagged")), Path(output))


def offer_wheel(work: Work, folder: str) -> None:
    """Only the first, since the tests take the highest name there."""
    wheel = work.wheels[0]
    if (copy := work.root / folder / wheel.name).resolve() != wheel.resolve():
        work.restores.add_copy(wheel, copy)


def _take(work: Work, files: Iterable[Path], output: Path) -> list[Path]:
    copies = []
    for file in files:
        copy = output / file.name
        if copy != file:
            copy.unlink(missing_ok=True)  # An earlier copy of a Bazel output can be read-only.
            shutil.copyfile(file, copy)
        work.artifacts[copy] = None
        work.events.info(f"Collected {copy}")
        copies.append(copy)
    return copies
