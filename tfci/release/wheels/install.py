"""Installing a wheel in a clean venv, and checking that it imports."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfci.executor import BoundExecutor


@dataclass(frozen=True)
class InstallSpec:
    """What to install beside a wheel, and the Python programs that must then succeed."""

    interpreter: str
    system: str
    pip_arguments: Sequence[str] = ()
    pins: Sequence[str] = ()  # Installed before the wheel.
    checks: Sequence[str] = ()
    peers: Sequence[str] = ()  # Then installed in the wheel's place, and given the same checks.
    extra: str = ""
    extra_checks: Sequence[str] = ()


def install_and_check(commands: BoundExecutor, wheel: Path, venv: Path, spec: InstallSpec) -> None:
    """Make a venv in an empty folder, install the wheel there, and run the checks."""
    commands.check("Making a clean venv", spec.interpreter, "-m", "venv", str(venv))
    program = "Scripts/python.exe" if spec.system == "windows" else "bin/python"
    # Isolated, or the checkout's own source folder would be imported in place of the wheel.
    python = (str(venv / program), "-I")
    pip = (*python, "-m", "pip", "--disable-pip-version-check")

    def install(description: str, *requirements: str) -> None:
        commands.check(f"Installing {description}", *pip, "install", *requirements, *spec.pip_arguments)

    def run_checks(description: str, programs: Sequence[str]) -> None:
        for text in programs:
            commands.check(description, *python, "-c", text)

    if spec.pins:
        install("the pins", *spec.pins)
    install(wheel.name, str(wheel))
    run_checks("An import check", spec.checks)
    if spec.peers:
        commands.check("Removing the wheel", *pip, "uninstall", "-y", wheel.name.partition("-")[0])
        install("its peers", *spec.peers)
        run_checks("An import check", spec.checks)
    if spec.extra:
        install(f"[{spec.extra}]", f"{wheel}[{spec.extra}]")
    run_checks("A GPU check", spec.extra_checks)
