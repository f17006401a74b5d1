"""The actions that retag, repair, check and install wheels."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tfci.errors import CheckFailed, UsageError
from tfci.execution.actions.artifacts import add_wheels
from tfci.execution.context import RunContext
from tfci.executor import BoundExecutor
from tfci.jobs import actions

# The folders are looked for where the command runs, which may be a container. $0 has a glob on each line.
_WITH_LIBRARIES = """IFS='
'
for folder in $0; do
  if [ -d "$folder" ]; then
    export LD_LIBRARY_PATH="$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    break
  fi
done
exec "$@"
"""
# A package, a module or an extension at the top of a wheel, or in the folders that are installed there.
_IMPORTABLE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?([A-Za-z]\w*)(?:/.+\.(?:py|so|pyd)|\.py|(?:\.[\w-]+)?\.(?:so|pyd))"
)


def retag_wheel(context: RunContext, action: actions.RetagWheel) -> None:
    from tfci.release.wheels.rewriting import retag

    wheels = list(Path(action.source).glob("*.whl"))
    if len(wheels) != 1:
        raise CheckFailed(f"The build produced {len(wheels)} wheels, and one was expected.")
    add_wheels(context, retag(wheels[0], action.tags, context.new_folder("retagged")), Path(action.output))


def repair_wheels(context: RunContext, action: actions.RepairWheels) -> None:
    from tfci.release.wheels.rewriting import is_pure, repair

    originals = context.release.require_latest_wheels()
    results = [wheel for wheel in originals if is_pure(wheel)]
    for wheel in results:
        context.events.info(f"{wheel.name} is pure, so it needs no repair.")
    if compiled := [wheel for wheel in originals if wheel not in results]:
        folder = context.new_folder("repaired")
        results += repair(
            context.job_commands(), compiled, folder, platform=action.platform, excludes=action.excludes
        )
    for wheel in compiled:
        wheel.unlink()
    for wheel in originals:
        context.release.wheels.remove(wheel)
        del context.artifacts[wheel]
    add_wheels(context, sorted(results, key=lambda wheel: wheel.name), Path(action.output))


def check_wheels(context: RunContext, action: actions.CheckWheels) -> None:
    from tfci.release.wheels.check import Rules, check_wheel
    from tfci.util.findings import Status

    checks = ("size", "integrity", "metadata") if action.check_size else ("integrity", "metadata")
    rules = Rules(
        checks, action.size_limit, action.limits_by_name, action.limit_origin, python=action.python or None
    )
    problems = []
    for wheel in context.release.require_latest_wheels():
        try:
            report = check_wheel(wheel, rules)
        except UsageError as error:  # The build made this file, not the user.
            raise CheckFailed(error.message) from None
        if action.check_size and report.limit is None:
            raise UsageError(f"No size limit applies to {wheel.name}.", "Set wheel.size_limit.")
        context.artifacts[wheel] = report.limit
        context.events.output(os.fsencode("".join(f"{line}\n" for line in report.lines())))
        context.events.flush()
        problems += [f"{wheel.name}: {finding.check}: {finding.message}" for finding in report.failures]
        for finding in report.findings:
            if finding.status is Status.WARNING:
                context.events.warn(f"{wheel.name}: {finding.message}")
    if problems:
        raise CheckFailed("\n".join(problems))


def install_wheels(context: RunContext, action: actions.InstallWheels) -> None:
    for wheel in context.release.require_latest_wheels():
        _install_and_check(context.job_commands(), wheel, context.new_folder("venv"), action)


def _install_and_check(
    commands: BoundExecutor, wheel: Path, venv: Path, action: actions.InstallWheels
) -> None:
    """Make a venv in an empty folder, install the wheel there, and run the checks.

    The pins are installed before the wheel. The peers then take its place, and get the same checks.
    """
    commands.check("Making a clean venv", action.interpreter, "-m", "venv", str(venv))
    program = "Scripts/python.exe" if action.system == "windows" else "bin/python"
    # Isolated, or the checkout's own source folder would be imported in place of the wheel.
    python = (str(venv / program), "-I")
    pip = (*python, "-m", "pip", "--disable-pip-version-check")
    with_libraries = (
        ("sh", "-c", _WITH_LIBRARIES, "\n".join(action.library_dirs)) if action.library_dirs else ()
    )

    def install(description: str, *requirements: str) -> None:
        commands.check(f"Installing {description}", *pip, "install", *requirements, *action.pip_arguments)

    def run_checks(description: str, programs: Sequence[str]) -> None:
        for text in programs:
            commands.check(description, *with_libraries, *python, "-c", text)

    checks = _imports_of(wheel) if action.imports_packages else action.checks
    if action.pins:
        install("the pins", *action.pins)
    install(wheel.name, str(wheel))
    run_checks("An import check", checks)
    if action.peers:
        commands.check("Removing the wheel", *pip, "uninstall", "-y", wheel.name.partition("-")[0])
        install("its peers", *action.peers)
        run_checks("An import check", checks)
    if action.extra:
        install(f"[{action.extra}]", f"{wheel}[{action.extra}]")
    run_checks("A GPU check", action.extra_checks)


def _imports_of(wheel: Path) -> list[str]:
    """Return a program for the package that a wheel is named after, or else one for each that it holds."""
    from tfci.release.wheels.archive import open_wheel

    with open_wheel(wheel) as archive:
        names = {found[1] for file in archive.files if (found := _IMPORTABLE.fullmatch(file.filename))}
    # Wheels often hold `tests` or `setup.py` by accident.
    own = [name for name in names if name.lower() == wheel.name.partition("-")[0].lower()]
    return [f"__import__({name!r})" for name in sorted(own or names)]
