"""Repairing, checking and installing the fresh wheels."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tfci.errors import CheckFailed, CommandFailed, UsageError
from tfci.execution.actions.artifacts import adopt
from tfci.execution.work import Work
from tfci.release.wheels import Rules, Status, check_wheel


def repair_wheels(work: Work, output: str, *, platform: str, excludes: Sequence[str]) -> None:
    # It must run where the build did, to find the libraries. On the host, tfci brings its own.
    auditwheel = ("python3" if work.container else sys.executable, "-m", "auditwheel")
    options = ["--plat", platform, *(word for name in excludes for word in ("--exclude", name))]
    # The name of a repaired wheel cannot be predicted, so they go to an empty folder.
    folder = work.new_folder("repaired")
    for wheel in _fresh(work):
        try:
            work.check_call(
                "auditwheel repair", *auditwheel, "repair", *options, "-w", str(folder), str(wheel)
            )
        except CommandFailed:
            work.call([*auditwheel, "show", str(wheel)], work.place, {}, work.events.output)
            raise
    repaired = sorted(folder.glob("*.whl"))
    if len(repaired) != len(work.fresh):
        raise CheckFailed(f"auditwheel made {len(repaired)} wheels of {len(work.fresh)}.")
    for wheel in work.fresh:
        wheel.unlink()
        work.wheels.remove(wheel)
        del work.artifacts[wheel]
    adopt(work, repaired, Path(output))


def check_wheels(
    work: Work, *, python: str = "", check_size: bool = False, size_limit: int | None = None
) -> None:
    by_name = [(entry.name, entry.limit or 0) for entry in work.config.settings.wheel.limits_by_name]
    checks = ("size", "integrity", "metadata") if check_size else ("integrity", "metadata")
    rules = Rules(checks, size_limit, by_name if check_size else (), python=python or None)
    problems = []
    for wheel in _fresh(work):
        try:
            report = check_wheel(wheel, rules)
        except UsageError as error:
            raise CheckFailed(error.message) from None
        if check_size and report.limit is None:
            raise UsageError(f"No size limit applies to {wheel.name}.", "Set wheel.size_limit.")
        work.artifacts[wheel] = report.limit
        work.events.output(os.fsencode("".join(f"{line}\n" for line in report.lines())))
        work.events.flush()
        problems += [f"{wheel.name}: {finding.check}: {finding.message}" for finding in report.failures]
        for finding in (finding for finding in report.findings if finding.status is Status.WARNING):
            work.events.warn(f"{wheel.name}: {finding.message}")
    if problems:
        raise CheckFailed("\n".join(problems))


def install_wheels(
    work: Work,
    *,
    interpreter: str,
    pip_arguments: Sequence[str],
    pins: Sequence[str],
    peers: Sequence[str],
    checks: Sequence[str],
    extra: str,
    extra_checks: Sequence[str],
) -> None:
    for wheel in _fresh(work):
        venv = work.new_folder("venv")
        work.check_call("Making a clean venv", interpreter, "-m", "venv", str(venv))
        # Isolated, or the checkout's own source folder would be imported in place of the wheel.
        python = (
            str(venv / ("Scripts/python.exe" if work.config.system == "windows" else "bin/python")),
            "-I",
        )
        pip = (*python, "-m", "pip", "--disable-pip-version-check")
        imports = [("An import check", *python, "-c", check) for check in checks]
        calls = [("Installing the pins", *pip, "install", *pins, *pip_arguments)] if pins else []
        calls += [(f"Installing {wheel.name}", *pip, "install", str(wheel), *pip_arguments), *imports]
        if peers:
            calls.append(("Removing the wheel", *pip, "uninstall", "-y", wheel.name.partition("-")[0]))
            calls += [("Installing its peers", *pip, "install", *peers, *pip_arguments), *imports]
        if extra:
            calls.append((f"Installing [{extra}]", *pip, "install", f"{wheel}[{extra}]", *pip_arguments))
        calls += [("A GPU check", *python, "-c", check) for check in extra_checks]
        for call in calls:
            work.check_call(*call)


def _fresh(work: Work) -> list[Path]:
    if not work.fresh:
        raise UsageError(
            "This run has collected no wheel.", "Put the action collect-wheels before this step."
        )
    return work.fresh
