"""Giving each failed target its real error, and each test its cases, from Bazel or from JUnit files."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from tfci.bazel import downloads, messages, test_cases
from tfci.bazel.build_events import Build
from tfci.bazel.test_cases import numbered, read_cases
from tfci.diagnostics import symptoms
from tfci.diagnostics.excerpt import Excerpt
from tfci.diagnostics.scanner import MOST_EXCERPTS, Scanner
from tfci.diagnostics.symptoms import Places, RunSymptoms
from tfci.errors import CheckFailed, CommandFailed
from tfci.execution.context import RunContext
from tfci.plan import Command
from tfci.result import MOST_FAILED_CASES, Attempt, Case, FailedCase, Failure, Target
from tfci.system.files import changed_ns

# The cases that a test is already known to fail: by identity, or by name where only a log tells of them.
_Seen = set[object]
_KILLED = re.compile(r"^ERROR: (?:\S+:\d+:\d+: )?(.*? failed: \(Killed\))")
_LINES_AFTER_KILL = 7


def explain(context: RunContext, build: Build) -> None:
    """Find the errors and the symptoms of all that failed in a build, and keep their logs."""
    scanner = Scanner(context.root, context.events.masker)
    container = context.executors.get("container")
    new_symptoms = partial(
        RunSymptoms, scanner, Places(context.root), container.hostname if container else ""
    )
    notable = [test for test in build.tests.values() if test.status not in ("passed", "skipped")]
    wanted = {target.label: target.log for target in notable}
    for test in notable:
        _explain_test(test, scanner, partial(new_symptoms, test.label))
    missing = [test for test in notable if not context.kept_files.keep(test)]
    if missing:
        context.events.warn(
            f"The logs of {len(missing):,} of the failed tests are not on this machine, such as "
            f"{wanted[missing[0].label]}. Bazel did not download them, or keeps its output in a folder "
            "that only the container sees."
        )
    for failure in build.failures.values():
        context.kept_files.keep(failure)
    # A test runs although an aspect or a validation of it fails, and then it can fail in both ways.
    of_runs = {test.label: Counter(test.symptoms) for test in notable}
    _explain_unbuilt(build, scanner)
    failed_downloads = build.fetches.failures()
    for target in (*build.failures.values(), *build.tests.values()):
        if target.status == "unbuilt":
            of_build = _build_symptoms(target, build, failed_downloads, new_symptoms(target.label))
            target.symptoms = of_build + of_runs.get(target.label, Counter())
        if target.killed:
            target.symptoms = Counter([symptoms.MACHINE])
            if not target.needs:
                cause = "The kernel killed it, or maybe one of its processes, for lack of memory."
                target.error = f"{cause}\n{target.error}".strip()


def unexplained_error(context: RunContext) -> str:
    """Name the failed downloads, and Bazel's first other error that belongs to no target."""
    build, step = context.last_build, next(one for one in context.result.steps if one.status == "running")
    fetches = build.fetches if build else downloads.Fetches()
    failed = downloads.failures(step.bazel_verb, step.exit_code or 0, fetches, context.events.tail)
    if not failed:
        return _error_of_no_target(context)
    text = downloads.describe(failed)
    other = _error_of_no_target(context, [url for download in failed for url in download.causes])
    return f"{text[0].upper()}{text[1:]}.\n{other}".strip()


def _error_of_no_target(context: RunContext, failed_urls: Sequence[str] = ()) -> str:
    """Return the first, such as one in a BUILD or MODULE.bazel file."""
    build = context.last_build
    scanner = Scanner(context.root, context.events.masker)
    errors = build.other_errors if build else []
    if not (build and build.complete):
        errors = [error for error in messages.errors(context.events.tail) if not messages.subject(error)]
    explained = [target.error for target in context.result.failures[:100] if target.error]
    for error in errors:
        if any(url in error for url in failed_urls):
            continue
        text = scanner.bazel_message(error).text
        if not any(known in text or text in known for known in explained):
            return text
    return ""


