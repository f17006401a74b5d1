"""Comparing what Bazel would do in the working tree with what it would do at the base."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.names import label_key
from tfci.bazel.queries import is_build_file, without_reporting
from tfci.bazel.sources import Repositories, Sources
from tfci.bazel.target_graph import TargetGraph
from tfci.errors import Unsure, UsageError
from tfci.events import Notifier
from tfci.execution.base_checkout import check_out_base, local_files, tidying_base
from tfci.execution.changed_files import ChangedFiles
from tfci.execution.containers import provisioning
from tfci.execution.results import invocation_of
from tfci.execution.step_queries import StepQueries, Universe, open_queries
from tfci.execution.subrunner import cache_dir_overrides
from tfci.features.affected import stored
from tfci.jobs import fingerprint, inherited, portable
from tfci.jobs.bazel_flags import host_identity
from tfci.jobs.planning import job_steps, make_plan
from tfci.plan import Command, Plan
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.request import RunOptions
from tfci.util.units import format_names
from tfci.workspace import git

IS_TRUE = "^(1|True)$"  # Matches a boolean attribute in a query.
_FIRST_WITH_CONTENTS_CACHE = [8, 3]


@dataclass(frozen=True)
class TargetFacts:
    """What Bazel would do on one side, as lines of a label and a hash that hold in any checkout."""

    hidden_rc_files: list[str]  # Those of the repository that Bazel reads, and tfci does not.
    targets: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)  # Bazel retries these tests. No action's key says so.
    work: list[str] = field(default_factory=list)  # Actions, and the links in runfiles.
    outputs: list[str] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)  # Each with what it stands for, in place of a hash.
    sources: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Differences:
    """The labels whose facts the base lacks."""

    added: list[str]  # The step did not have them, or did not run them.
    work: list[str]
    unkeyed: list[str]  # They have an action that cannot be compared.
    outputs: list[str]  # This affects only the target itself. Those that use it have other inputs then.
    sources: list[str]


def repositories_of(config: Config, universe: Universe) -> Repositories:
    """Return the external repositories as they are now."""
    checkout, output_base = config.checkout, Path(universe.output_base)
    if not (output_base / "external").is_dir():
        raise Unsure(f"tfci cannot see the external repositories in Bazel's output base, {output_base}.")
    return Repositories(checkout.require_repository().top, checkout.root, output_base)


def command_files(queries: StepQueries) -> list[Path]:
    """Return the files from which tfci reads a step's flags and patterns."""
    patterns = arguments.last_value(queries.flags_in_force, arguments.PATTERN_FILE)
    return [*queries.config.rc.files.paths, *([queries.config.checkout.root / patterns] if patterns else [])]


def gather(queries: StepQueries, universe: Universe, graph: TargetGraph | None = None) -> TargetFacts:
    """Ask Bazel for the facts of one side. It saves a query if the caller has the graph."""
    from tfci.bazel.action_graph import read_actions

    checkout = queries.config.checkout
    top = checkout.require_repository().top
    hidden = set(queries.setup.rc_files).difference(map(os.path.realpath, command_files(queries)))
    rc_files = sorted(os.path.relpath(file, top) for file in hidden if Path(file).is_relative_to(top))
    if not universe.targets:
        return TargetFacts(rc_files)
    sources = Sources(top, checkout.root, Path(universe.output_base))
    work = {f"{label}\t{digest}" for label, digest in read_actions(queries.actions(universe))}
    outputs, files = set(), set()
    for label, made, links in _descriptions(queries.descriptions(universe)):
        if made == "source":
            files.add(label)
        outputs.add(f"{label}\t{made}")
        if links:
            work.add(f"{label}\t{links}")
    described, aliases = {line.partition("\t")[0] for line in outputs}, set()
    # Bazel describes an alias as its actual target.
    if not described.issuperset(map(label_key, universe.targets)):
        aliases = _aliases(graph or TargetGraph.read(queries.target_graph(universe))[0], described)
    return TargetFacts(
        rc_files,
        universe.targets,
        universe.tests,
        flaky=sorted(queries.targets_with(universe, {"flaky": IS_TRUE})),
        work=sorted(work),
        outputs=sorted(outputs),
        aliases=sorted(aliases),
        sources=[f"{label}\t{sources.identity(label)}" for label in sorted(files)],
    )


def _aliases(graph: TargetGraph, described: set[str]) -> set[str]:
    """Return a line for each dependency of a target that has no description."""
    return {
        f"{graph.labels[user]}\t{label}"
        for label, users in zip(graph.labels, graph.dependents, strict=True)
        for user in users
        if graph.labels[user] not in described
    }


