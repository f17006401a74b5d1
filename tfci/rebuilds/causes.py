"""From the logs of a run and of earlier ones to the root cause of each executed action.

A log lacks what Bazel's server remembered, so each action is compared with the first of the earlier logs
that has it. A generated input that differs leads on to the action that made it, in whichever build.
"""

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tfci.bazel.execution_log import Action
from tfci.rebuilds.builds import BuildComparison, Reason
from tfci.rebuilds.differences import ActionComparison
from tfci.rebuilds.inputs import InputGraph
from tfci.rebuilds.stored import (
    MOST_LOGS,
    Damaged,
    Header,
    StoredLog,
    configuration_of,
    in_any_configuration,
    in_any_division,
)
from tfci.rebuilds.tally import Executed, tally
from tfci.result import Rebuild

_NO_EARLIER_RUN = Reason(
    "unexplained", "no earlier run", "Neither the history nor cache.dir has a log to compare with."
)
_NOT_IN_EARLIER_LOGS = Reason(
    "unexplained",
    "not in the earlier logs",
    "No run that tfci recorded has built them, but another may have.",
)
_OTHER_KEY = Reason("unexplained", "another key", "The key has changed, in a part that Bazel does not log.")
_IN_FOLDER_NAME = ("compilation_mode", "cpu", "platforms", "platform_suffix")
_NONDETERMINISTIC = (
    "Its action gave other bytes for the same inputs. It may read the time, a random number, or a file or "
    "tool that it does not declare."
)


class TooCostly(Exception):
    """The logs that a comparison needs have more actions than it may read."""


@dataclass(slots=True)
class _Finding:
    """What the comparison has shown of one action."""

    label: str
    is_executed: bool
    seconds: float
    reason: Reason
    has_same_key: bool = False
    same_outputs: Sequence[str] = ()  # As in the earlier build.
    root: Reason | None = None  # Once it is known.


class _Findings(NamedTuple):
    by_output: dict[str, _Finding]
    actions: list[_Finding]
    digests: dict[str, str]  # Of the generated files.


