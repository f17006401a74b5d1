"""Asking Bazel about one step of a job, with that step's flags, in the user's checkout or at the base."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tfci.bazel import arguments, downloads, queries, target_graph
from tfci.bazel.names import as_written
from tfci.bazel.narrowing import narrow
from tfci.errors import Unsure
from tfci.execution.commands import Reply
from tfci.execution.launching import pause_before_retry
from tfci.execution.subrunner import printing_to, run_commands, where_jobs_run
from tfci.plan import Command, CommandLine
from tfci.profiles.config import Config
from tfci.request import RunOptions
from tfci.util.files import remove_tree
from tfci.util.log import logger

_DESCRIBE_TARGET = Path(queries.__file__).with_name("describe_target.cquery")
_OWN_FLAGS = ("--nokeep_going", "--bes_backend=", "--color=no", "--curses=no", "--noshow_progress")
# With these, a query of the patterns would analyse targets that the step leaves out.
_FILTERS = ("--build_tag_filters", "--build_tests_only", "--build_manual_tests")
# The workspace's status, and what Bazel's own rules turn it into for C++ and Java.
_STATUS_FILES = r".*/((stable|volatile)-status\.txt|build_info/(non_)?volatile_file\.\w+)"
_TRANSLATES_STATUS = "bazel_tools//tools/build_defs/build_info:"


class QueryFailed(Unsure):
    """Bazel ended with a code other than 0."""

    def __init__(self, verb: str, reply: Reply) -> None:
        cause = downloads.describe(downloads.in_output(reply.exit_code, reply.output)) or reply.error
        super().__init__(f"`bazel {verb}` failed: {cause}")
        self.exit_code = reply.exit_code


@dataclass(frozen=True)
class Universe:
    """The targets that a step's patterns and filters give, as Bazel spells them."""

    targets: list[str]
    tests: list[str]  # Those of them that it runs.
    output_base: str
    bazel_version: str


@dataclass(frozen=True)
class BazelSetup:
    """What a step's Bazel runs with."""

    image: str  # Its identity. It is empty on the host.
    bazel_version: str
    rc_files: list[str]  # Their real paths. Those of an image's own rc file are among them.


