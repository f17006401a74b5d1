"""The actions that get this build's artifacts into the output folder, and keep all others out of the way."""

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path

from tfci.errors import CannotRun, CheckFailed
from tfci.execution.context import RunContext
from tfci.execution.provenance import check_is_bumped
from tfci.jobs import actions
from tfci.runs.owned_files import EXTRA_WHEELS
from tfci.util.files import sha256

EARLIER_WHEELS_KEPT = 5


def move_wheels_aside(context: RunContext, action: actions.MoveWheelsAside) -> None:
    folder = context.root / action.folder
    if not folder.exists():
        # Bazel does not watch a folder that was missing during the build, so its tests would find no wheel.
        context.undo_log.add_folder(folder)
    for wheel in sorted(folder.glob("*.whl")):
        names = (wheel.parent / ".set-aside" / f"{wheel.name}.{number}" for number in itertools.count(1))
        context.undo_log.move_aside(wheel, next(name for name in names if not name.exists()))
        context.events.info(f"Moved aside until the job ends: {action.folder}/{wheel.name}")


def collect_wheels(context: RunContext, action: actions.CollectWheels) -> None:
    output, build, collected = Path(action.output), context.last_build, context.release.wheels
    if build is None:
        wheels = [path for path in output.glob("*.whl") if context.is_new(path) and path not in collected]
    elif build.complete:
        wheels = build.wheels
    else:
        # With no events to name the outputs, only a wheel written in this run can be trusted.
        package = action.target.lstrip("/").partition(":")[0]
        names = {wheel.name for wheel in collected}
        found = (context.root / "bazel-bin" / package).rglob("*.whl")
        wheels = [path for path in found if context.is_new(path) and path.name not in names]
    if not wheels:
        raise CheckFailed("The build produced no wheel.", "The target must have a .whl among its outputs.")
    if missing := [wheel for wheel in wheels if not wheel.is_file()]:
        raise CannotRun(
            f"Bazel built {missing[0]}, but that file is not on this machine.",
            "Bazel did not download it, or keeps its output in a folder that only the container sees.",
        )
    add_wheels(context, wheels, output)


def add_wheels(context: RunContext, wheels: Sequence[Path], output: Path) -> None:
    """Copy wheels to the output folder as the run's latest, and move those of earlier runs out of it."""
    release = context.release
    if stale := set(output.glob("*.whl")) - {*release.wheels, *wheels}:
        _retire(context, sorted(stale), output / EXTRA_WHEELS)
    release.latest_wheels = []
    for wheel in wheels:
        check_is_bumped(context, wheel)
        if output / wheel.name in release.wheels:
            raise CheckFailed(f"Two builds produced {wheel.name}.", "Each needs a name of its own.")
        copy = _add_artifact(context, wheel, output)
        release.latest_wheels.append(copy)
        release.wheels.append(copy)


def _retire(context: RunContext, wheels: Sequence[Path], folder: Path) -> None:
    """Move wheels into a folder, and delete the oldest of tfci's own there. None of these is deleted yet."""
    moved = [context.output_files.move(wheel, folder) for wheel in wheels]
    for wheel in moved:
        context.events.info(f"Moved an earlier wheel to {wheel}")
    for wheel in context.output_files.own_files_in(folder)[:-EARLIER_WHEELS_KEPT]:
        if wheel not in moved:
            wheel.unlink()
            context.events.info(f"Deleted {wheel}, since tfci keeps its {EARLIER_WHEELS_KEPT} newest there.")


def collect_files(context: RunContext, action: actions.CollectFiles) -> None:
    files = sorted(path for path in Path(action.source).glob("*") if path.is_file())
    if not files:
        raise CheckFailed("The repacking script produced no file.")
    for file in files:
        _add_artifact(context, file, Path(action.output))


def offer_wheel(context: RunContext, action: actions.OfferWheel) -> None:
    """Link the first wheel into the folder. The wheel tests take the highest name there, so one is enough.

    Bazel unpacks a wheel again only when its real path changes, so that path holds the wheel's checksum.
    """
    wheel, undo_log = context.release.wheels[0], context.undo_log
    link = context.root / action.folder / wheel.name
    copy = link.parent / f".tfci-{sha256(wheel)[:16]}" / wheel.name
    if link.resolve() == wheel.resolve():
        undo_log.move_aside(link, copy)
    else:
        undo_log.add_copy(wheel, copy)
    undo_log.add_link(copy, link)


def _add_artifact(context: RunContext, file: Path, output: Path) -> Path:
    copy = output / file.name
    if copy == file:
        context.output_files.record(copy, is_artifact=True)
    else:
        with context.output_files.writing(copy, is_artifact=True):
            copy.unlink(missing_ok=True)  # An earlier copy of a Bazel output can be read-only.
            shutil.copyfile(file, copy)
    context.artifacts[copy] = None
    context.events.info(f"Collected {copy}")
    return copy
