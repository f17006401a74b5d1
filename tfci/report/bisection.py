"""A bisection as the user watches it, and its answer."""

import statistics
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from tfci.answer import Answer, Commit, Probe, Standing
from tfci.events import Listener
from tfci.files import write_atomically
from tfci.report import github, pages
from tfci.report.screen import Screen
from tfci.report.terminal import Notes
from tfci.report.text import Line, counted, short_path, unstyled
from tfci.units import format_duration

_STYLES = {"good": "green", "bad": "red"}
_BARS = "▁▂▃▄▅▆▇█"
_FILES_SHOWN = 15
_TITLES = {
    "culprit": "Found the culprit",
    "ambiguous": "Ambiguous: commits that cannot be tested hide the culprit",
    "no-culprit": "No culprit",
    "undecided": "Undecided",
}


class Watcher(Notes):
    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self.answer: Answer | None = None
        self.during_probe = _NewWarnings(self)
        self._workflow = github.Workflow(screen)
        self._heading: Line = []

    def began(self, line: Sequence[str], relevant: Collection[str], probes: Sequence[Probe]) -> None:
        if github.is_active():
            self._workflow.stop()  # Subjects of commits are anyone's text.
        first = len(set(line).intersection(relevant))
        graph = f" {first:,} of them touch what the targets depend on, and go first." * bool(first)
        done = f" The journal has {counted(len(probes), 'probe')}." * bool(probes)
        self.info(f"Searching {counted(len(line) - 1, 'commit')}.{graph}{done}")

    def probing(self, standing: Standing, commit: Commit, probes: Sequence[Probe]) -> None:
        left = f"{counted(len(standing.candidates), 'commit')} left"
        if standing.flaky:
            left += f", {standing.chances[0]:.0%} that there is no culprit"
        if probes:
            each = statistics.median(probe.seconds for probe in probes)
            left += f", about {format_duration(each * max(standing.probes_left, 1))} to go"
        self.screen.lines([[("     ", ""), (_sparkline(standing.chances), "cyan"), (f" {left}", "dim")]])
        self._heading = [(f"{len(probes) + 1:>3}  {commit.sha[:12]} ", ""), (commit.subject[:60], "dim")]
        began = time.monotonic()
        self.screen.status(lambda: f"Probing {commit.sha[:12]}  {format_duration(time.monotonic() - began)}")

    def probed(self, probe: Probe) -> None:
        self.screen.status(None)
        outcome = (f"{probe.outcome:<5} ", f"bold {_STYLES.get(probe.outcome, 'yellow')}")
        self.screen.lines(
            [[self._heading[0], outcome, (f"{format_duration(probe.seconds):>7}  ", ""), self._heading[1]]]
        )

    def concluded(self, answer: Answer, folder: Path) -> None:
        self.answer = answer
        self.screen.status(None)
        page = folder / "index.html"
        self.screen.lines(
            [[], *_evidence(answer), [], *_verdict(answer), [("Report     ", "dim"), (short_path(page), "")]]
        )
        self._workflow.resume()
        standing = answer.standing
        values = {
            "title": _TITLES[standing.verdict],
            "trust": _trust(standing),
            "evidence": _by_commit(answer),
        }
        write_atomically(
            page,
            pages.render("bisect.html", folder, answer=answer, bars=buckets(standing.chances, 128), **values),
        )
        if github.is_active():
            github.add_summary(iter([f"<pre>{github.inert(unstyled(list(_verdict(answer))))}</pre>"]))
            culprit = answer.culprit.sha if answer.culprit else ""
            github.set_outputs({"verdict": standing.verdict, "culprit": culprit, "output-dir": str(folder)})


class _NewWarnings(Listener):
    """A probe's output goes only to its log. Its warnings are told once."""

    def __init__(self, to: Listener) -> None:
        self._to = to
        self._told: set[str] = set()

    def warn(self, text: str, /) -> None:
        if text not in self._told:
            self._told.add(text)
            self._to.warn(text)


def buckets(chances: Sequence[float], most: int) -> list[float]:
    """The chances of the commits after the good end, summed into at most this many bars."""
    count = len(chances) - 1
    bars = [0.0] * min(most, count)
    for index, chance in enumerate(chances[1:]):
        bars[index * len(bars) // count] += chance
    return bars


def _sparkline(chances: Sequence[float]) -> str:
    bars = buckets(chances, 32)
    top = max(bars) or 1
    return "".join(_BARS[round(bar / top * (len(_BARS) - 1))] if bar > 0.001 else "·" for bar in bars)


def _by_commit(answer: Answer) -> list[tuple[Commit, list[Probe]]]:
    """In the order of the line searched last; commits off it come first."""
    position = {sha: at for at, sha in enumerate(answer.standing.line)}
    probed = sorted(
        dict.fromkeys(probe.commit for probe in answer.probes), key=lambda sha: position.get(sha, -1)
    )
    return [
        (answer.commits[sha], [probe for probe in answer.probes if probe.commit == sha]) for sha in probed
    ]


def _evidence(answer: Answer) -> Iterator[Line]:
    for commit, probes in _by_commit(answer):
        counts = Counter(probe.outcome for probe in probes)
        tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        style = _STYLES.get(probes[0].outcome, "yellow") if len(counts) == 1 else "yellow"
        logs = [short_path(probe.log) for probe in probes if probe.log]
        where = (
            logs[0]
            if len(logs) == 1
            else logs and f"{Path(logs[0]).parent.parent}/*-{commit.sha[:12]}/script.log"
        )
        mark = ">" if commit == answer.culprit else " "
        yield [
            (f"{mark} {commit.sha[:12]}  ", ""),
            (f"{tally:<16}", style),
            (f" {where or probes[-1].reason}", "dim"),
        ]


def _trust(standing: Standing) -> str:
    if standing.confidence is not None:
        return f"{min(standing.confidence, 0.999):.1%}, by the flaky search"
    return "not measured: this assumed a steady test" if standing.verdict in ("culprit", "ambiguous") else ""


def _verdict(answer: Answer) -> Iterator[Line]:
    standing, culprit = answer.standing, answer.culprit
    title = f"{_TITLES[standing.verdict]}, after {counted(len(answer.probes), 'probe')}."
    yield [(title, "bold green" if culprit else "bold yellow")]
    if standing.message:
        yield [(standing.message, "")]
    elif standing.verdict == "no-culprit":
        yield [("It fails about as often at the good end as at the bad one.", "")]
    rows = []
    if culprit:
        more = [f"and {len(answer.files) - _FILES_SHOWN:,} more"] * (len(answer.files) > _FILES_SHOWN)
        rows += [
            ("Commit", culprit.sha),
            ("Author", f"{culprit.author}, {culprit.date}"),
            ("Subject", culprit.subject),
        ]
        rows += [("Files" * (n == 0), name) for n, name in enumerate([*answer.files[:_FILES_SHOWN], *more])]
    elif standing.verdict == "ambiguous":
        rows += [("Candidate", f"{sha[:12]} {answer.commits[sha].subject}") for sha in standing.candidates]
    elif standing.verdict == "undecided":
        rows.append(("Suspects", counted(len(standing.candidates), "commit")))
    rows += [("Confidence", _trust(standing)), ("Reproduce", answer.reproduce)]
    yield from ([(f"{name:<11}", "dim"), (text, "")] for name, text in rows if text)
