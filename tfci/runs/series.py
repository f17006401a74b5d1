"""Series of runs: those that were asked for in the same words. Every list here is newest first."""

from collections.abc import Sequence

from tfci.result import NOT_NARROWED
from tfci.runs.entries import Entry


def runs_in(entries: Sequence[Entry], checkout: str, commit: str | None) -> list[Entry]:
    """Return a checkout's runs, or in a new one with a restored history, those of its commit."""
    runs = [entry for entry in entries if entry.kind == "run" and entry.scope != "unrelated"]
    own = [entry for entry in runs if entry.checkout == checkout]
    return own or [entry for entry in runs if commit and entry.commit == commit]


def latest_red(runs: Sequence[Entry]) -> Entry | None:
    """Return the latest run that did not pass. One that was stopped or killed is red too."""
    return next((entry for entry in runs if entry.verdict != "passed"), None)


def later_than(run: Entry, runs: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in runs if entry.started_ns > run.started_ns]


def settling_run(red: Entry, runs: Sequence[Entry]) -> Entry | None:
    """Return the later run that passed all that a red run left open, unless its series has failed since."""
    for entry in later_than(red, runs):
        if entry.series == red.series and entry.verdict != "passed":
            return None
        if entry.series == red.series and entry.scope != "part":
            return entry
    return None


def red_before(red: Entry, runs: Sequence[Entry], *, whole: bool = False) -> Entry | None:
    """Return the red run that a narrowed run took a part of, or with `whole`, the last whole one."""
    scopes = NOT_NARROWED if whole else (*NOT_NARROWED, "rest")
    if red.scope in scopes:
        return None
    earlier = (entry for entry in runs if entry.series == red.series and entry.started_ns < red.started_ns)
    found = next((entry for entry in earlier if entry.scope in scopes), None)
    return found if found and found.verdict != "passed" else None