@dataclass
class Tracer:
    """Explains calls of Bazel, among all the `logs` of a project, which are newest first."""

    logs: Sequence[StoredLog]
    root: Path
    against: Sequence[StoredLog] | None = None  # With None, each call is compared with those before it.
    most_actions: float = math.inf  # To read, in all.
    _found: dict[Path, _Findings] = field(default_factory=dict)
    _before: dict[Path, list[StoredLog]] = field(default_factory=dict)
    _used: dict[str, None] = field(default_factory=dict)

    def explain(self, calls: Sequence[StoredLog], executed_spawns: int) -> Rebuild:
        """Return the causes of a run's executed actions, given its logs and Bazel's own count."""
        unlogged = max(0, executed_spawns - sum(call.header.executed_spawns for call in calls))
        found = [(call, one) for call in calls for one in self._findings(call).actions if one.is_executed]
        # Only a later action can show that an earlier one is not deterministic.
        for call, finding in found:
            self._find_root(call, finding)
        executed = (Executed(one.label, one.seconds, one.root or one.reason) for _, one in found)
        own = {call.run for call in calls}
        return Rebuild(tally(executed, unlogged), [run for run in self._used if run not in own])

    def _earlier(self, call: StoredLog) -> list[StoredLog]:
        """Return the logs of the same project before a call, newest first."""
        if call.path not in self._before:
            older = readable([log for log in self.logs if log.ended_ns < call.ended_ns][:MOST_LOGS])
            self._before[call.path] = [log for log in older if log.header.project == call.header.project]
        return self._before[call.path]

    def _baselines(self, call: StoredLog) -> list[StoredLog]:
        """Return the logs to compare a call with, the one that should have saved it most work first."""
        if self.against is not None:
            return list(self.against)
        return sorted(self._earlier(call), key=lambda log: _distance(call.header, log.header))

    def _read(self, log: StoredLog) -> InputGraph:
        self.most_actions -= log.header.actions
        if self.most_actions < 0:
            raise TooCostly
        return InputGraph(log.read())

    def _findings(self, call: StoredLog) -> _Findings:
        if call.path not in self._found:
            new, baselines = self._read(call), self._baselines(call)
            found: dict[str, _Finding] = {}
            left = new.log.actions
            for baseline in list(baselines):
                try:
                    if shared := [action for action in left if baseline.has_output(action.key)]:
                        found |= _compare(self._comparison(call, new, baseline), shared)
                        left = [action for action in left if action.key not in found]
                        self._used[baseline.run] = None
                except Damaged:
                    baselines.remove(baseline)
            found |= self._without_earlier_build(call, left, baselines)
            self._found[call.path] = _Findings(
                {path: found[action.key] for action in new.log.actions for path in action.outputs},
                list(found.values()),
                {path: digest for path, digest in new.digests.items() if configuration_of(path)},
            )
        return self._found[call.path]

    def _comparison(self, call: StoredLog, new: InputGraph, baseline: StoredLog) -> ActionComparison:
        builds = BuildComparison(call, baseline, self.root)
        return ActionComparison(builds, new, self._read(baseline), self._latest_edits(call, baseline))

    def _latest_edits(self, call: StoredLog, baseline: StoredLog) -> set[str]:
        """Return the files edited since a warm server's last build, if that came after the baseline."""
        own = (log for log in self._earlier(call) if log.header.output_base == call.header.output_base)
        last = next((log for log in own if log.header.tree != call.header.tree), baseline)
        if call.header.is_cold or last.ended_ns <= baseline.ended_ns:
            return set()
        return BuildComparison(call, last, self.root).changed_files

    def _without_earlier_build(
        self, call: StoredLog, actions: Sequence[Action], baselines: Sequence[StoredLog]
    ) -> dict[str, _Finding]:
        """Explain the actions that no earlier log has."""
        if not (actions and baselines):
            return {action.key: _finding(action, _NO_EARLIER_RUN) for action in actions}
        self._used[baselines[0].run] = None
        header = call.header
        comparisons = [BuildComparison(call, baseline, self.root) for baseline in baselines]
        # A cold server has never had any action, so then only a whole earlier log shows that one is new.
        are_new = header.first_seen >= len(actions) and (
            not header.is_cold or any(one.header.is_cold and one.header.is_whole for one in baselines)
        )
        found, nearest = {}, comparisons[0].surroundings
        for action in actions:
            if nearest and nearest.kind == "bazel-version":
                reason = nearest  # Each version has names of its own for outputs.
            elif twin := _first_with(comparisons, in_any_configuration(action.key)):
                reason = _configuration_reason(twin, action)
            elif twin := _first_with(comparisons, in_any_division(action.key)):
                reason = _division_reason(twin, action)
            elif are_new:
                reason = Reason("new", action.label, "No earlier run has built them, or what they read.")
            else:
                reason = nearest or _NOT_IN_EARLIER_LOGS
            found[action.key] = _finding(action, reason)
        return found

    def _find_root(self, call: StoredLog, finding: _Finding) -> None:
        """Follow an action's changed input back to a root cause, and give that to each action on the way."""
        chain = []
        while finding.root is None:
            reason = finding.reason
            finding.root = reason._replace(follows="")
            chain.append(finding)
            made = self._maker(call, reason.follows) if reason.follows else None
            if made is None:
                break
            call, finding = made
            if finding.has_same_key:
                finding.has_same_key = False  # Its other outputs have this one cause too.
                finding.root = Reason("nondeterministic", reason.follows, _NONDETERMINISTIC, finding.label)
        for earlier in chain:
            earlier.root = finding.root

    def _maker(self, call: StoredLog, path: str) -> tuple[StoredLog, _Finding] | None:
        """Return the action that gave a generated file the content that it has in a call."""
        digest = self._findings(call).digests.get(path)
        for log in (call, *self._earlier(call)):
            with contextlib.suppress(Damaged):
                if not log.has_output(path):
                    continue
                findings = self._findings(log)
                maker = findings.by_output.get(path)
                if maker is None or digest not in (None, findings.digests.get(path)):
                    return None
                if path not in maker.same_outputs:
                    is_known = (
                        log is call or maker.reason.kind not in ("new", "unexplained") or maker.reason.follows
                    )
                    return (log, maker) if is_known else None
        return None


def readable(logs: Iterable[StoredLog]) -> list[StoredLog]:
    """Return the logs whose headers can be read."""
    kept = []
    for log in logs:
        with contextlib.suppress(Damaged):
            if log.header:
                kept.append(log)
    return kept


