"""Giving each target that failed its real error, and each failed test its failed cases."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from tfci.bazel import messages, test_cases
from tfci.bazel.build_events import Build
from tfci.bazel.test_xml import read_cases
from tfci.diagnostics import symptoms
from tfci.diagnostics.excerpt import Excerpt
from tfci.diagnostics.scanner import Scanner
from tfci.execution.context import RunContext
from tfci.result import MOST_FAILED_CASES, Attempt, Case, FailedCase, Failure, Target


def explain(context: RunContext, build: Build) -> None:
    """Find the errors of all that failed in a build, and keep their logs."""
    scanner = Scanner(context.root, context.events.masker)
    notable = [test for test in build.tests.values() if test.status not in ("passed", "skipped")]
    wanted = {target.label: target.log for target in notable}
    for test in notable:
        _explain_test(test, scanner)
    missing = [test for test in notable if not context.kept_files.keep(test)]
    if missing:
        context.events.warn(
            f"The logs of {len(missing):,} of the failed tests are not on this machine, such as "
            f"{wanted[missing[0].label]}. Bazel did not download them, or keeps its output in a folder "
            "that only the container sees."
        )
    for failure in build.failures.values():
        context.kept_files.keep(failure)
    _explain_unbuilt(build, scanner)


def unexplained_error(context: RunContext) -> str:
    """Return Bazel's first error that belongs to no target, such as one in a BUILD or MODULE.bazel file."""
    build = context.last_build
    scanner = Scanner(context.root, context.events.masker)
    errors = build.other_errors if build else []
    if not (build and build.complete):
        errors = [error for error in messages.errors(context.events.tail) if not messages.subject(error)]
    explained = [target.error for target in context.result.failures[:100] if target.error]
    for error in errors:
        text = scanner.bazel_message(error).text
        if not any(known in text or text in known for known in explained):
            return text
    return ""


def record_cases(context: RunContext, suite: str, cases: Sequence[Case], *, has_failed: bool = False) -> None:
    """Add a test that is no Bazel target, such as a bats file. It may have failed outside its cases."""
    if not cases:
        return
    masker = context.events.masker
    failed = has_failed or any(case.failures for case in cases)
    # A label is not masked later, and this one may be the text of a command.
    test = Target(masker.text(suite), "failed" if failed else "passed", cases=list(cases))
    test.seconds = sum(case.seconds for case in cases)
    _explain_cases(test, Scanner(context.root, masker))
    if failed and not test.failed_case_count:
        test.log_tail = context.events.tail
    context.result.tests.append(test)


def _explain_test(test: Target, scanner: Scanner) -> None:
    """Find a test's failed cases in its XML. Where a shard wrote none, as after a crash, its log tells."""
    test.spread = test_cases.spread(test)
    names: set[str] = set()
    counts: Counter[str] = Counter()
    by_run = attrgetter("run")
    for _, attempts in groupby(sorted(test_cases.failed_attempts(test), key=by_run), by_run):
        found = (name for attempt in attempts for name in _explain_attempt(test, attempt, scanner, names))
        counts.update(dict.fromkeys(found).keys())  # Once for a run, however many of its shards show it.
    test.symptoms = counts
    if test.status == "timeout":
        test.error = ""  # The end of the log tells where it hung.


def _explain_attempt(test: Target, attempt: Attempt, scanner: Scanner, names: set[str]) -> list[str]:
    """Add an attempt's failed cases to its test, and return its symptoms."""
    found = []
    for case in _failed_in_xml(attempt):
        found.append(symptoms.symptom("case", scanner.clean(case.full_name)))
        _add_case(test, case, scanner, names)
    if found:
        return found
    excerpts = scanner.test_log(attempt.log)
    _explain_from_log(test, excerpts, names)
    return _symptoms_in_log(test, attempt, excerpts, scanner)


def _explain_cases(test: Target, scanner: Scanner) -> None:
    """Find the failed cases of a test that holds its cases itself."""
    names: set[str] = set()
    for case in test.cases:
        if case.failures:
            _add_case(test, case, scanner, names)
            test.symptoms[symptoms.symptom("case", scanner.clean(case.full_name))] = 1


def _failed_in_xml(attempt: Attempt) -> Iterator[Case]:
    return (case for case in read_cases(attempt.xml) if case.failures and not case.is_placeholder)


def _add_case(test: Target, case: Case, scanner: Scanner, names: set[str]) -> None:
    if case.full_name in names:
        return  # It failed in another run too.
    names.add(case.full_name)
    test.failed_case_count += 1
    if len(test.failed_cases) < MOST_FAILED_CASES:
        excerpt = scanner.failure(case.failures[0])
        file, line = (excerpt.file, excerpt.line) if excerpt.file else (scanner.clean(case.file), case.line)
        test.failed_cases.append(FailedCase(case.full_name, excerpt.text, file or None, line))
        _set_error(test, Excerpt(excerpt.text, file, line))


def _symptoms_in_log(
    test: Target, attempt: Attempt, excerpts: Sequence[Excerpt], scanner: Scanner
) -> list[str]:
    """Return the symptoms of an attempt whose XML names no failed case."""
    cases = [symptoms.symptom("case", one.case) for one in excerpts if one.case]
    if test.status == "timeout":
        return [*cases, symptoms.TIMEOUT]
    errors = [symptoms.symptom("error", one.text) for one in excerpts if not one.case]
    if cases:
        return [*cases, *errors, symptoms.NO_XML]
    return errors or symptoms.in_output(scanner.tail(attempt.log))


def _explain_from_log(test: Target, excerpts: Sequence[Excerpt], names: set[str]) -> None:
    for excerpt in excerpts:
        _set_error(test, excerpt)
        if excerpt.case and excerpt.case not in names:
            names.add(excerpt.case)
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
        if target.status == "unbuilt":
            target.symptoms = dict.fromkeys(_build_symptoms(target, scanner), 1)


def _build_symptoms(target: Target, scanner: Scanner) -> list[str]:
    if target.needs:
        return [symptoms.symptom("needs", label) for label in target.needs]
    # A change can add an error behind the first one.
    later_errors = [line for line in scanner.clean(target.log_tail).splitlines() if "error:" in line]
    if later_errors or target.error:
        return [symptoms.symptom("error", text) for text in later_errors or [target.error]]
    return symptoms.in_output(scanner.tail(target.log or ""))


def _set_error(target: Target, excerpt: Excerpt) -> None:
    """Keep the first error."""
    if not target.error:
        target.error, target.file, target.line = excerpt.text, excerpt.file, excerpt.line