def _descriptions(path: Path) -> Iterator[tuple[str, str, str]]:
    with path.open("rb") as lines:
        for line in lines:
            label, made, links = os.fsdecode(line.rstrip(b"\n")).rsplit("\t", 2)
            yield label_key(label), made, links


def compare(base: TargetFacts, now: TargetFacts, change: ChangedFiles) -> Differences:
    """Return the labels whose facts are new or changed since the base."""
    before, after = set(base.hidden_rc_files), set(now.hidden_rc_files)
    if files := sorted((before ^ after) | set(filter(change.below, after))):
        raise Unsure(f"Bazel reads the rc file {format_names(files)}, which differs from the base's.")

    def labels_of_new(before: list[str], after: list[str]) -> set[str]:
        return {line.partition("\t")[0] for line in set(after).difference(before)}

    added = set(now.targets).difference(base.targets) | set(now.tests).difference(base.tests)
    outputs = labels_of_new(base.outputs, now.outputs) | labels_of_new(base.aliases, now.aliases)
    aliases = [line.split("\t") for line in now.aliases]
    while more := {alias for alias, actual in aliases if actual in outputs} - outputs:
        outputs |= more
    return Differences(
        added=sorted(map(label_key, added)),
        work=sorted(labels_of_new(base.work, now.work)),
        unkeyed=[line[:-1] for line in now.work if line.endswith("\t")] + _with_edited_mappers(now, change),
        outputs=sorted(outputs | set(base.flaky).difference(now.flaky)),
        # A source that is new in the graph shows in its user's inputs.
        sources=sorted(labels_of_new(base.sources, now.sources) & labels_of_new([], base.sources)),
    )


def _with_edited_mappers(now: TargetFacts, change: ChangedFiles) -> list[str]:
    """Return the targets that read a generated folder, if the code that maps its files may have changed."""
    from tfci.bazel.action_graph import READS_FOLDER

    labels = [line.partition("\t")[0] for line in now.work if line.endswith(READS_FOLDER)]
    edited = [
        Path(name) for name in change.paths if is_build_file(name) or name.endswith((".patch", ".diff"))
    ]
    if any(path.name not in ("BUILD", "BUILD.bazel") for path in edited):
        return labels
    # A closure may hold an attribute. The workspace can be in a subfolder of the repository.
    packages = {"/".join(path.parent.parts[at:]) for path in edited for at in range(len(path.parts))}
    return [label for label in labels if label.partition("//")[2].partition(":")[0] in packages]


