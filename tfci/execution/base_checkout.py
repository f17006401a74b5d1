"""Checking out the base of a change in tfci's worktree, for a triage or a selection."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tfci.events import Notifier
from tfci.execution.subrunner import prepare_worktree
from tfci.jobs import docker_args, inherited
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.util.files import read_tail
from tfci.workspace import git
from tfci.workspace.checkout import Checkout
from tfci.workspace.worktree import Worktree

_LARGEST_SCRIPT = 1 << 20


def check_out_base(main: Config, commit: str, files: Iterable[Path], notifier: Notifier) -> Checkout:
    """Check out a commit, and add those of some files that it lacks. The caller holds the base's lock."""
    worktree = _worktree(main)
    main.checkout.claim_cache_dir()
    prepare_worktree(worktree, commit, notifier)
    checkout = worktree.switch(commit)
    worktree.add_files(main.checkout.root, files)
    return checkout


@contextmanager
def tidying_base(main: Config) -> Iterator[None]:
    """After the block, remove the base's copies of this machine's files, and stop its Bazel on the host.

    The caller holds the base's lock.
    """
    try:
        yield
    finally:
        worktree = _worktree(main)
        if not main.settings.docker.enable:
            worktree.stop_bazel()
        worktree.remove_additions()


def _worktree(main: Config) -> Worktree:
    return Worktree(main.checkout, main.checkout.require_repository(), "base")


def local_files(main: Config) -> Iterator[Path]:
    """Yield the rc files and profiles that are this machine's, and so no part of the change."""
    dirs, root = main.catalog.dirs, main.checkout.root
    for path in git.uncommitted(root, [*main.build_files(), dirs.project_file, *dirs.project.glob("*.toml")]):
        # Any other rc file counts only if the base asks for it.
        is_new_root_rc = path == root / ".bazelrc" and not git.is_ignored(root, path)
        if not (is_new_root_rc or git.is_tracked(root, path)):
            yield path


def writer_of_local_files(main: Config, changed: Iterable[str]) -> str:
    """Return a changed file that names one of this machine's rc files, as the script does that writes it.

    The base gets those files as they are now, and so with the change's flags.
    """
    names = [os.fsencode(path.name) for path in local_files(main) if path.suffix != ".toml"]
    top = main.checkout.require_repository().top
    for name in changed if names else ():
        is_reader = name.endswith(("bazelrc", ".rc", "ignore", ".md", ".rst"))
        if not is_reader and any(one in read_tail(top / name, _LARGEST_SCRIPT) for one in names):
            return name
    return ""


def absolute_paths(config: Config, plan: Plan, top: Path) -> set[str]:
    """Return the paths inside the user's repository that a worktree's settings and commands name."""
    words = [
        *docker_args.located(config.settings.docker.args, config.checkout),
        *config.variables().values(),
        *inherited.values_of_steps(config, plan.steps).values(),
    ]
    for step in plan.steps:
        if isinstance(step, Command):
            words += [*step.argv, *step.env.values()]
            if step.bazel and step.bazel.verb in step.argv:
                words += config.rc.flags_in_force(step.line.verb, step.line.words)
    return set(re.findall(rf"""{re.escape(str(top))}(?![\w.-])[^\s:;,"']*""", "\n".join(words)))
