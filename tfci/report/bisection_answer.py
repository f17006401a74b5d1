"""The answer of a bisection, as lines for the terminal and as JSON."""

from collections.abc import Iterator
from typing import Any

from tfci.bisect.result import BisectResult, Culprit
from tfci.report.text import Line, counted

_LISTED = 15
_TITLES = {
    "culprit": "Found the {what}",
    "ambiguous": "Ambiguous: commits that cannot be tested hide the {what}",
    "no-culprit": "No {what}",
    "undecided": "Undecided",
}


def document(result: BisectResult) -> dict[str, Any]:
    """Return the JSON of `tfci bisect`."""
    return {
        "schema": 1,
        "verdict": result.state.verdict,
        "culprit": result.culprit.sha if result.culprit else None,
        "candidates": list(result.state.candidates),
        "confidence": result.state.confidence,
        "probes": len(result.probes),
        "runs": result.runs,
        "culprits": [{"commit": one.commit.sha, "tests": list(one.tests)} for one in result.culprits],
        "flaky": list(result.flaky_tests),
        "unexplained": list(result.unexplained),
        "message": "\n".join(filter(None, [result.state.message, *result.notes])),
    }


def title(result: BisectResult) -> str:
    what, count = "fix" if result.is_fix else "culprit", len(result.culprits)
    if result.unexplained and count:
        return f"Explained only in part: {counted(len(result.unexplained), 'test')} left"
    if count > 1 and result.culprit:
        return f"Found {count} {'fixes' if result.is_fix else 'culprits'}"
    return _TITLES[result.state.verdict].format(what=what)


def describe_confidence(confidence: float | None) -> str:
    if confidence is None:
        return "not measured: this assumed a steady test"
    return f"{min(confidence, 0.999):.1%}, by the flaky search"


def lines(result: BisectResult) -> Iterator[Line]:
    """Yield the verdict, each culprit with its tests, and then the tests that have none."""
    state = result.state
    heading = (
        f"{title(result)}, after {counted(len(result.probes), 'probe')} and {counted(result.runs, 'run')}."
    )
    yield [(heading, "bold green" if result.culprit else "bold yellow")]
    if state.message:
        # A test's own reason is shown beside it, below.
        message = state.message.removeprefix(next(iter(result.unexplained.values()), "")).strip()
        yield from ([(text, "")] for text in message.splitlines())
    elif state.verdict == "no-culprit" and not state.problem:
        yield [("It fails about as often at the good end as at the bad one.", "")]
    for index, culprit in enumerate(result.culprits):
        if index:
            yield []
        yield from _rows(_culprit_rows(culprit))

    rows = _listed("Flaky", [f"{label} fails as often at the good end" for label in result.flaky_tests])
    rows += _listed("Unexplained", [f"{label}: {why}" for label, why in result.unexplained.items()])
    if state.verdict == "ambiguous":
        rows += [("Candidate", f"{sha[:12]} {result.commits[sha].subject}") for sha in state.candidates]
    elif state.verdict == "undecided" and not state.problem:
        rows.append(("Suspects", counted(len(state.candidates), "commit")))
    if state.verdict == "ambiguous" or (
        state.confidence is not None and not (result.culprit or state.problem)
    ):
        rows.append(("Confidence", describe_confidence(state.confidence)))
    rows += [("Note", note) for note in result.notes]
    if rows and result.culprits:
        yield []
    yield from _rows(rows)


def _culprit_rows(culprit: Culprit) -> list[tuple[str, str]]:
    commit = culprit.commit
    return [
        ("Commit", commit.sha),
        ("Author", f"{commit.author}, {commit.date}"),
        ("Subject", commit.subject),
        *_listed("Tests", list(culprit.tests)),
        ("Error", culprit.error),
        *_listed("Files", list(culprit.files)),
        ("Confidence", describe_confidence(culprit.confidence)),
        ("Reproduce", culprit.reproduce),
    ]


def _listed(name: str, texts: list[str]) -> list[tuple[str, str]]:
    if len(texts) > _LISTED:
        texts = [*texts[:_LISTED], f"and {len(texts) - _LISTED:,} more"]
    return [("" if index else name, text) for index, text in enumerate(texts)]


def _rows(rows: list[tuple[str, str]]) -> Iterator[Line]:
    for name, text in rows:
        for index, part in enumerate(text.split("\n") if text else ()):
            yield [(f"{'' if index else name:<10} ", "dim"), (part, "")]
