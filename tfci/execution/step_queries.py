"""Asking Bazel about one step of a job, with that step's flags, in the user's checkout or at the base."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tfci.bazel import arguments, messages, queries, target_graph
from tfci.bazel.names import as_written
from tfci.bazel.narrowing import CommandLine, narrow
from tfci.errors import CannotRun, Unsure
from tfci.execution import runner, signals
from tfci.execution.preflight import check_runnable
from tfci.files import remove_tree
from tfci.jobs.planning import make_plan
from tfci.jobs.requests import program_request
from tfci.plan import Command
from tfci.profiles.config import Config
from tfci.request import RunOptions
from tfci.result import Result

_DESCRIBE_TARGET = Path(queries.__file__).with_name("describe_target.cquery")
_OWN_FLAGS = ("--nokeep_going", "--bes_backend=", "--color=no", "--curses=no", "--noshow_progress")
# With these, a query of the patterns would analyse targets that the step leaves out.
_FILTERS = ("--build_tag_filters", "--build_tests_only", "--build_manual_tests")


@dataclass(frozen=True)
class Universe:
    """The targets that a step's patterns and filters give, as Bazel spells them."""

    targets: list[str]
    tests: list[str]  # Those of them that it runs.
    output_base: str
    bazel_version: str


@dataclass
class StepQueries:
    """Runs Bazel for one step. The answers are files in `folder`, which the container sees too."""

    config: Config
    step: Command
    options: RunOptions
    folder: Path

    @cached_property
    def _line(self) -> CommandLine:
        assert self.step.bazel
        verb, argv = self.step.bazel.verb, self.step.argv
        at = argv.index(verb)
        return CommandLine(argv[1:at], verb, argv[at + 1 :])

    @cached_property
    def flags_in_force(self) -> list[str]:
        return self.config.rc.flags_in_force(self._line.verb, self._line.words)

    @cached_property
    def patterns(self) -> list[str]:
        return self.config.target_patterns(self._line.verb, self._line.words)

    def analyse(self) -> Result:
        """Have Bazel fetch and analyse all that the step needs. The result names the image."""
        if not self.patterns:
            raise Unsure("The job's targets come from an rc file that tfci cannot see.")
        return self._run("build", "--nobuild")

    def universe(self) -> Universe:
        """Return what Bazel makes of the step's patterns."""
        universe = self._list_targets()
        if self._line.verb != "test":
            return universe
        if arguments.is_on(self.flags_in_force, "--build_tests_only", default=False):
            return replace(universe, tests=universe.targets)
        return replace(universe, tests=self._list_targets("--build_tests_only").targets)

    def tests_tagged(self, tags: Sequence[str]) -> list[str]:
        """Return the tests among the step's patterns that have any of some tags, whatever its tag filters."""
        return self._list_targets("--build_tests_only", f"--test_tag_filters={','.join(tags)}").targets

    def target_graph(self, universe: Universe) -> Path:
        return self._query("cquery", universe, *target_graph.QUERY_FLAGS)

    def actions(self, universe: Universe) -> Path:
        from tfci.bazel import action_graph

        return self._query("aquery", universe, *action_graph.QUERY_FLAGS)

    def descriptions(self, universe: Universe) -> Path:
        program = shutil.copy(_DESCRIBE_TARGET, self.folder)
        return self._query("cquery", universe, "--output=starlark", f"--starlark:file={program}")

    def stop_server(self) -> None:
        """Stop Bazel's server on the host. One in a container goes with that."""
        self._follow(("bazel", *self._narrowed("build").startup, "shutdown"))

    def _list_targets(self, *flags: str) -> Universe:
        file = self.folder / "events.json"
        self._run("build", "--noanalyze", f"--build_event_json_file={file}", *flags)
        events = {}
        with file.open(encoding="utf-8", errors="replace") as lines:
            for event in map(json.loads, lines):
                events[next(iter(event["id"]))] = event
        file.unlink()  # It holds the environment.
        children = events["pattern"].get("children", ())
        targets = [child["targetConfigured"] for child in children if "targetConfigured" in child]
        return Universe(
            [as_written(target["label"]) for target in targets],
            [],
            str(Path(as_written(events["workspace"]["workspaceInfo"]["localExecRoot"])).parent.parent),
            events["started"]["started"].get("buildToolVersion", ""),
        )

    def _query(self, verb: str, universe: Universe, *flags: str) -> Path:
        is_filtered = any(flag.name in _FILTERS for flag in arguments.parse(self.flags_in_force))
        # Labels are exact, but for tens of thousands Bazel takes much longer than for their patterns.
        if not (is_filtered or any(map(arguments.is_negative, self.patterns))):
            # Unlike a build's, a query's patterns include the `manual` targets, which may fail to analyse.
            with suppress(Unsure):
                return self._query_dependencies(verb, self.patterns, flags)
        return self._query_dependencies(verb, universe.targets, flags)

    def _query_dependencies(self, verb: str, targets: Sequence[str], flags: Sequence[str]) -> Path:
        query, answer = self.folder / "query", self.folder / "answer"
        query.write_bytes(os.fsencode(queries.dependencies_of(targets)))
        common = (
            "--consistent_labels",
            "--implicit_deps",
            "--tool_deps",
            "--skip_incompatible_explicit_targets",
        )
        self._run(verb, *flags, *common, f"--query_file={query}", stdout=answer)
        return answer

    def _narrowed(self, verb: str) -> CommandLine:
        return narrow(self.config.rc, self._line, self.patterns, verb=verb, folder=self.folder)

    def _run(self, verb: str, *flags: str, stdout: Path | None = None) -> Result:
        line = self._narrowed(verb)
        for path, text in line.files.items():
            path.write_bytes(os.fsencode(text))
        words = [*queries.without_reporting(line.words), *_OWN_FLAGS, *flags]
        if verb == "build":
            targets = [
                one.words
                for one in arguments.parse(line.words)
                if one.names_targets or one.kind == "separator"
            ]
            words += [word for one in targets for word in one]
        redirection = ("sh", "-c", 'exec "$@" >"$0"', str(stdout)) if stdout else ()
        result = self._follow((*redirection, "bazel", *line.startup, verb, *words))
        if result.verdict != "passed":
            output = result.failed_step.log_tail if result.failed_step else ""
            error = next(iter(messages.errors(output)), output.strip() or result.message)
            raise Unsure(f"`bazel {verb}` failed: {error.splitlines()[0][:500]}")
        return result

    def _follow(self, argv: Sequence[str]) -> Result:
        plan = make_plan(self.config, program_request(*argv), self.options)
        *setup, command = plan.steps
        assert isinstance(command, Command)
        plan = replace(plan, steps=(*setup, replace(command, env=self.step.env)))
        check_runnable(self.config, plan)
        result = runner.run(self.config, plan, [])
        signals.raise_if_stopped()
        if result.verdict not in ("passed", "failed"):
            raise CannotRun(result.message)
        self.options = replace(self.options, keep_image=True)  # One pull is enough.
        return result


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
