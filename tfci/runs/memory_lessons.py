"""Finding what earlier runs of a job have learnt about memory, here or in the shared history."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

from tfci.errors import TfciError
from tfci.events import Notifier
from tfci.profiles.config import Config
from tfci.record import MemoryLesson, RunRecord
from tfci.runs.record_file import has_lessons_in
from tfci.runs.store import HistoryStore

MOST_LESSONS, MOST_LARGE = 8, 100
# A run that ends before its first build hands nothing on, and nor do runs that overlap.
_RUNS_SEARCHED = 10


def earlier_runs(config: Config, fingerprint: str, notifier: Notifier, *, may_fetch: bool) -> list[RunRecord]:
    """Return the latest records that have lessons, newest first.

    Only a machine that has never run the job fetches the shared history.
    """
    folders = []
    with contextlib.suppress(TfciError, OSError):  # The run's recording reports a faulty history.
        history = HistoryStore(config.history, notifier.warn)
        folders = history.latest_folders(fingerprint, _RUNS_SEARCHED)
        if folder := next((one for one in folders if has_lessons_in(history.runs / one)), None):
            return list(filter(None, [history.record_in(folder)]))
    remote = config.settings.history.remote
    if folders or not (remote and may_fetch):
        return []
    from tfci.runs import shared

    try:
        records = shared.with_lessons(config.checkout.root, remote, fingerprint, _RUNS_SEARCHED)
    except (TfciError, OSError) as error:
        notifier.info(f"The shared history cannot tell whether this job has lacked memory before. {error}")
        return []
    return [record for record in records if record.project == config.checkout.project]


def joined(records: Iterable[RunRecord]) -> list[MemoryLesson]:
    """Return one lesson for each key, newest first.

    The newest stands. If others are of the same code, as those of shards are, it is as cautious as any.
    """
    by_key: dict[str, MemoryLesson] = {}
    lessons = (lesson for record in records for lesson in record.memory)
    for lesson in sorted(lessons, key=lambda lesson: -lesson.learnt_ns):
        newest = by_key.setdefault(lesson.key, lesson)
        if lesson.tree == newest.tree:
            by_key[lesson.key] = replace(
                newest,
                jobs=min(newest.jobs, lesson.jobs),
                large=tuple(dict.fromkeys([*newest.large, *lesson.large]))[:MOST_LARGE],
                large_jobs=min(newest.large_jobs, lesson.large_jobs),
            )
    return list(by_key.values())[:MOST_LESSONS]