def record_cases(context: RunContext, suite: str, cases: Sequence[Case], *, has_failed: bool = False) -> None:
    """Add a test that is no Bazel target, such as a bats file. It may have failed outside its cases."""
    if not cases:
        return
    masker = context.events.masker
    # A label is not masked later, and this one may be the text of a command.
    test = Target(masker.text(suite), "passed", cases=list(cases))
    if has_failed or any(case.failures for case in cases):
        test.status = "failed"
    elif any(case.flaky_failures for case in cases):
        test.status = "flaky"
    test.seconds = sum(case.seconds for case in cases)
    scanner = Scanner(context.root, masker)
    for case in cases:
        if case.failures or (case.flaky_failures and test.status == "flaky"):
            _add_case(test, case, scanner)
    if test.status == "failed" and not test.failed_case_count:
        test.log_tail = context.events.tail
    context.result.tests.append(test)


@contextmanager
def recording_cases(context: RunContext, command: Command) -> Iterator[None]:
    """Record the command that the block runs as a test.

    Whatever its exit code, it fails if a case failed, or if a report is damaged or missing.
    """
    files = _JunitFiles(context, command)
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


def _explain_test(test: Target, scanner: Scanner, new_symptoms: Callable[[], RunSymptoms]) -> None:
    """Find a test's failed cases and its symptoms, over all of its runs."""
    test.spread = test_cases.spread(test)
    seen: _Seen = set()
    counts: Counter[str] = Counter()
    # Where a test's own runner retried a case, no attempt of Bazel's has failed.
    attempts = test_cases.failed_attempts(test) or (test.attempts if test.status == "flaky" else [])
    by_run = attrgetter("run")
    for _, of_run in groupby(sorted(attempts, key=by_run), by_run):
        found = new_symptoms()
        for attempt in of_run:
            _explain_attempt(test, attempt, scanner, seen, found)
        counts += found.counts
    test.symptoms = counts
    if test.status == "timeout":
        test.error = ""  # The end of the log tells where it hung.


def _explain_attempt(
    test: Target, attempt: Attempt, scanner: Scanner, seen: _Seen, found: RunSymptoms
) -> None:
    """Find an attempt's failed cases in its XML. Where that names none, as after a crash, its log tells."""
    has_cases = False
    for case in test_cases.numbered(read_cases(attempt.xml, on_damage=found.mark_incomplete)):
        if case.is_placeholder:
            for failure in case.failures:
                found.add("output", text=scanner.clean(failure.message))  # It has the exit code.
        elif case.failures or (attempt.passed and case.flaky_failures):
            has_cases = True
            found.add_case(case)
            if (attempt.shard, case.identity) not in seen:  # It may have failed in another run too.
                seen.add((attempt.shard, case.identity))
                _add_case(test, case, scanner)
    if attempt.passed:
        return
    has_report = has_cases
    if not has_report:
        excerpts = scanner.test_log(attempt.log)
        _explain_from_log(test, excerpts, seen)
        for excerpt in excerpts:
            found.add("case" if excerpt.case else "error", excerpt.case, excerpt.whole or excerpt.text)
        if len(excerpts) >= MOST_EXCERPTS:
            found.mark_incomplete()
        has_cases = any(excerpt.whole for excerpt in excerpts)
    # A test can fail outside its cases too.
    found.add_log(attempt.log, has_cases=has_cases, has_report=has_report)
    if test.status == "timeout":
        found.add_whole(symptoms.TIMEOUT)


def _add_case(test: Target, case: Case, scanner: Scanner) -> None:
    test.failed_case_count += 1
    if len(test.failed_cases) < MOST_FAILED_CASES:
        excerpt = scanner.failure((case.failures or case.flaky_failures)[0])
        file, line = (excerpt.file, excerpt.line) if excerpt.file else (scanner.clean(case.file), case.line)
        test.failed_cases.append(FailedCase(case.full_name, excerpt.text, file or None, line))
        _set_error(test, Excerpt(excerpt.text, file, line))


