"""The answer of a bisection, as lines for the terminal and as JSON."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tfci.features.bisect.report import metric
from tfci.features.bisect.result import BisectResult, Bump, Culprit, PackageChange, ReleaseChange, WheelChange
from tfci.features.bisect.search.model import short
from tfci.report.findings import deep_lines, diff_lines
from tfci.report.text import Line, counted

_LISTED = 15
_TITLES = {
    "culprit": "Found the {what}",
    "ambiguous": "Ambiguous: {noun}s that cannot be tested hide the {what}",
    "no-culprit": "No {what}",
    "undecided": "Undecided",
}

Rows = list[tuple[str, str]]


def document(result: BisectResult) -> dict[str, Any]:
    """Return the JSON of `tfci bisect`."""
    searches, deciding = result.searches, result.deciding
    has_answer = deciding is result and result.culprit
    confidences = [one.state.confidence for one in searches if one.culprit] if has_answer else []
    measured = [one for one in confidences if one is not None]
    sentences = (text for one in searches for text in (*summary(one), *one.notes))
    fields: dict[str, Any] = {
        "schema": 1,
        "verdict": result.verdict,
        "culprit": result.culprits[0].commit.sha if has_answer else None,
        "candidates": list(deciding.state.candidates),
        "confidence": math.prod(measured) if measured else deciding.state.confidence,
        "probes": sum(len(one.probes) + len(one.controls) for one in searches),
        "runs": sum(one.runs for one in searches),
        "culprits": [entry for one in result.culprits for entry in _culprit_documents(result, one)],
        "flaky": list(result.flaky_tests),
        "unexplained": list({**result.unexplained, **deciding.unexplained}),
        "message": "\n".join(filter(None, sentences)),
    }
    if result.metric:
        fields["metric"] = metric.document(result)
    if result.package:
        fields["releases"] = list(map(_release_document, result.releases))
    return fields


def _culprit_documents(result: BisectResult, culprit: Culprit) -> Iterator[dict[str, Any]]:
    """Yield a culprit once for each of its inner culprits."""
    bumps = [{**asdict(bump), "command": bump.command or None} for bump in _all_bumps(culprit)]
    for tests, inner in _causes(culprit):
        fields = {"commit": culprit.commit.sha, "tests": tests, **metric.step_document(result, culprit.step)}
        if bumps:
            fields["bumps"] = bumps
        if inner:
            fields["inner"] = inner
        yield fields


def _causes(culprit: Culprit) -> Iterator[tuple[list[str], dict[str, Any] | None]]:
    """Yield each of a culprit's inner culprits with its tests, and then the tests that have none."""
    left, has_inner = list(culprit.tests), False
    for result in culprit.inside:
        for one in result.culprits:
            for tests, deeper in _causes(one):
                inner = {"name": result.dependency, "commit": one.commit.sha}
                yield tests, {**inner, "inner": deeper} if deeper else inner
            left, has_inner = [test for test in left if test not in one.tests], True
    if left or not has_inner:
        yield left, None


def _all_bumps(culprit: Culprit) -> list[Bump]:
    """Return a culprit's bumps, and then those of the culprits inside it."""
    inner = (one for result in culprit.inside for one in result.culprits)
    return [*culprit.bumps, *(bump for one in inner for bump in _all_bumps(one))]


def bump_rows(culprit: Culprit) -> Rows:
    """Return the pins that a culprit changes, and the commands that go into them."""
    rows = _listed(
        "Bumps", [f"{one.name} from {short(one.old)} to {short(one.new)}" for one in culprit.bumps]
    )
    return rows + _listed("Next", [one.command for one in culprit.bumps if one.command])


def _release_document(release: ReleaseChange) -> dict[str, Any]:
    return {
        "old": release.old,
        "new": release.new,
        "dependencies": list(map(asdict, release.others)),
        "old_commit": release.old_commit or None,
        "new_commit": release.new_commit or None,
        "command": release.command or None,
    }


def title(result: BisectResult) -> str:
    if not result.dependency:
        return _outcome(result)
    outcome = "the cause is not here" if result.is_cleared and not result.culprits else _outcome(result)
    return f"Inside {result.dependency}: {outcome[0].lower()}{outcome[1:]}"


def _outcome(result: BisectResult) -> str:
    what, count = "fix" if result.is_fix else "culprit", len(result.culprits)
    if result.unexplained and count:
        return f"Explained only in part: {counted(len(result.unexplained), 'test')} left"
    if count > 1 and result.culprit:
        return f"Found {count} {'fixes' if result.is_fix else 'culprits'}"
    return _TITLES[result.state.verdict].format(what=what, noun=result.noun)