@dataclass
class StepQueries:
    """Runs Bazel for one step. The answers are files in `folder`, which the container sees too."""

    config: Config
    step: Command
    options: RunOptions
    folder: Path
    # For queries in the middle of a run. Without it, each is a run of its own.
    run_command: Callable[[Command], Reply] | None = None

    @cached_property
    def flags_in_force(self) -> list[str]:
        return self.config.rc.flags_in_force(self.step.line.verb, self.step.line.words)

    @cached_property
    def patterns(self) -> list[str]:
        return self.config.target_patterns(self.step.line.verb, self.step.line.words)

    @cached_property
    def has_status_command(self) -> bool:
        return bool(arguments.last_value(self.flags_in_force, "--workspace_status_command"))

    @cached_property
    def setup(self) -> BazelSetup:
        """What a build of no target tells. Like any build, it fails if the workspace status command does."""
        reply, events = self._build_events(
            *(() if self.has_status_command else ("--nobuild",)), targets=False
        )
        words = events["unstructuredCommandLine"]["unstructuredCommandLine"]["args"]
        files = [as_written(word.partition("=")[2]) for word in words if word.startswith("--rc_source=/")]
        return BazelSetup(
            reply.image,
            events["started"]["started"].get("buildToolVersion", ""),
            [os.path.realpath(file) for file in files if not Path(file).is_relative_to(self.folder)],
        )

    def analyse(self) -> None:
        """Have Bazel fetch and analyse all that the step needs."""
        if not self.patterns:
            raise Unsure("The job's targets come from an rc file that tfci cannot see.")
        self._run("build", "--nobuild")

    def try_step(self, *flags: str) -> tuple[Reply, Iterator[dict[str, Any]]]:
        """Run the step with its own verb and some further flags. It may fail. Return its events too."""
        file = self.folder / "events.json"
        return self._try(self.step.line.verb, f"--build_event_json_file={file}", *flags), _events_in(file)

    def build(self) -> bool:
        """Build the step's targets, and return whether that worked."""
        return not self._try_once("build").exit_code  # `_try` would believe what its actions print.

    def universe(self) -> Universe:
        """Return what Bazel makes of the step's patterns."""
        universe = self._list_targets()
        if self.step.line.verb != "test":
            return universe
        if arguments.is_on(self.flags_in_force, "--build_tests_only", default=False):
            return replace(universe, tests=universe.targets)
        return replace(universe, tests=self._list_targets("--build_tests_only").targets)

    def tests_tagged(self, tags: Sequence[str]) -> list[str]:
        """Return the tests among the step's patterns that have any of some tags, whatever its tag filters."""
        return self._list_targets("--build_tests_only", f"--test_tag_filters={','.join(tags)}").targets

    def targets_with(self, universe: Universe, attributes: Mapping[str, str]) -> set[str]:
        """Return the keys of the targets in the graph that have an attribute which matches its pattern."""
        terms = " + ".join(f'attr({name}, "{pattern}", $all)' for name, pattern in attributes.items())
        query = f"let all = {{}} in {terms}"
        answer = self._query("cquery", universe, *target_graph.QUERY_FLAGS, query=query)
        return set(target_graph.TargetGraph.read(answer)[0].labels)

    def stamped_targets(self, universe: Universe) -> set[str]:
        """Return the keys of the targets whose actions read what a workspace status command prints."""
        from tfci.bazel import action_graph

        if not self.has_status_command:
            return set()
        query = f'inputs("{_STATUS_FILES}", {{}})'
        answer = self._query("aquery", universe, *action_graph.QUERY_FLAGS, query=query)
        # Every C++ and Java target depends on a translator, but few read what it writes.
        labels = (label for label, _ in action_graph.read_actions(answer))
        return {label for label in labels if not label.startswith(_TRANSLATES_STATUS)}

    def target_graph(self, universe: Universe) -> Path:
        return self._query("cquery", universe, *target_graph.QUERY_FLAGS)

    def declared_graph(self, labels: Sequence[str]) -> Path:
        """Return the graph of some targets without their tools, which differ by machine."""
        flags = (*target_graph.QUERY_FLAGS, "--noimplicit_deps", "--notool_deps")
        # Without `config`, the roots include the configurations that earlier commands left in the server.
        return self._ask("cquery", f"deps(config({queries.set_of(labels)}, target))", flags)

    def actions(self, universe: Universe) -> Path:
        from tfci.bazel import action_graph

        return self._query("aquery", universe, *action_graph.QUERY_FLAGS)

    def descriptions(self, universe: Universe) -> Path:
        asked = ",".join(arguments.values(self.flags_in_force, "--output_groups")).split(",")
        groups = json.dumps([name.lstrip("+") for name in asked], ensure_ascii=False)
        program = self.folder / _DESCRIBE_TARGET.name
        text = _DESCRIBE_TARGET.read_text(encoding="utf-8")
        program.write_text(text.replace("_GROUPS = ", f"_GROUPS = {groups} + "), encoding="utf-8")
        return self._query("cquery", universe, "--output=starlark", f"--starlark:file={program}")

    def stop_server(self) -> None:
        """Stop Bazel's server on the host. One in a container goes with that."""
        self._follow(("bazel", *self._narrowed("build").startup, "shutdown"))

    def _build_events(self, *flags: str, targets: bool = True) -> tuple[Reply, dict[str, Any]]:
        """Run a build, and return the last of its events of each kind."""
        file = self.folder / "events.json"
        reply = self._run("build", f"--build_event_json_file={file}", *flags, targets=targets)
        events = {next(iter(event["id"])): event for event in _events_in(file)}
        if "started" not in events:
            raise Unsure("Bazel wrote no build events. A wrapper may have sent them to a file of its own.")
        return reply, events

    def _list_targets(self, *flags: str) -> Universe:
        _, events = self._build_events("--noanalyze", *flags)
        return Universe(
            listed_targets(events["pattern"]),
            [],
            str(Path(as_written(events["workspace"]["workspaceInfo"]["localExecRoot"])).parent.parent),
            events["started"]["started"].get("buildToolVersion", ""),
        )

    def _query(self, verb: str, universe: Universe, *flags: str, query: str = "{}") -> Path:
        """Run a query in which `{}` stands for the step's targets and all that they depend on."""
        is_filtered = any(flag.name in _FILTERS for flag in arguments.parse(self.flags_in_force))
        # Labels are exact, but for tens of thousands Bazel takes much longer than for their patterns.
        if not (is_filtered or any(map(arguments.is_negative, self.patterns))):
            # Unlike a build's, a query's patterns include the `manual` targets, which may fail to analyse.
            with suppress(Unsure):
                return self._query_dependencies(verb, query, self.patterns, flags)
        return self._query_dependencies(verb, query, universe.targets, flags)

    def _query_dependencies(
        self, verb: str, query: str, targets: Sequence[str], flags: Sequence[str]
    ) -> Path:
        return self._ask(verb, query.format(queries.dependencies_of(targets)), flags)

    def _ask(self, verb: str, query: str, flags: Sequence[str]) -> Path:
        file, answer = self.folder / "query", self.folder / "answer"
        file.write_bytes(os.fsencode(query))
        common = (
            "--consistent_labels",
            "--implicit_deps",
            "--tool_deps",
            "--skip_incompatible_explicit_targets",
        )
        self._run(verb, *common, *flags, f"--query_file={file}", stdout=answer)
        return answer

    def _narrowed(self, verb: str) -> CommandLine:
        return narrow(self.config.rc, self.step.line, self.patterns, verb=verb, folder=self.folder)

    def _run(self, verb: str, *flags: str, targets: bool = True, stdout: Path | None = None) -> Reply:
        reply = self._try(verb, *flags, targets=targets, stdout=stdout)
        if reply.exit_code:
            raise QueryFailed(verb, reply)
        return reply

    def _try(self, verb: str, *flags: str, targets: bool = True, stdout: Path | None = None) -> Reply:
        """Run a command that executes no action, and repeat it while a download fails transiently."""
        for retries in range(self.config.settings.bazel.retries):
            reply = self._try_once(verb, *flags, targets=targets, stdout=stdout)
            failed = downloads.in_output(reply.exit_code, reply.output) if reply.exit_code else []
            if not (
                downloads.are_transient(failed) or downloads.bazelisk_failed(reply.exit_code, reply.output)
            ):
                return reply
            logger.debug("Trying again, because %s", downloads.describe(failed) or reply.error)
            if any(download.is_remembered for download in failed):
                self.stop_server()
            pause_before_retry(retries)
        return self._try_once(verb, *flags, targets=targets, stdout=stdout)

    def _try_once(self, verb: str, *flags: str, targets: bool = True, stdout: Path | None = None) -> Reply:
        line = self._narrowed(verb)
        for path, text in line.files.items():
            path.write_bytes(os.fsencode(text))
        words = [*queries.without_reporting(line.words), *_OWN_FLAGS, *flags]
        if verb in ("build", "test") and targets:
            parsed = arguments.parse(line.words)
            words += arguments.words_of(one for one in parsed if one.names_targets or one.kind == "separator")
        argv = ("bazel", *line.startup, verb, *words)
        return self._follow(argv, stdout)

    def _follow(self, argv: Sequence[str], stdout: Path | None = None) -> Reply:
        command = replace(where_jobs_run(self.config, *argv), env=self.step.env)
        if stdout:
            command = printing_to(stdout, command)
        if self.run_command:
            return self.run_command(replace(command, bazel=self.step.bazel))
        result = run_commands(self.config, [command], self.options)
        self.options = replace(self.options, keep_image=True)  # One pull is enough.
        return Reply.of(result)


def listed_targets(event: dict[str, Any]) -> list[str]:
    """Return the targets in the build event of some patterns."""
    children = event.get("children", ())
    return [as_written(one["targetConfigured"]["label"]) for one in children if "targetConfigured" in one]


def _events_in(file: Path) -> Iterator[dict[str, Any]]:
    """Yield the build events in a file, and delete it, since it holds the environment."""
    # A Bazel that failed may have left none, or half a line.
    with suppress(FileNotFoundError), file.open(encoding="utf-8", errors="replace") as lines:
        yield from (json.loads(line) for line in lines if line.endswith("\n"))
    file.unlink(missing_ok=True)


@contextmanager
def open_queries(config: Config, step: Command, options: RunOptions) -> Iterator[StepQueries]:
    """Yield a step's queries, with a folder for their output that is deleted afterwards."""
    config.checkout.run_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    folder = config.checkout.run_dir / "affected"
    remove_tree(folder)
    folder.mkdir()
    try:
        yield StepQueries(config, step, options, folder)
    finally:
        remove_tree(folder)
