"""Adding up the executed actions of each cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfci.rebuilds import hiding
from tfci.rebuilds.builds import Reason
from tfci.result import Cause, Rebuild, Result

_NOT_RECORDED = (
    "This machine has no log of them. One is kept where the job ran, if Bazel is 7.4 or later and was asked "
    "for no execution log in another format."
)
_NAMED_BY_TARGET = ("new", "uncacheable", "failed")
_EXTERNAL = re.compile(r"(external|\.\.)/[^/]+")
_MOST_CAUSES = 100
_TARGETS_NAMED = 3
_LONGEST_TEXT = 400


class Executed(NamedTuple):
    """An executed action, with its root cause."""

    label: str
    seconds: float
    reason: Reason


@dataclass
class _Share:
    """The actions of one cause."""

    actions: int = 0
    reasons: dict[Reason, float] = field(default_factory=lambda: defaultdict(float))  # With their seconds.
    targets: dict[str, float] = field(default_factory=lambda: defaultdict(float))


def tally(actions: Iterable[Executed], unlogged: int) -> list[Cause]:
    """Return the causes of some actions, and of a number that have no log."""
    shares: dict[tuple[str, str], _Share] = defaultdict(_Share)
    for label, seconds, reason in actions:
        share = shares[reason.kind, _group_of(reason)]
        share.actions += 1
        share.reasons[reason] += seconds
        share.targets[label] += seconds
    return _ranked([*(_cause(group, share) for (_, group), share in shares.items()), *_unlogged(unlogged)])


def of_parts(results: Sequence[Result]) -> Rebuild | None:
    """Add up the causes of some runs that are parts of one."""
    rebuilds = [result.rebuild for result in results if result.rebuild]
    found = [cause for rebuild in rebuilds for cause in rebuild.causes]
    found += _unlogged(sum(result.cache.executed for result in results if not result.rebuild))
    joined: dict[tuple[str, str], Cause] = {}
    for cause in sorted(found, key=lambda cause: -cause.seconds):
        key = (cause.kind, "" if cause.kind in _NAMED_BY_TARGET else cause.name)
        total = joined.setdefault(key, replace(cause, actions=0, seconds=0))
        total.actions, total.seconds = total.actions + cause.actions, round(total.seconds + cause.seconds, 3)
    against = dict.fromkeys(run for rebuild in rebuilds for run in rebuild.against)
    return Rebuild(_ranked(joined.values()), list(against)) if rebuilds else None


def _ranked(causes: Iterable[Cause]) -> list[Cause]:
    """Return some causes, the costliest first, and not too many."""
    ranked = sorted(causes, key=lambda cause: (-cause.seconds, -cause.actions, cause.name))
    ranked[_MOST_CAUSES:] = _by_kind(ranked[_MOST_CAUSES:])
    return sorted(ranked, key=lambda cause: -cause.seconds)


def _unlogged(count: int) -> list[Cause]:
    return [Cause("unexplained", "not recorded", count, 0, _NOT_RECORDED)] if count else []


def _group_of(reason: Reason) -> str:
    """Return what the reasons of one cause share. One update of a repository changes many of its files."""
    if reason.kind in _NAMED_BY_TARGET:
        return ""
    external = _EXTERNAL.match(reason.name) if reason.kind in ("source", "tool") else None
    return external[0] if external else reason.name


def _cause(group: str, share: _Share) -> Cause:
    reason = max(share.reasons, key=share.reasons.__getitem__)
    if (count := len({one.name for one in share.reasons})) > 1 and group:
        reason = Reason(reason.kind, group, f"At least {count:,} of its files differ, such as {reason.name}.")
    targets = sorted(share.targets, key=lambda label: -share.targets[label])[:_TARGETS_NAMED]
    name, detail, origin = map(_shown, (reason.name, reason.detail, reason.origin))
    return Cause(
        reason.kind, name, share.actions, round(sum(share.targets.values()), 3), detail, origin, targets
    )


def _by_kind(causes: Sequence[Cause]) -> list[Cause]:
    """Join the many small causes of each kind."""
    joined = []
    for kind, count in Counter(cause.kind for cause in causes).items():
        own = [cause for cause in causes if cause.kind == kind]
        seconds = round(sum(cause.seconds for cause in own), 3)
        joined.append(
            own[0] if count == 1 else Cause(kind, f"{count:,} others", sum(c.actions for c in own), seconds)
        )
    return joined


def _shown(text: str) -> str:
    text = hiding.without_seals(text).replace("\n", " ")
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
