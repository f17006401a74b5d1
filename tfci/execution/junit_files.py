"""Adding the cases in the JUnit files that a step writes to the run's result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfci.bazel.test_cases import numbered
from tfci.bazel.test_xml import read_cases
from tfci.errors import CheckFailed, CommandFailed
from tfci.execution.context import RunContext
from tfci.execution.explanations import record_cases
from tfci.plan import Command
from tfci.result import Case


@contextmanager
def recording_cases(context: RunContext, command: Command) -> Iterator[None]:
    """Record the command that the block runs as a test.

    Whatever its exit code, it fails if a case failed, or if a report is damaged or missing.
    """
    files = _Files(context, command)
    try:
        yield
    except CommandFailed:
        cases, problems = files.read_new()
        for problem in problems:
            context.events.warn(problem)
        record_cases(context, command.name, cases, has_failed=True)
        raise
    cases, problems = files.read_new()
    record_cases(context, command.name, cases, has_failed=bool(problems))
    if problems:
        raise CheckFailed(
            " ".join(
                [
                    f"The step '{command.name}' ended with code 0, but its tests may not have passed.",
                    *problems,
                ]
            )
        )
    if not cases:
        context.events.warn(f"The step '{command.name}' wrote no test case to {', '.join(command.junit)}.")
    if any(case.failures for case in cases):
        raise CheckFailed(f"The step '{command.name}' ended with code 0, but some of its test cases failed.")


class _Files:
    """The files that a step's `junit` names. Those that it leaves as they were do not count."""

    def __init__(self, context: RunContext, command: Command) -> None:
        self._context, self._command = context, command
        self._before = {path: stamp for one in command.junit for path, stamp in self._stamps(one)}

    def read_new(self) -> tuple[list[Case], list[str]]:
        """Return the cases that the step wrote, and a sentence for each report that is damaged or missing."""
        paths: dict[Path, None] = {}
        problems = []
        for pattern in self._command.junit:
            new = [path for path, stamp in self._stamps(pattern) if self._before.get(path) != stamp]
            paths.update(dict.fromkeys(new))
            if not new:
                problems.append(f"It wrote no report to {pattern}.")
        cases: list[Case] = []
        for path in paths:
            causes: list[str] = []
            cases += read_cases(str(path), on_damage=causes.append)
            problems += [f"{path} is damaged, so cases may be missing: {cause}." for cause in causes]
        return list(numbered(cases)), problems

    def _stamps(self, pattern: str) -> Iterator[tuple[Path, tuple[int, ...]]]:
        """Yield each matching file, with what changes when it is written."""
        for path in sorted(self._matches(pattern)):
            if path.is_file():
                status = path.stat()
                yield path, (status.st_ino, status.st_size, status.st_ctime_ns)

    def _matches(self, pattern: str) -> Iterator[Path]:
        whole = self._context.root / self._context.environment.fill(pattern)
        # Search from the deepest folder that exists, as a folder's own name may look like a glob.
        folder = next(parent for parent in whole.parents if parent.is_dir())
        return folder.glob(str(whole.relative_to(folder)))