@dataclass(frozen=True)
class Base:
    """One step of a job at the base. The caller holds the lock on the base's worktree."""

    here: StepQueries  # The same step in the user's checkout.
    plan: Plan
    position: int
    change: ChangedFiles
    notifier: Notifier

    @property
    def main(self) -> Config:
        return self.here.config

    def facts(self, settings_key: str, now: TargetFacts) -> TargetFacts:
        """Return the facts at the base. Bazel analyses it only once for each commit and settings."""
        file = stored.path_for(self.main.checkout, "base", self.change.base, settings_key)
        if kept := stored.load(file, TargetFacts):
            return kept
        shared = self._shared_file()
        kept = stored.load(shared, TargetFacts) if shared else None
        if kept and _has_same_repositories(kept, now):
            self.notifier.info(f"The analysis of the base, {self.change.base[:12]}, is in cache.dir.")
            return kept
        self.notifier.info(f"Analysing the base, {self.change.base[:12]}.")
        with tidying_base(self.main):
            facts = self._analyse()
        stored.save(file, vars(facts))
        if shared and not kept:
            with contextlib.suppress(OSError):
                stored.save_shared(shared, vars(facts))
        return facts

    def share(self) -> bool:
        """Put the facts into `cache.dir`, as a selection would make them. Return whether they are new."""
        shared = self._shared_file()
        if shared is None or stored.load(shared, TargetFacts) is not None:
            return False
        self.notifier.info(f"Analysing {self.change.base[:12]}, for the changes that will build on it.")
        with tidying_base(self.main):
            stored.save_shared(shared, vars(self._analyse()))
        return True

    def _shared_file(self) -> Path | None:
        """Return the facts' place in `cache.dir`. Its name has all that they depend on, and no path."""
        main, here, masker = self.main, self.here, self.plan.masker
        if main.cache is None:
            return None
        asked = (without_reporting(here.flags_in_force), here.patterns, main.rc.startup_flags())
        return stored.shared_path_for(
            main.cache,
            self.change.base,
            main.checkout.project,
            invocation_key(main, self.plan),
            self.plan.fingerprint,
            str(self.position),
            *(fingerprint.of_words(main, words, masker) for words in asked),
            here.setup.image or host_identity(main),
            here.setup.bazel_version,
            inherited.digest_of({**self.plan.inherited, **inherited.mentioned(main, masker)}),
        )

    def _analyse(self) -> TargetFacts:
        config, bazel_version = self._config(), self.here.setup.bazel_version
        step = job_steps(config, self.plan.request)[self.position]
        assert isinstance(step, Command)
        with open_queries(config, step, RunOptions(keep_image=True)) as opened:
            queries = replace(opened, step=_fetching_anew(step, opened.folder, bazel_version))
            try:
                universe = queries.universe()
                facts = gather(queries, universe)
            except Unsure as cause:
                raise Unsure(f"The base does not load. {cause}") from None
            finally:
                # Its server would keep its memory.
                if config.settings.docker.enable:
                    provisioning.remove_container(config.checkout)
                else:
                    queries.stop_server()
            self._check_is_apart(queries, universe)
        if universe.bazel_version != bazel_version:
            raise Unsure(f"The base has Bazel {universe.bazel_version}, and not {bazel_version}.")
        return facts

    def _check_is_apart(self, queries: StepQueries, universe: Universe) -> None:
        """Raise Unsure if an absolute path has led the base to a changed file of the working tree."""
        folders = repositories_of(queries.config, universe).folders.values()
        for name in self.change.names_of([*queries.setup.rc_files, *command_files(queries), *folders]):
            if changed := self.change.below(name):
                raise Unsure(f"{changed[0]} changed, and the base reads it too, by its absolute path.")

    def _config(self) -> Config:
        """Check out the base, and return its configuration, unless that runs the job in another way."""
        main, root = self.main, self.main.checkout.root
        # A file that git does not ignore is part of the change.
        files = [path for path in local_files(main) if git.is_ignored(root, path)]
        sets = (*main.overrides, *cache_dir_overrides(main))
        selection = ProfileSelection(
            main.profiles, sets, main.environ, reads_variables=False, rerun_date=main.rerun_date
        )
        try:
            config = compose(
                check_out_base(main, self.change.base, files, self.notifier), selection, main.catalog.dirs
            )
            plan = make_plan(config, self.plan.request)
        except UsageError as error:
            raise Unsure(f"The job cannot be planned at the base: {error.message}") from None
        if plan.fingerprint != self.plan.fingerprint:
            raise Unsure(
                "The job's flags or settings differ from the base's, as after an edit to an rc file."
            )
        if _startup_flags(config) != _startup_flags(main):
            raise Unsure("Bazel's startup flags differ from the base's.")
        return config


def invocation_key(config: Config, plan: Plan) -> str:
    """Hash how a job was asked for. Another job may have had the flags that a change gives this one."""
    return portable.job_key_of(plan.masker.data(invocation_of(config, plan.request)))


def _has_same_repositories(base: TargetFacts, now: TargetFacts) -> bool:
    """Return whether the external targets that both sides have are alike.

    If not, either the change or the time between the two has altered them, and only a new analysis can tell.
    """
    for before, after in ((base.work, now.work), (base.outputs, now.outputs), (base.sources, now.sources)):
        old, new = ({line for line in lines if not line.startswith("//")} for lines in (before, after))
        if {line.partition("\t")[0] for line in old - new} & {line.partition("\t")[0] for line in new - old}:
            return False
    return True


def _startup_flags(config: Config) -> list[str]:
    root = re.compile(rf"{re.escape(str(config.checkout.root))}(?![^/\\])")
    return [root.sub("", flag) for flag in config.rc.startup_flags()]


def _fetching_anew(step: Command, folder: Path, bazel_version: str) -> Command:
    """Return a step with an output base of its own in a folder, and with no cache of whole repositories.

    Bazel does not notice that a file has changed which a rule reads through another program, and would keep
    what it made from another commit.
    """
    has_cache = list(map(int, re.findall(r"\d+", bazel_version)[:2])) >= _FIRST_WITH_CONTENTS_CACHE
    line = step.line
    words = arguments.add_flags(line.words, ["--repo_contents_cache="] if has_cache else [])
    line = replace(line, startup=(*line.startup, f"--output_base={folder / 'output'}"), words=words)
    return replace(step, argv=line.argv)
