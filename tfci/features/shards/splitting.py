"""Asking Bazel for a step's targets, and splitting them in the way that every other shard does."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfci.bazel import exit_codes, messages
from tfci.bazel.build_events import BROKEN_REASONS
from tfci.bazel.names import as_written
from tfci.bazel.target_graph import TargetGraph
from tfci.errors import Unsure
from tfci.execution.step_queries import QueryFailed, StepQueries, listed_targets
from tfci.features.shards.balancing import assign
from tfci.features.shards.build_graph import BuildGraph
from tfci.request import StepTargets
from tfci.util.files import digest

_TIMEOUTS = {"SMALL": 60, "MEDIUM": 300, "LARGE": 900, "ENORMOUS": 3600}  # Bazel's own, in seconds.
_MILLISECONDS_PER_TIMEOUT_SECOND = 100  # Until some test's time is known.
_MILLISECONDS_TO_START = 50
_REFUSALS = (exit_codes.BUILD_FAILED, exit_codes.BAD_COMMAND_LINE, exit_codes.QUERY_FAILED)
_NOTHING_RAN = ("Unable to run tests", "No test targets were found")  # As `test --nobuild` ends.
# Failures that may not show in one shard, or not on another machine.
_OBSTACLES = {
    "during the fetch of repository": "Bazel could not fetch a repository.",
    "Error downloading": "Bazel could not fetch a repository.",
    "Error accessing registry": "Bazel could not reach a registry.",
    "but was explicitly requested": "It names a target that is incompatible with the platform.",
    "conflicting actions": "Two of its targets write one file.",
}


@dataclass
class Analysis:
    """A step's targets, and what became of them when Bazel analysed them all."""

    pattern_count: int = 0
    targets: list[str] = field(default_factory=list)
    sizes: dict[str, str] = field(default_factory=dict)  # Of the tests, whether or not they run.
    analysed: set[str] = field(default_factory=set)
    broken: set[str] = field(default_factory=set)
    incompatible: set[str] = field(default_factory=set)  # Bazel skips these, but only under a wildcard.
    has_other_failure: bool = False
    is_servers_first: bool = False


@dataclass(frozen=True)
class Split:
    """The shard of each of a step's targets, counted from 1."""

    shards: Mapping[str, int]
    tests: Collection[str]
    incompatible: Collection[str]  # They are in no shard.

    @property
    def digest(self) -> str:
        """A hash that two shards share only if they agree on who has what."""
        return digest(json.dumps([sorted(self.shards.items()), sorted(self.tests)]).encode())

    def targets_of(self, index: int, wanted: StepTargets, *, with_all_builds: bool) -> StepTargets:
        """Return a shard's part of some of the step's targets. The first has any that is not known."""
        named = self.shards if wanted.is_all else wanted.labels
        labels = [label for label in named if label not in self.incompatible]
        own = [label for label in labels if self.shards.get(label, 1) == index]
        tests = (label for label in own if label in self.tests)
        others = (label for label in (labels if with_all_builds else own) if label not in self.tests)
        return StepTargets(tuple(sorted(tests)), tuple(sorted(others)))


def analyse(queries: StepQueries) -> Analysis:
    """Analyse the whole step. Raise Unsure unless each failure is one target's own."""
    reply, events = queries.try_step("--nobuild", "--keep_going", "--ui_event_filters=+error,+warning")
    found = analysis_in(events)
    errors = [one for one in messages.errors(reply.output) if not any(text in one for text in _NOTHING_RAN)]
    has_ended = found.pattern_count and reply.exit_code in exit_codes.ENDS_IN_ORDER
    is_whole = has_ended and (found.analysed | found.broken).issuperset(found.targets)
    for text, cause in _OBSTACLES.items() if errors else ():
        if text in reply.output:
            raise Unsure(cause)
    if not is_whole or found.has_other_failure or (errors and not found.broken):
        raise Unsure(reply.error)
    return found


def analysis_in(events: Iterable[dict[str, Any]]) -> Analysis:
    """Return what the build events of an analysis say."""
    found = Analysis()
    for event in events:
        [(kind, identity)] = event["id"].items()
        if kind == "pattern":
            found.pattern_count = len(identity["pattern"])
            found.targets = listed_targets(event)
            found.has_other_failure |= "aborted" in event
        elif kind == "buildMetrics":
            found.is_servers_first = event.get(kind, {}).get("cumulativeMetrics", {}).get("numAnalyses") == 1
        elif kind in ("targetConfigured", "targetCompleted") and "aspect" not in identity:
            _note_target(found, as_written(identity["label"]), kind, event)
    return found


def _note_target(found: Analysis, label: str, kind: str, event: dict[str, Any]) -> None:
    reason = event.get("aborted", {}).get("reason")
    if "configured" in event:
        found.analysed.add(label)
        if size := event["configured"].get("testSize"):
            found.sizes[label] = size
    elif reason == "SKIPPED":
        found.incompatible.add(label)
    elif reason in BROKEN_REASONS:
        found.broken.add(label)
        found.has_other_failure |= kind == "targetCompleted"  # It was sound by itself.


def tests_run_by(queries: StepQueries) -> set[str]:
    """Return the tests that a step runs."""
    if queries.step.line.verb != "test":
        return set()
    reply, events = queries.try_step("--noanalyze", "--build_tests_only")
    listing = analysis_in(events)
    if listing.has_other_failure or not listing.pattern_count:
        raise Unsure(reply.error)
    return set(listing.targets)


def split_step(queries: StepQueries, analysis: Analysis, seconds: Mapping[str, float], count: int) -> Split:
    """Split a step's targets. `seconds` are the times of those tests that have one."""
    tests, unsound = tests_run_by(queries), analysis.broken | analysis.incompatible
    if queries.step.line.verb == "test" and not tests - analysis.incompatible:
        raise Unsure("The step has no test, which Bazel counts as a failure.")
    sound = [label for label in analysis.targets if label not in unsound]
    times = estimate(tests - unsound, analysis.sizes, seconds)
    others = (label for label in sound if label not in tests)
    shards = assign(times, others, _graph_of(queries, sound if count > 1 else []), count)
    shards |= dict.fromkeys(analysis.broken, 0)
    return Split({label: shard + 1 for label, shard in shards.items()}, tests, analysis.incompatible)


def _graph_of(queries: StepQueries, labels: Sequence[str]) -> BuildGraph:
    """Return the graph of some targets. If Bazel refuses the query, as it then does for all, it is empty."""
    try:
        if labels:
            return BuildGraph(*TargetGraph.read(queries.declared_graph(labels)))
    except QueryFailed as failure:
        if failure.exit_code not in _REFUSALS:
            raise
    return BuildGraph(TargetGraph(), [])


def estimate(tests: Iterable[str], sizes: Mapping[str, str], seconds: Mapping[str, float]) -> dict[str, int]:
    """Return each test's milliseconds. One with no time takes as much of its timeout as the others do."""
    timeouts = {label: _TIMEOUTS.get(sizes.get(label, ""), _TIMEOUTS["MEDIUM"]) for label in tests}
    known = {label: round(1000 * seconds[label]) for label in timeouts if label in seconds}
    taken, allowed = _MILLISECONDS_PER_TIMEOUT_SECOND, 1
    if known:
        taken, allowed = sum(known.values()), sum(timeouts[label] for label in known)
    return {
        label: _MILLISECONDS_TO_START + known.get(label, timeout * taken // allowed)
        for label, timeout in timeouts.items()
    }
