"""Reading Bazel's build events, a line at a time. Whatever cannot be read is left out, never an error."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from tfci.bazel import messages
from tfci.bazel.downloads import Fetches
from tfci.bazel.names import as_written
from tfci.record import FAILING, TargetStatus
from tfci.result import Attempt, CacheStats, NearTimeout, Target

LINK = re.compile(r"Streaming build results to: *(?:\x1b\[[\d;]*m)*(https?://[^\s\x1b]+)")
_STATUSES: dict[str, TargetStatus] = {
    "PASSED": "passed",
    "FLAKY": "flaky",
    "TIMEOUT": "timeout",
    "FAILED": "failed",
    "REMOTE_FAILURE": "failed",
    "FAILED_TO_BUILD": "unbuilt",
}
BROKEN_REASONS = ("ANALYSIS_FAILURE", "LOADING_FAILURE")
_MOST_MESSAGES = 1000
_MOST_OTHER_ERRORS = 20
_NEAR_TIMEOUT = 0.7
Event = dict[str, Any]


class Option(NamedTuple):
    """A flag that Bazel has applied."""

    name: str  # Without dashes.
    value: str  # A switch has 0 or 1.
    text: str  # As it was written.
    effects: tuple[str, ...]  # Bazel's own tags, such as AFFECTS_OUTPUTS.


class FailedAction(NamedTuple):
    """An action that failed."""

    label: str
    output: str  # Its first.
    mnemonic: str
    exit_code: int
    log: str


@dataclass
class Build:
    """What one Bazel command did."""

    tests: dict[str, Target] = field(default_factory=dict)
    failures: dict[str, Target] = field(default_factory=dict)  # Where something did not build.
    unbuilt: dict[str, list[str]] = field(default_factory=dict)  # Requested targets, with their causes.
    possible_tests: set[str] = field(default_factory=set)  # Analysis failed before Bazel could tell.
    messages: dict[str, str] = field(default_factory=dict)  # What Bazel printed of each target that failed.
    # By label, each output that an action failed to make, with the action's log if it has one.
    action_logs: dict[str, dict[str, str]] = field(default_factory=dict)
    failed_actions: list[FailedAction] = field(default_factory=list)
    requested: set[str] = field(default_factory=set)  # The targets that its patterns came to.
    other_errors: list[str] = field(default_factory=list)
    fetches: Fetches = field(default_factory=Fetches)
    patterns: list[str] = field(default_factory=list)
    bazel_version: str = ""
    output_base: str = ""
    options: list[Option] = field(default_factory=list)  # Those of the command, from every rc file too.
    invocation: str = ""  # Bazel's ID of the command.
    trace_paths: list[str] = field(default_factory=list)  # Where its JSON trace may be.
    seconds: float | None = None
    analysis_seconds: float | None = None
    near_timeout: list[NearTimeout] = field(default_factory=list)
    runs_tests: bool = False
    coverage_report: str = ""
    wheels: list[Path] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    cache: CacheStats = field(default_factory=CacheStats)
    first_seen: int = 0  # The number of actions of which the output base had no record.
    is_cut_short: bool = False  # Some targets may never have got their turn.
    is_servers_first: bool = False  # Otherwise Bazel skips, uncounted, what it remembers.
    complete: bool = False
    succeeded: bool = False

    @property
    def has_failed_test(self) -> bool:
        """Whether a test has failed, which a second call would run again."""
        return any(
            test.status in ("failed", "timeout")
            # A call that ends early has no summary of a test with several shards or runs.
            or (test.status == "skipped" and not all(attempt.passed for attempt in test.attempts))
            for test in self.tests.values()
        )


def read(path: Path) -> Build:
    """Read a file of build events in JSON."""
    reader = _Reader()
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            for line in file:
                try:
                    reader.add(json.loads(line))
                except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError):
                    continue  # The last line can be cut short.
    except OSError:
        pass
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self._build = Build()
        self._exit_code: int | None = None
        self._test_labels: set[str] = set()  # With those that a filter keeps from running.
        self._incompatible: set[str] = set()
        self._has_unfinished_targets = False
        self._summarised: set[str] = set()
        self._wheel_sets: dict[str, list[Path]] = {}
        self._exec_root = ""
        self._bin_folders: dict[str, str] = {}  # By configuration.
        self._remote_attempts: dict[str, list[tuple[Attempt, Event, list[str]]]] = {}
        self._started: Event = {}
        self._named_files: dict[str, str] = {}  # Bazel's own logs.
        # Both by label and configuration.
        self._timeouts: dict[tuple[str, str], int] = {}
        self._longest_attempts: dict[tuple[str, str], tuple[float, int, bool]] = {}

    def add(self, event: Event) -> None:
        [(kind, identity)] = event["id"].items()
        if "aborted" in event:
            self._aborted(kind, identity, event)
        elif kind == "progress":
            self._progress(event["progress"].get("stderr", ""))
        elif kind == "fetch":
            if not event["fetch"].get("success"):
                self._build.fetches.failed_urls[str(identity["url"])] = None
        elif kind == "namedSet":
            self._named_set(identity["id"], event["namedSetOfFiles"])
        elif kind == "targetConfigured":
            self._build.requested.add(_label(identity))
            if self._build.runs_tests and "testSize" in event["configured"]:
                self._test_labels.add(_label(identity))
        elif kind == "targetCompleted":
            self._completed(identity, event)
        elif kind == "testResult":
            self._test_result(identity, event)
        elif kind == "testSummary":
            self._test_summary(self._test(identity), event["testSummary"])
        elif kind == "actionCompleted":
            self._action(identity, event["action"])
        elif kind == "buildMetrics":
            self._metrics(event["buildMetrics"]["actionSummary"])
            builds = event["buildMetrics"].get("cumulativeMetrics", {}).get("numBuilds")
            self._build.is_servers_first = builds == 1
            milliseconds = event["buildMetrics"]["timingMetrics"]["analysisPhaseTimeInMs"]
            self._build.analysis_seconds = int(milliseconds) / 1000
        elif kind == "started":
            self._build.runs_tests = event["started"]["command"] in ("test", "coverage")
            self._build.bazel_version = str(event["started"].get("buildToolVersion", ""))
            self._build.invocation, self._started = str(event["started"]["uuid"]), event["started"]
        elif kind == "structuredCommandLine" and identity["commandLineLabel"] == "canonical":
            self._command_line(event["structuredCommandLine"]["sections"])
        elif kind == "pattern":
            self._build.patterns += identity["pattern"]
            self._build.fetches.has_targets = True
        elif kind == "workspace":
            self._exec_root = as_written(str(event["workspaceInfo"]["localExecRoot"]))
        elif kind == "configuration":
            self._bin_folders[identity["id"]] = str(event["configuration"]["makeVariable"]["BINDIR"])
        elif kind == "buildToolLogs":
            self._tool_logs(event["buildToolLogs"]["log"])
        elif kind == "buildFinished":
            self._build.complete = True
            self._exit_code = event["finished"]["exitCode"].get("code", 0)
            self._build.succeeded = self._exit_code == 0
            milliseconds = int(event["finished"]["finishTimeMillis"]) - int(self._started["startTimeMillis"])
            self._build.seconds = max(0, milliseconds) / 1000

    def finish(self) -> Build:
        build = self._build
        for label in self._test_labels.intersection(build.unbuilt):
            self._test({"label": label}).status = "unbuilt"
        skipped = {test.label for test in build.tests.values() if test.status == "skipped"}
        unreported = set() if build.complete else self._test_labels.difference(build.tests)
        # With no test at all, `bazel test` could not pass even if it did build the rest.
        can_pass = bool(self._test_labels or build.possible_tests) or not build.runs_tests
        if unreported or skipped - self._incompatible or (self._has_unfinished_targets and can_pass):
            build.is_cut_short = True
        build.links = list(dict.fromkeys(build.links))
        build.wheels = list(dict.fromkeys(build.wheels))
        build.trace_paths = self._trace_paths()
        build.near_timeout = list(self._near_timeout())
        return build

    def _trace_paths(self) -> list[str]:
        """Return the trace that Bazel names. With a remote cache that can be an address, so add its place."""
        build = self._build
        own = next((option.value for option in reversed(build.options) if option.name == "profile"), "")
        # Bazel 7 lists a project's own trace under the name of the file.
        names = ("command.profile.gz", "command.profile.json", Path(own).name)
        if named := [self._named_files[name] for name in names if self._named_files.get(name)]:
            return named
        if own:
            return [str(Path(as_written(str(self._started.get("workingDirectory", ""))), own))]
        names = (f"command-{build.invocation}.profile.gz", *names[:2])
        return [str(Path(build.output_base, name)) for name in names] if build.output_base else []

    def _near_timeout(self) -> Iterator[NearTimeout]:
        """Yield the tests that nearly timed out. One that did in the end is a failure, and shown as that."""
        for (label, configuration), (seconds, shard, timed_out) in self._longest_attempts.items():
            test, timeout = self._build.tests[label], self._timeouts.get((label, configuration), 0)
            if timeout > 0 and seconds >= _NEAR_TIMEOUT * timeout and test.status != "timeout":
                has_shards = any(attempt.shard > 1 for attempt in test.attempts)
                yield NearTimeout(label, seconds, timeout, shard if has_shards else None, timed_out)

    def _test(self, identity: Event) -> Target:
        label = _label(identity)
        if label not in self._build.tests:
            self._build.tests[label] = Target(label, "skipped")
        return self._build.tests[label]

    def _failure(self, label: str, message: str, log: str = "") -> None:
        known = self._build.failures.get(label)
        if known is None or not (known.log or known.error):
            self._build.failures[label] = Target(label, "unbuilt", log=log or None, error=str(message))

    def _progress(self, output: str) -> None:
        build = self._build
        build.links += LINK.findall(output)
        build.fetches.add_output(output)
        # Under --keep_going, this is the only sign that a wildcard lost a package with its tests.
        if "Target pattern parsing failed" in output:
            build.is_cut_short = True
        for message in messages.errors(output):
            if label := messages.subject(message):
                label = _label({"label": label})
                if len(build.messages) < _MOST_MESSAGES:
                    build.messages.setdefault(label, message)
            elif len(build.other_errors) < _MOST_OTHER_ERRORS:
                build.other_errors.append(message)

    def _command_line(self, sections: list[Event]) -> None:
        for section in sections:
            for one in section.get("optionList", {}).get("option", ()):
                name, value = str(one.get("optionName", "")), as_written(str(one.get("optionValue", "")))
                if name == "output_base":
                    self._build.output_base = self._build.fetches.output_base = value
                # The hidden ones are the client's, and hold its whole environment.
                if section["sectionLabel"] == "command options" and "HIDDEN" not in one.get(
                    "metadataTags", ()
                ):
                    text = as_written(str(one["combinedForm"]))
                    self._build.options.append(Option(name, value, text, tuple(one.get("effectTags", ()))))

    def _tool_logs(self, logs: list[Event]) -> None:
        for log in logs:
            self._named_files[as_written(str(log["name"]))] = _local_path(log)
            if log["name"] == "coverage_report.lcov":
                usual = Path(self._exec_root, "bazel-out/_coverage/_coverage_report.dat")
                self._build.coverage_report = _local_path(log) or str(usual)

    def _aborted(self, kind: str, identity: Event, event: Event) -> None:
        aborted = event["aborted"]
        if kind in ("targetCompleted", "testSummary") and _label(identity) in self._test_labels:
            self._test(identity)
        if aborted.get("reason") == "SKIPPED" and "label" in identity:
            self._incompatible.add(_label(identity))
        elif kind == "pattern" or (
            kind == "targetConfigured" and aborted.get("reason") not in BROKEN_REASONS
        ):
            self._build.is_cut_short = True
        elif kind == "targetCompleted" and aborted.get("reason") not in BROKEN_REASONS:
            self._has_unfinished_targets = True
        # When a pattern's package is loaded for the first time, Bazel gives no reason.
        if aborted.get("reason") not in BROKEN_REASONS and not (kind == "pattern" and self._exit_code == 1):
            return
        label = " ".join(identity["pattern"]) if kind == "pattern" else _label(identity)
        self._failure(label, aborted.get("description", ""))
        if kind in ("targetConfigured", "targetCompleted"):
            self._build.unbuilt[label] = _causes(event)
        if kind == "targetConfigured" and self._build.runs_tests:
            self._build.possible_tests.add(label)

    def _named_set(self, name: str, files: Event) -> None:
        """Record a set's wheels and no other files, so that memory does not grow with the outputs."""
        listed = (file for file in files.get("files", ()) if file["name"].endswith(".whl"))
        paths = (_output_path(file, self._exec_root) for file in listed)
        if wheels := [*(Path(path) for path in paths if path), *self._wheels_in(files)]:
            self._wheel_sets[name] = list(dict.fromkeys(wheels))

    def _wheels_in(self, holder: Event) -> list[Path]:
        return [
            wheel for inner in holder.get("fileSets", ()) for wheel in self._wheel_sets.get(inner["id"], ())
        ]

    def _completed(self, identity: Event, event: Event) -> None:
        completed = event["completed"]
        if completed.get("success"):
            for group in completed.get("outputGroup", ()):
                if group["name"] == "default":
                    self._build.wheels += self._wheels_in(group)
            if "testTimeoutSeconds" in completed:  # It is the one in force, after --test_timeout.
                self._timeouts[_in_configuration(identity)] = int(completed["testTimeoutSeconds"])
            return
        label = _label(identity)
        self._build.unbuilt[label] = _causes(event)
        if not self._build.unbuilt[label]:
            self._failure(label, completed.get("failureDetail", {}).get("message", ""))

    def _action(self, identity: Event, action: Event) -> None:
        if not action.get("success"):
            output = str(identity.get("primaryOutput", ""))
            label = _label(identity) if "label" in identity else output
            log = _local_path(action.get("stderr") or action.get("stdout") or {})
            self._failure(label, action.get("failureDetail", {}).get("message", ""), log)
            self._build.action_logs.setdefault(label, {})[output] = log
            code = int(action.get("failureDetail", {}).get("spawn", {}).get("spawnExitCode", 0))
            self._build.failed_actions.append(
                FailedAction(label, output, str(action.get("type", "")), code, log)
            )

    def _test_result(self, identity: Event, event: Event) -> None:
        test, result = self._test(identity), event["testResult"]
        is_retried = any("testResult" in child for child in event.get("children", ()))
        passed = result.get("status") == "PASSED"
        attempt = Attempt(int(identity.get("shard", 1)), int(identity.get("run", 1)), passed, not is_retried)
        attempt.cached = bool(
            result.get("cachedLocally") or result.get("executionInfo", {}).get("cachedRemotely")
        )
        attempt.status = str(result.get("status", ""))
        attempt.is_remote = result.get("executionInfo", {}).get("strategy") == "remote"
        test.attempts.append(attempt)
        files = {
            as_written(str(file["name"])): _local_path(file) for file in result.get("testActionOutput", ())
        }
        if not all(files.values()):
            self._remote_attempts.setdefault(test.label, []).append((attempt, identity, list(files)))
        _set_files(test, attempt, files)
        if not attempt.cached:  # Or its time is of another run, and maybe of another machine.
            seconds, key = int(result["testAttemptDurationMillis"]) / 1000, _in_configuration(identity)
            timed = (seconds, attempt.shard, result.get("status") == "TIMEOUT")
            self._longest_attempts[key] = max(timed, self._longest_attempts.get(key, timed))

    def _locate_files(
        self, test: Target, attempt: Attempt, identity: Event, names: list[str], summary: Event
    ) -> None:
        """Find the local copies of files that the events name only by their address in a remote cache."""
        bin_folder = Path(self._exec_root, self._bin_folders[identity["configuration"]["id"]])
        shard = (attempt.shard, int(summary.get("shardCount", 0)))
        run = (attempt.run, int(summary.get("runCount", 1)))
        folder = _test_folder(bin_folder, test.label, shard, run)
        if attempt.is_last:
            files = {name: str(folder / name.replace("test.outputs__", "test.outputs/")) for name in names}
        else:
            stem = folder / "test_attempts" / f"attempt_{identity['attempt']}"
            files = {"test.log": f"{stem}.log", "test.xml": f"{stem}.xml"}
        _set_files(test, attempt, files)

    def _test_summary(self, test: Target, summary: Event) -> None:
        status = _STATUSES.get(summary.get("overallStatus", ""), "skipped")
        # One label can be tested in two configurations. The worse result stands.
        if test.label not in self._summarised or status in FAILING or test.status == "passed":
            test.status = status
        self._summarised.add(test.label)
        for attempt, identity, names in self._remote_attempts.pop(test.label, ()):
            self._locate_files(test, attempt, identity, names, summary)
        test.cached = status == "passed" and int(summary.get("totalNumCached", 0)) > 0
        test.seconds = int(summary.get("totalRunDurationMillis", 0)) / 1000

    def _metrics(self, summary: Event) -> None:
        counts = {row["name"]: int(row.get("count", 0)) for row in summary.get("runnerCount", ())}
        cache = self._build.cache
        cache.local_hits = int(summary.get("actionCacheStatistics", {}).get("hits", 0))
        misses = summary.get("actionCacheStatistics", {}).get("missDetails", ())
        self._build.first_seen = sum(
            int(m.get("count", 0)) for m in misses if m.get("reason") == "NOT_CACHED"
        )
        cache.disk_hits = counts.pop("disk cache hit", 0)
        cache.remote_hits = counts.pop("remote cache hit", 0)
        cache.remote_runs = counts.get("remote", 0)
        cache.executed = sum(n for name, n in counts.items() if name not in ("total", "internal"))


