"""Comparing what Bazel would do in the working tree with what it would do at the base."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from tfci.affected import stored
from tfci.bazel.names import label_key
from tfci.bazel.sources import Sources
from tfci.errors import Unsure, UsageError
from tfci.events import Notifier
from tfci.execution.base_checkout import check_out_base, local_files
from tfci.execution.containers import provisioning
from tfci.execution.step_queries import StepQueries, Universe, open_queries
from tfci.jobs.planning import job_steps, make_plan
from tfci.plan import Command
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.request import Request, RunOptions
from tfci.workspace import git


@dataclass(frozen=True)
class Facts:
    """What Bazel would do on one side, as lines of a label and a hash that hold in any checkout."""

    targets: list[str]
    tests: list[str]
    work: list[str]  # Actions, and the links in runfiles.
    outputs: list[str]
    sources: list[str]


@dataclass(frozen=True)
class Differences:
    """The labels whose facts the base lacks."""

    added: list[str]  # The step did not have them, or did not run them.
    work: list[str]
    outputs: list[str]  # This affects only the target itself. Those that use it have other inputs then.
    sources: list[str]
    aliases: list[str]  # Bazel describes an alias as its actual target, so these have no facts.


def gather(queries: StepQueries, universe: Universe) -> Facts:
    """Ask Bazel for the facts of one side."""
    from tfci.bazel.action_graph import read_actions

    if not universe.targets:
        return Facts([], [], [], [], [])
    checkout = queries.config.checkout
    sources = Sources(checkout.require_repository().top, checkout.root, Path(universe.output_base))
    work = {f"{label}\t{digest}" for label, digest in read_actions(queries.actions(universe))}
    outputs, files = set(), set()
    for label, made, links in _descriptions(queries.descriptions(universe)):
        if made == "source":
            files.add(label)
        outputs.add(f"{label}\t{made}")
        if links:
            work.add(f"{label}\t{links}")
    identities = [f"{label}\t{sources.identity(label)}" for label in sorted(files)]
    return Facts(universe.targets, universe.tests, sorted(work), sorted(outputs), identities)


def _descriptions(path: Path) -> Iterator[tuple[str, str, str]]:
    with path.open("rb") as lines:
        for line in lines:
            label, made, links = os.fsdecode(line.rstrip(b"\n")).rsplit("\t", 2)
            yield label_key(label), made, links


def compare(base: Facts, now: Facts) -> Differences:
    """Return the labels whose facts are new or changed since the base."""

    def labels_of_new(before: list[str], after: list[str]) -> list[str]:
        return sorted({line.partition("\t")[0] for line in set(after).difference(before)})

    added = set(now.targets).difference(base.targets) | set(now.tests).difference(base.tests)
    described = {line.partition("\t")[0] for line in now.outputs}
    return Differences(
        sorted(map(label_key, added)),
        labels_of_new(base.work, now.work),
        labels_of_new(base.outputs, now.outputs),
        labels_of_new(base.sources, now.sources),
        sorted(set(map(label_key, now.targets)) - described),
    )


@dataclass(frozen=True)
class Base:
    """One step of a job at the base. The caller holds the lock on the base's worktree."""

    main: Config
    request: Request
    position: int
    commit: str
    notifier: Notifier

    def facts(self, settings_key: str) -> Facts:
        """Return the facts at the base. Bazel analyses it only once for each commit and settings."""
        file = stored.path_for(self.main.checkout, "base", self.commit, settings_key)
        if kept := stored.load(file, Facts):
            return kept
        self.notifier.info(f"Analysing the base, {self.commit[:12]}.")
        config = self._config()
        step = job_steps(config, self.request)[self.position]
        assert isinstance(step, Command)
        with open_queries(config, step, RunOptions(keep_image=True)) as queries:
            try:
                facts = gather(queries, queries.universe())
            except Unsure as cause:
                raise Unsure(f"The base does not load. {cause}") from None
            finally:
                # Its server would keep its memory.
                if config.settings.docker.enable:
                    provisioning.remove_container(config.checkout)
                else:
                    queries.stop_server()
        stored.save(file, asdict(facts))
        return facts

    def _config(self) -> Config:
        """Check out the base, and return its configuration, unless that runs the job in another way."""
        main, root = self.main, self.main.checkout.root
        # A file that git does not ignore is part of the change.
        files = [path for path in local_files(main) if git.is_ignored(root, path)]
        selection = Selection(main.profiles, main.overrides, main.environ, reads_variables=False)
        try:
            config = compose(
                check_out_base(main, self.commit, files, self.notifier), selection, main.catalog.dirs
            )
            fingerprint = make_plan(config, self.request).fingerprint
        except UsageError as error:
            raise Unsure(f"The job cannot be planned at the base: {error.message}") from None
        if fingerprint != make_plan(main, self.request).fingerprint:
            raise Unsure(
                "The job's flags or settings differ from the base's, as after an edit to an rc file."
            )
        if _startup_flags(config) != _startup_flags(main):
            raise Unsure("Bazel's startup flags differ from the base's.")
        return config


def _startup_flags(config: Config) -> list[str]:
    return [flag.replace(str(config.checkout.root), "") for flag in config.rc.startup_flags()]