def summary(result: BisectResult) -> list[str]:
    """Return the sentences that go under the title."""
    return list(filter(None, [result.state.message, *metric.sentences(result)]))


def describe_confidence(result: BisectResult, confidence: float | None) -> str:
    if confidence is None:
        return f"not measured: this assumed {'an exact number' if result.metric else 'a steady test'}"
    return (
        f"{min(confidence, 0.999):.1%}, by the {'noise that was seen' if result.metric else 'flaky search'}"
    )


def lines(result: BisectResult) -> Iterator[Line]:
    """Yield the verdict, each culprit with its tests, and then the tests that have none."""
    state = result.state
    probes = counted(len(result.probes) + len(result.controls), "probe")
    heading = f"{title(result)}, after {probes} and {counted(result.runs, 'run')}."
    yield [(heading, "bold green" if result.culprit else "bold yellow")]
    if sentences := summary(result):
        # A test's own reason is shown beside it, below.
        message = "\n".join(sentences).removeprefix(next(iter(result.unexplained.values()), "")).strip()
        yield from ([(text, "")] for text in message.splitlines())
    elif state.verdict == "no-culprit" and not state.problem:
        yield [("It fails about as often at the good end as at the bad one.", "")]
    for index, culprit in enumerate(result.culprits):
        if index:
            yield []
        yield from _rows(_culprit_rows(result, culprit))
        if culprit.wheel:
            yield []
            yield from wheel_lines(culprit.wheel)

    rows = _closing_rows(result)
    if rows and result.culprits:
        yield []
    yield from _rows(rows)


def wheel_lines(change: WheelChange) -> Iterator[Line]:
    yield from diff_lines(change.files)
    yield from deep_lines(change.charts, change.notes)


def release_rows(release: ReleaseChange) -> Rows:
    """Return what else differs between two versions, and the way on to their commits."""
    others = list(map(_describe_package, release.others)) or ["no other package differs"]
    rows = [("Versions", f"{release.old} to {release.new}"), ("Packages", "\n".join(others))]
    if release.command:
        rows.append(("Commits", f"{release.old_commit}..{release.new_commit}"))
        rows.append(("Next", release.command))
        rows.append(("", "Run that in a checkout. A command there must build and install the commit itself."))
    elif release.new_commit and release.old_commit == release.new_commit:
        rows.append(("Commits", f"both were built from {release.new_commit}"))
    return rows


def _describe_package(change: PackageChange) -> str:
    if change.old and change.new:
        return f"{change.name} {change.old} to {change.new}"
    return f"{change.name} {change.old or change.new} was {'added' if change.new else 'removed'}"


def _culprit_rows(result: BisectResult, culprit: Culprit) -> Rows:
    commit = culprit.commit
    rows = [
        ("Commit", commit.sha),
        ("Author", f"{commit.author}, {commit.date}"),
        ("Subject", commit.subject),
    ]
    if result.package:
        rows = [("Version", f"{result.package} {commit.sha}")]
    if culprit.step:
        rows += metric.step_rows(result, culprit.step)
    return [
        *rows,
        *_listed("Tests", list(culprit.tests)),
        ("Error", culprit.error),
        *_listed("Files", list(culprit.files)),
        ("Confidence", describe_confidence(result, culprit.confidence)),
        ("Reproduce", culprit.reproduce),
        *bump_rows(culprit),
    ]


def _closing_rows(result: BisectResult) -> Rows:
    state = result.state
    rows = _listed("Flaky", [f"{label} fails as often at the good end" for label in result.flaky_tests])
    rows += _listed("Unexplained", [f"{label}: {why}" for label, why in result.unexplained.items()])
    if state.verdict == "ambiguous":
        rows += [("Candidate", f"{short(sha)} {result.commits[sha].subject}") for sha in state.candidates]
        if step := result.hidden_step:
            rows += metric.step_rows(result, step)
    elif state.verdict == "undecided" and not state.problem:
        rows.append(("Suspects", counted(len(state.candidates), result.noun)))
    if state.verdict == "ambiguous" or (
        state.confidence is not None and not (result.culprit or state.problem)
    ):
        rows.append(("Confidence", describe_confidence(result, state.confidence)))
    for release in result.releases:
        rows += release_rows(release)
    return rows + [("Note", note) for note in result.notes]


def _listed(name: str, texts: list[str]) -> Rows:
    if len(texts) > _LISTED:
        texts = [*texts[:_LISTED], f"and {len(texts) - _LISTED:,} more"]
    return [("" if index else name, text) for index, text in enumerate(texts)]


def _rows(rows: Rows) -> Iterator[Line]:
    for name, text in rows:
        for index, part in enumerate(text.split("\n") if text else ()):
            yield [(f"{'' if index else name:<10} ", "dim"), (part, "")]
