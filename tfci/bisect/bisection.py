"""A bisection from start to answer."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import filelock

from tfci.answer import Answer, Standing
from tfci.bisect.history import History
from tfci.bisect.journal import Hunt, Journal, Search
from tfci.bisect.judging import NoAnswer
from tfci.bisect.probes import Prober, request_of, take_snapshot
from tfci.bisect.strategy import Strategy
from tfci.checkout import Checkout, Repository
from tfci.errors import Interrupted, TfciError, UsageError
from tfci.execution import signals, turns
from tfci.execution.reruns import repeat_command, selecting
from tfci.files import remove_tree
from tfci.jobs.planning import SHELL_COMMAND
from tfci.profiles.config import Config
from tfci.report.bisection import Watcher

RESUME = "`tfci bisect --resume` goes on from here."
_JOURNAL = "journal.jsonl"


def repository_of(checkout: Checkout) -> Repository:
    if not checkout.repository:
        raise UsageError(f"{checkout.root} is not a git checkout.")
    return checkout.repository


@contextmanager
def alone(checkout: Checkout) -> Iterator[None]:
    lock = turns.lock_of(f"{checkout.key}-bisect")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(f"Another bisection is running in {checkout.root}.") from None
    try:
        yield
    finally:
        lock.release()


def open_journal(checkout: Checkout) -> Journal:
    return Journal.open(_folder(checkout) / _JOURNAL)


def start(config: Config, hunt: Hunt, watcher: Watcher) -> Journal:
    folder = _folder(config.checkout)
    if _is_unfinished(config.checkout):
        remove_tree(kept := folder.with_name("bisect-previous"))
        folder.rename(kept)
        watcher.warn(
            f"An unfinished bisection was moved to {kept}. Move it back to {folder.name} to resume it."
        )
    remove_tree(folder)
    for old in (config.output / "bisect").glob("*"):
        if re.fullmatch(r"\d{3,}-[0-9a-f]{12}", old.name):
            remove_tree(old)
    take_snapshot(config, hunt, folder)
    masked = config.masker.knowing(hunt.arguments).data(hunt)
    return Journal.start(folder / _JOURNAL, masked, is_masked=masked != hunt)


def run(
    checkout: Checkout,
    hunt: Hunt,
    journal: Journal,
    search: Search,
    environ: Mapping[str, str],
    watcher: Watcher,
) -> Answer:
    """`hunt` is the journal's, with its secrets. However this ends, the watcher gets an answer."""
    history = History(checkout.root, hunt.good, hunt.bad)
    prober = Prober(checkout, repository_of(checkout), hunt, journal.path.parent, environ)
    if search != journal.search:
        journal.add(search=search)

    # What kept an end, or every commit, from giving a result may have been mended since.
    skips = [probe for probe in journal.probes if probe.outcome == "skip"]
    stale = skips if skips == journal.probes else [p for p in skips if p.commit in (hunt.good, hunt.bad)]

    def assess() -> Standing:
        relevant = set(journal.relevant or ())
        probes = [probe for probe in journal.probes if not any(probe is old for old in stale)]
        return Strategy(history, probes, relevant, search.confidence, journal.search.flaky).standing()

    def conclude(standing: Standing) -> Answer:
        answer = _answer(standing, journal, history, prober.main, hunt)
        watcher.concluded(answer := prober.main.masker.knowing(hunt.arguments).data(answer), prober.folder)
        return answer

    try:
        prober.prepare(watcher)
        if journal.relevant is None:
            journal.add(relevant=prober.relevant(history))
        watcher.began(history.line, journal.relevant or (), journal.probes)
        while commit := (standing := assess()).next_commit:
            if len(journal.probes) >= search.max_probes:
                more = "`tfci bisect --resume --max-probes N` goes on."
                return conclude(
                    replace(standing, message=f"It stopped at {search.max_probes} probes. {more}")
                )
            if standing.flaky and not journal.search.flaky:
                watcher.warn(
                    "A result contradicts an earlier one, so the test is flaky. The flaky search takes over."
                )
            watcher.probing(standing, history.describe([commit])[commit], journal.probes)
            probe = prober.probe(commit, len(journal.probes) + 1, watcher.during_probe)
            with signals.shielded():
                journal.add(probe=replace(probe, flaky=standing.flaky))
            watcher.probed(probe)
    except NoAnswer as reason:
        return conclude(replace(assess(), verdict="undecided", message=str(reason)))
    except (TfciError, Interrupted):
        with signals.shielded():
            conclude(replace(assess(), verdict="undecided", message=f"It was cut short. {RESUME}"))
        raise
    journal.add(verdict=standing.verdict)
    return conclude(standing)


def _answer(standing: Standing, journal: Journal, history: History, config: Config, hunt: Hunt) -> Answer:
    commits = history.describe([*standing.candidates, *(probe.commit for probe in journal.probes)])
    if standing.verdict != "culprit":
        return Answer(standing, journal.probes, commits)
    culprit = standing.candidates[0]
    config = replace(config, profiles=hunt.profiles)
    if hunt.job == SHELL_COMMAND:
        plain = not (config.profiles or config.overrides or config.settings.docker.enable)
        where = [] if plain else ["tfci", "exec", *selecting(config), "--"]
        command = shlex.join([*where, "sh", "-c", *hunt.arguments])
    else:
        command = repeat_command(config, request_of(hunt))
    return Answer(
        standing, journal.probes, commits, history.files(culprit), f"git checkout {culprit[:12]} && {command}"
    )


def _folder(checkout: Checkout) -> Path:
    return checkout.state_dir / "bisect"


def _is_unfinished(checkout: Checkout) -> bool:
    try:
        journal = open_journal(checkout)
    except UsageError:
        return (_folder(checkout) / _JOURNAL).exists()
    return len(journal.probes) > 2 and not journal.finished
