"""When a lesson about memory holds, and what goes into one."""

import json
import math
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from tfci.execution import timed_calls
from tfci.execution.context import BazelTimes
from tfci.execution.memory.policy import Habit
from tfci.record import MemoryLesson, RunRecord
from tfci.runs.memory_lessons import MOST_LARGE, MOST_LESSONS
from tfci.util.files import digest

_WEEK_NS = 7 * 24 * 3600 * 10**9


def key_of(record: RunRecord, step: str, limit: int, cores: int) -> str:
    """Hash all that a lesson depends on, apart from the code."""
    # In steps of 4%, since two machines of one kind differ by what their kernels reserve.
    size = round(16 * math.log2(limit)) if limit else 0
    facts = [record.invocation.job, step, record.inputs.fingerprint, record.inputs.image, size, cores]
    return digest(json.dumps(facts).encode())[:16]


def recall(record: RunRecord, key: str, full_width: int) -> Habit | None:
    """Return how a step should begin. Each week in which the code has changed, it tries more jobs again."""
    lesson = next((one for one in record.memory if one.key == key), None)
    if lesson is None:
        return None
    habit = Habit(min(lesson.jobs, full_width), lesson.large, min(lesson.large_jobs, full_width))
    is_other_code = not lesson.tree or lesson.tree != record.tree.id
    # A runner with a wrong clock may have dated it in the future.
    if is_other_code and abs(time.time_ns() - lesson.learnt_ns) > _WEEK_NS:
        jobs = min(full_width, habit.jobs + math.ceil(habit.jobs / 3))
        large_jobs = min(jobs, 2 * habit.large_jobs) if habit.large else jobs
        habit = Habit(jobs, habit.large if large_jobs < jobs else (), large_jobs)
        learn(record, key, habit)
    return habit if habit.large or habit.jobs < full_width else None


def learn(record: RunRecord, key: str, habit: Habit) -> None:
    """Put a lesson into a run's record, in place of the one that it had."""
    lesson = MemoryLesson(key, *habit, record.tree.id, time.time_ns())
    if len(lesson.large) > MOST_LARGE:  # So many are not rare.
        jobs = max(lesson.large_jobs, lesson.jobs // 2)
        lesson = replace(lesson, jobs=jobs, large=lesson.large[-MOST_LARGE:])
    record.memory = [lesson, *(one for one in record.memory if one.key != key)][:MOST_LESSONS]


def lookalikes(calls: Sequence[BazelTimes], large: Collection[str]) -> list[str]:
    """Return the targets that took about as long as the large ones.

    The kernel spares one of the large actions that meet, and others never meet. Bazel does not say how much
    memory they used, so their time is the only sign that the next run should keep them apart too.
    """
    timed = filter(None, map(timed_calls.read, calls))
    longest: dict[str, float] = {}
    for span in (span for call in timed for span in call.trace.slowest_actions if span.label):
        longest[span.label] = max(span.seconds, longest.get(span.label, 0))
    least = min((longest[label] for label in large if label in longest), default=math.inf)
    return [label for label, seconds in longest.items() if seconds >= 0.7 * least and label not in large]
