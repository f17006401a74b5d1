"""Running the job at one commit, with the profiles as they were when the bisection began."""

import shutil
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tfci.answer import Probe
from tfci.bazel import queries
from tfci.bisect.history import History
from tfci.bisect.journal import Hunt
from tfci.bisect.judging import Matcher, judge
from tfci.bisect.worktree import Worktree
from tfci.checkout import Checkout, Repository, git
from tfci.errors import UsageError
from tfci.events import Listener
from tfci.execution import runner, signals, turns
from tfci.files import make_ignored
from tfci.jobs.planning import make_plan, sharing_disk_cache
from tfci.plan import Command, Plan, Request
from tfci.profiles.catalog import Places, is_toml
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.report import records

# A cached result is no repeat, and a retry stops at the first pass.
_REALLY_RUN = ("--nocache_test_results", "--flaky_test_attempts=1")


def take_snapshot(config: Config, hunt: Hunt, folder: Path) -> None:
    """Keep the TOML profiles, and the uncommitted files that a probe needs and a worktree lacks."""
    root = config.checkout.root
    config.catalog.places.copy_to(Places.within(folder))
    for index, name in enumerate(hunt.profiles):
        if is_toml(name):
            (folder / "named" / str(index)).mkdir(parents=True)
            shutil.copy(name, folder / "named" / str(index))
    for path in (
        *config.rc.files,
        *(root / name for name in (*config.settings.docker.packages, hunt.script)),
    ):
        inside = path.is_file() and path.is_relative_to(root) and ".." not in path.parts
        if inside and git(root, "cat-file", "-e", f"HEAD:./{path.relative_to(root).as_posix()}").returncode:
            (copy := folder / "untracked" / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)


def request_of(hunt: Hunt) -> Request:
    return Request(hunt.job, hunt.arguments, hunt.mode, script=hunt.script)


class Prober:
    def __init__(
        self, main: Checkout, repository: Repository, hunt: Hunt, snapshot: Path, environ: Mapping[str, str]
    ):
        self._hunt, self._snapshot = hunt, snapshot
        copies = (
            snapshot / "named" / str(index) / Path(name).name for index, name in enumerate(hunt.profiles)
        )
        names = tuple(
            str(copy) if copy.exists() else name for copy, name in zip(copies, hunt.profiles, strict=True)
        )
        self._selection = Selection(names, hunt.overrides, environ, may_publish=False)
        self.main = compose(main, self._selection, Places.within(snapshot))
        self.folder = self.main.output / "bisect"
        self._sharing, cache = sharing_disk_cache(self.main)
        self._mounts = (self.folder, *cache)
        self._worktree = Worktree(main, repository)
        self._image_is_pulled = False

    def prepare(self, notices: Listener) -> None:
        for folder in (self.main.output, self.folder):
            make_ignored(folder)
        turns.note_origin(self.main.checkout)
        checkout = Checkout(self._worktree.root)
        with turns.turn(checkout, notices):
            turns.finish_restores(checkout, Listener())
            self._worktree.prepare(self._hunt.bad)

    def relevant(self, history: History) -> list[str]:
        """The commits that touch what the targets depend on. None, if the graph cannot be had."""
        config, plan = self._at(self._hunt.bad, self.folder)
        calls = [(step.argv, step.bazel) for step in plan.steps if isinstance(step, Command) and step.bazel]
        argv = next(
            (queries.dependencies_command(config.rc, a, call.verb) for a, call in calls if call.events), None
        )
        matters = argv and queries.file_filter(runner.ask(config, argv, self._mounts)[1])
        return history.touching(matters) if matters else []

    def probe(self, commit: str, number: int, listener: Listener) -> Probe:
        began, folder = time.monotonic(), self.folder / f"{number:03}-{commit[:12]}"
        try:
            config, plan = self._at(commit, folder)
        except UsageError as error:
            if commit in (self._hunt.good, self._hunt.bad):
                raise UsageError(f"At {commit[:12]}: {error.message}", error.hint) from None
            return Probe(commit, "skip", self.main.masker.text(error.message.rstrip(".")), 0.0, "")
        matcher = Matcher(self._hunt.match)
        result = runner.run(config, plan, [*records.listeners(config), matcher, listener], self._mounts)
        signals.raise_if_stopped()
        self._image_is_pulled = True
        for artifact in result.artifacts:
            Path(artifact.path).unlink(missing_ok=True)
        outcome, reason = judge(result, self._hunt, commit, matched=matcher.found)
        return Probe(commit, outcome, reason, round(time.monotonic() - began, 3), str(folder / records.LOG))

    def _at(self, commit: str, output: Path) -> tuple[Config, Plan]:
        checkout = self._worktree.switch(commit, self._snapshot / "untracked")
        sets = (*self._selection.sets, f"output.dir={output}", *self._sharing)
        config = compose(checkout, replace(self._selection, sets=sets), Places.within(self._snapshot))
        # One image for every probe, or a new one could be taken for a commit's doing.
        request = replace(
            request_of(self._hunt),
            last_flags=_REALLY_RUN,
            leaves_nothing=True,
            keep_image=self._image_is_pulled,
        )
        plan = make_plan(config, request)
        runner.check_runnable(config, plan)
        return config, plan