def _distance(now: Header, before: Header) -> tuple[int, ...]:
    """Return what to sort the earlier logs by.

    An output base holds only the latest build of an action. A cache holds them all, so there the most
    similar build is the one that should have hit.
    """
    if not now.caches:
        return (now.output_base != before.output_base,)
    return (
        not set(now.caches) & set(before.caches) and now.output_base != before.output_base,
        (now.image, now.tools, now.bazel_version) != (before.image, before.tools, before.bazel_version),
        len(set(now.flag_values) ^ set(before.flag_values))
        + len(now.inherited.items() ^ before.inherited.items()),
    )


def _finding(action: Action, reason: Reason) -> _Finding:
    return _Finding(action.label, bool(action.executed_spawns), action.seconds, reason)


def _compare(comparison: ActionComparison, actions: Sequence[Action]) -> dict[str, _Finding]:
    """Explain some actions by their earlier builds."""
    builds, new, old = comparison.builds, comparison.new, comparison.old
    earlier = {action.key: action for action in old.log.actions}
    pairs = [(action, earlier[action.key]) for action in actions if action.key in earlier]
    # What a cache hit shares is no obstacle, since someone else has filled the cache with that change.
    of_hits = {
        one.key: list(comparison.reasons(one, before)) for one, before in pairs if not one.executed_spawns
    }
    harmless = {reason[:2] for reasons in of_hits.values() for reason in reasons}
    found = {}
    for action, before in pairs:
        reason = None
        for one in of_hits[action.key] if action.key in of_hits else comparison.reasons(action, before):
            if one[:2] not in harmless:
                reason = one
                break
            reason = reason or one
        finding = found[action.key] = _finding(action, reason or _same_key_reason(builds, action, before))
        if reason is None and finding.reason != _OTHER_KEY and not before.failed:
            finding.has_same_key = comparison.has_same_inputs(action, before)
        finding.same_outputs = [
            path for path in action.outputs if new.digests.get(path) == old.digests.get(path)
        ]
    return found


def _same_key_reason(builds: BuildComparison, action: Action, before: Action) -> Reason:
    """Return why an action was executed although nothing differs."""
    now, earlier = builds.new.header, builds.old.header
    if before.failed:
        return Reason("failed", action.label, "A failure is not cached.")
    has_disk_cache = any(not cache.startswith("remote") for cache in now.caches)
    if not action.is_cacheable or not (action.is_remote_cacheable or has_disk_cache or not now.caches):
        detail = (
            "A tag such as no-cache, local or external, or --nocache_test_results, keeps it out of the cache."
        )
        return Reason("uncacheable", action.label, detail)
    if action.digest and before.digest and action.digest != before.digest:
        return _OTHER_KEY
    if not now.caches:
        detail = "It is new, was cleaned, or has had another build since. No disk or remote cache is in use."
        return Reason("evicted", "Bazel's output base", detail)
    name, run = " and ".join(now.caches), builds.old.run
    if not set(now.caches) & set(earlier.caches):
        return Reason("evicted", name, f"Run {run} used {' and '.join(earlier.caches) or 'no cache'}.")
    if not (has_disk_cache or earlier.uploads) and before.executed_spawns:
        return Reason("evicted", name, f"Run {run} did not upload its results.")
    return Reason(
        "evicted", name, f"Run {run} had the same keys, so the entries were evicted or never saved."
    )


def _first_with(comparisons: Sequence[BuildComparison], key: str) -> BuildComparison | None:
    for builds in comparisons:
        with contextlib.suppress(Damaged):
            if builds.old.has_output(key):
                return builds
    return None


def _division_reason(builds: BuildComparison, test: Action) -> Reason:
    """Return why a test has another number of shards or runs."""
    if flags := [
        one for one in builds.changed_flags if one.name in ("runs_per_test", "test_sharding_strategy")
    ]:
        return builds.flag_reason(flags)
    return Reason(
        "source", builds.changed_build_file(test.label) or "shard_count", "The test has other shards."
    )


def _configuration_reason(builds: BuildComparison, action: Action) -> Reason:
    name = configuration_of(action.key)
    detail = f"The outputs are now in bazel-out/{name}."
    # A target that has become a tool is built in the configuration for tools, with no flag's doing.
    flags = [
        flag for flag in builds.flags_for(action) if "-exec" not in name or flag.name.startswith("host_")
    ]
    flags = [flag for flag in flags if flag.name.removeprefix("host_") in _IN_FOLDER_NAME] or flags
    if not flags:
        return Reason("configuration", name, detail)
    return builds.flag_reason(flags, detail)._replace(kind="configuration")
