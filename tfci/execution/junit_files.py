"""Adding the cases in the JUnit files that a step writes to the run's result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfci.bazel import test_xml
from tfci.errors import CheckFailed, CommandFailed
from tfci.execution.context import RunContext
from tfci.execution.explanations import record_cases
from tfci.plan import Command
from tfci.result import Case
from tfci.units import format_size


@contextmanager
def recording_cases(context: RunContext, command: Command) -> Iterator[None]:
    """Record the command that the block runs as a test. A failed case fails it, whatever its exit code."""
    files = _Files(context, command)
    try:
        yield
    except CommandFailed:
        record_cases(context, command.name, files.new_cases(), has_failed=True)
        raise
    cases = files.new_cases()
    record_cases(context, command.name, cases)
    if not cases:
        context.events.warn(f"The step '{command.name}' wrote no test case to {', '.join(command.junit)}.")
    if any(case.failures for case in cases):
        raise CheckFailed(f"The step '{command.name}' ended with code 0, but some of its test cases failed.")


class _Files:
    """The files that a step's `junit` names. Those that it leaves as they were do not count."""

    def __init__(self, context: RunContext, command: Command) -> None:
        self._context, self._command = context, command
        self._before = dict(self._stamps())

    def new_cases(self) -> list[Case]:
        cases: list[Case] = []
        for path, stamp in dict(self._stamps()).items():
            if self._before.get(path) != stamp:
                cases += self._read(path)
        return cases

    def _read(self, path: Path) -> Iterator[Case]:
        warn = self._context.events.warn
        if test_xml.is_too_large(str(path)):
            limit = format_size(test_xml.LARGEST_FILE)
            warn(f"{path} is over the limit of {limit}, so its cases are not listed.")
        return test_xml.read_cases(
            str(path), on_damage=lambda error: warn(f"{path} is damaged, so cases may be missing: {error}")
        )

    def _stamps(self) -> Iterator[tuple[Path, tuple[int, ...]]]:
        """Yield each matching file, with what changes when it is written."""
        for pattern in self._command.junit:
            for path in sorted(self._matches(pattern)):
                if path.is_file():
                    status = path.stat()
                    yield path, (status.st_ino, status.st_size, status.st_ctime_ns)

    def _matches(self, pattern: str) -> Iterator[Path]:
        whole = self._context.root / self._context.environment.fill(pattern)
        # Search from the deepest folder that exists, as a folder's own name may look like a glob.
        folder = next(parent for parent in whole.parents if parent.is_dir())
        return folder.glob(str(whole.relative_to(folder)))