def _causes(event: Event) -> list[str]:
    causes = (inner for child in event.get("children", ()) for inner in child.values())
    return list(dict.fromkeys(_label(cause) for cause in causes if "label" in cause))


def _label(identity: Event) -> str:
    label = as_written(identity["label"])
    return label.lstrip("@") if label.startswith(("@//", "@@//")) else label


def _in_configuration(identity: Event) -> tuple[str, str]:
    return _label(identity), str(identity["configuration"]["id"])


def _set_files(test: Target, attempt: Attempt, files: dict[str, str]) -> None:
    attempt.log, attempt.xml = files.get("test.log", ""), files.get("test.xml", "")
    test.log = test.log or attempt.log or None
    if attempt.is_last and not attempt.passed:
        for name, path in files.items():
            # Bazel 7 zips undeclared outputs, and later versions list each.
            if output := re.fullmatch(r"test\.outputs(?:__|/)(\w.*)", name):
                attempt.outputs[output[1]] = path


def _local_path(file: dict[str, Any]) -> str:
    """Return a file's path, or an empty string if the event gives its address in a remote cache instead."""
    uri: str = file.get("uri", "")
    if not uri.startswith("file://"):
        return ""
    path = unquote(urlsplit(uri).path) if "%" in uri else uri.removeprefix("file://")
    path = as_written(path)
    return path[1:] if re.match(r"/[A-Za-z]:/", path) else path


def _output_path(file: dict[str, Any], exec_root: str) -> str:
    """Return the path of a target's output, also if the event gives only its remote address."""
    if path := _local_path(file):
        return path
    return str(Path(exec_root, *file.get("pathPrefix", ()), file["name"])) if exec_root else ""


def _test_folder(bin_folder: Path, label: str, shard: tuple[int, int], run: tuple[int, int]) -> Path:
    """Return where Bazel keeps the files of a test. A shard and a run are each a number and a count."""
    repository, _, target = label.lstrip("@").partition("//")
    folder = bin_folder.with_name("testlogs")
    if repository:
        folder = folder / "external" / repository
    parts = []
    if shard[1]:
        parts.append(f"shard_{shard[0]}_of_{shard[1]}")
    if run[1] > 1:
        parts.append(f"run_{run[0]}_of_{run[1]}")
    return folder.joinpath(*target.split(":", 1), "_".join(parts))
