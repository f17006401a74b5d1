"""Grouping failed targets, so that an error which many share is shown once."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tfci.report.text import last_lines, plain
from tfci.result import Target

_TAIL_LINES = 8
_NAMES_SHOWN = 50
_ERROR_WORDS = re.compile(r"[Ee]rror\b|Sanitizer|^E   |incompatible")


@dataclass
class FailureGroup:
    """The targets that failed with one error, and those that could not be built because of them."""

    targets: list[Target]
    blocked: list[Target] = field(default_factory=list)

    @property
    def first(self) -> Target:
        return self.targets[0]


def grouped(targets: Sequence[Target]) -> list[FailureGroup]:
    """Return the groups in the order of their first targets."""
    causes = {target.label for target in targets if not target.needs}
    groups: dict[tuple[str, str], FailureGroup] = {}
    group_of: dict[str, FailureGroup] = {}
    blocked = []
    for target in targets:
        if cause := next((label for label in target.needs if label in causes), None):
            blocked.append((cause, target))
            continue
        key = (target.status, "\n".join(error_lines(target, _TAIL_LINES)) or target.label)
        group = group_of[target.label] = groups.setdefault(key, FailureGroup([]))
        group.targets.append(target)
    for cause, target in blocked:
        group_of[cause].blocked.append(target)
    return list(groups.values())


def error_lines(target: Target, tail_lines: int) -> list[str]:
    """Return a target's error, or if none was recognised, the end of its log."""
    if target.error:
        return last_lines(target.error, len(target.error))
    return last_lines(target.log_tail, tail_lines)


def gist(target: Target) -> str:
    """Return one line about a failure: its first case, and the line of its error that says the most."""
    lines = [line.strip() for line in error_lines(target, 1)]
    error = next((line for line in lines if _ERROR_WORDS.search(line)), " ".join(lines))
    return f"{case_names(target, 1)}: {error}" if target.failed_cases else error


def some_of(names: Iterable[str], count: int, most: int) -> str:
    """List the first of `count` names, and say how many more there are."""
    shown = [plain(name)[:200].replace("\n", " ") for name, _ in zip(names, range(most), strict=False)]
    if count > len(shown):
        shown.append(f"and {count - len(shown):,} more")
    return ", ".join(shown)


def labels(targets: Sequence[Target], most: int) -> str:
    return some_of((target.label for target in targets), len(targets), most)


def case_names(target: Target, most: int) -> str:
    return some_of((case.name for case in target.failed_cases), target.failed_case_count, most)


def description_lines(group: FailureGroup, tail_lines: int) -> Iterator[str]:
    """Yield a group's error, its failed cases, and the other targets that it concerns."""
    target = group.first
    yield from error_lines(target, tail_lines)
    if target.spread:
        yield f"It failed in {target.spread}."
    if target.failed_cases:
        yield f"Failed cases: {case_names(target, _NAMES_SHOWN)}"
    if others := group.targets[1:]:
        yield f"The same error: {labels(others, _NAMES_SHOWN)}"
    if group.blocked:
        yield f"Not built because of it: {labels(group.blocked, _NAMES_SHOWN)}"