def _explain_from_log(test: Target, excerpts: Sequence[Excerpt], seen: _Seen) -> None:
    for excerpt in excerpts:
        _set_error(test, excerpt)
        if excerpt.case and excerpt.case not in seen:
            seen.add(excerpt.case)
            test.failed_case_count += 1
            if len(test.failed_cases) < MOST_FAILED_CASES:
                test.failed_cases.append(
                    FailedCase(excerpt.case, excerpt.text, excerpt.file or None, excerpt.line)
                )
                failure = Failure(excerpt.text.partition("\n")[0], excerpt.text, excerpt.file, excerpt.line)
                test.cases.append(Case(excerpt.case, "", 0.0, excerpt.file, excerpt.line, failures=[failure]))


def _explain_unbuilt(build: Build, scanner: Scanner) -> None:
    """Give each target that did not build its own error, or else the failed targets that it needs."""
    for failure in build.failures.values():
        described, failure.error = failure.error, ""
        if failure.log and failure.log_tail.strip():
            excerpt = scanner.build_log(failure.log)
        else:
            # What Bazel printed can say more than its event: an action's output, or that it is incompatible.
            printed = build.messages.get(failure.label, "")
            excerpt = scanner.bazel_message(
                max(described, printed, key=lambda text: (text.count("\n"), bool(text)))
            )
        if excerpt:
            _set_error(failure, excerpt)
        # Only Bazel's own line tells of the signal.
        if killed := _KILLED.search(build.messages.get(failure.label, "").partition("\n")[0]):
            rest = failure.error or "\n".join(failure.log_tail.strip().splitlines()[-_LINES_AFTER_KILL:])
            if "(Killed)" not in rest:
                failure.error = f"{scanner.clean(killed[1])}\n{rest}".strip()

    for label, causes in build.unbuilt.items():
        if label in build.tests and label in build.failures:
            build.tests[label] = build.failures.pop(label)
        target = build.tests.get(label) or build.failures.get(label)
        if target and causes and label not in causes:
            target.needs, target.error = causes, f"It needs {', '.join(causes[:3])}."

    # When a toolchain or a repository fails, Bazel's events name no cause for the targets that need it.
    fallback = "Bazel names no cause for this target."
    if build.other_errors:
        fallback += f" Its first error was:\n{scanner.bazel_message(build.other_errors[0]).text}"
    for target in (*build.failures.values(), *build.tests.values()):
        if target.status == "unbuilt" and not (target.error or target.log_tail.strip()):
            target.error = fallback


def _build_symptoms(
    target: Target, build: Build, failed_downloads: Sequence[downloads.Download], found: RunSymptoms
) -> Counter[str]:
    """Return what a target is blocked by, or what each of its failed actions printed."""
    for label in target.needs:
        found.add("needs", label)
    logs = build.action_logs.get(target.label, {})
    for output, log in logs.items():
        found.add("error", f"{output} is not made")
        if log:
            found.add_build_log(log)
    if not (target.needs or target.log_tail.strip()):
        found.add("error", text=target.error)
    found.note_machine_faults()
    # Bazel names no cause for the targets that need a module extension.
    is_blocked = any(label.startswith("//external:") for label in (target.label, *target.needs))
    if failed_downloads and (is_blocked or not (target.needs or logs)):
        found.add_whole(symptoms.NETWORK if downloads.are_transient(failed_downloads) else symptoms.MACHINE)
    return found.counts


def _set_error(target: Target, excerpt: Excerpt) -> None:
    """Keep the first error."""
    if not target.error:
        target.error, target.file, target.line = excerpt.text, excerpt.file, excerpt.line


class _JunitFiles:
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
                yield path, (status.st_ino, status.st_size, changed_ns(path))

    def _matches(self, pattern: str) -> Iterator[Path]:
        whole = self._context.root / self._context.environment.fill(pattern)
        # Search from the deepest folder that exists, as a folder's own name may look like a glob.
        folder = next(parent for parent in whole.parents if parent.is_dir())
        return folder.glob(str(whole.relative_to(folder)))
