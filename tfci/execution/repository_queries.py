"""Asking Bazel about the external repositories of the commit that is checked out."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tfci.bazel import arguments, flag_table, queries, repositories
from tfci.bazel.names import as_written
from tfci.bazel.repositories import Repository
from tfci.errors import Unsure
from tfci.execution.commands import Reply
from tfci.execution.subrunner import printing_to, run_commands, where_jobs_run
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.request import RunOptions

_OWN_FLAGS = ("--bes_backend=", "--color=no", "--curses=no", "--noshow_progress")
_OF_BZLMOD = re.compile(r"[~+]")  # No name in a WORKSPACE file has these.


class RepositoryQueries:
    """Runs Bazel as a probe's plan does. A plan with no step of Bazel's gets only the rc files' flags."""

    def __init__(self, config: Config, plan: Plan) -> None:
        self.config = config
        self.options = RunOptions(is_probe=True, keep_image=True, mounts=plan.options.mounts)
        steps = (one for one in plan.steps if isinstance(one, Command) and one.bazel and one.bazel.events)
        self.step = next(steps, None)
        line = self.step.line if self.step else None
        self.flags_in_force = config.rc.flags_in_force(
            line.verb if line else "build", line.words if line else ()
        )

    def definitions(self, held: Sequence[str], is_wanted: Callable[[str], bool]) -> dict[str, Repository]:
        """Return the repositories that the main one and some held ones can name, by that name.

        It has at least those whose name `is_wanted`. Raise Unsure if Bazel does not answer.
        """
        reply, text = self._ask("query", "--output=build", "//external:*")
        found = {one.canonical_name: one for one in repositories.from_build_output(text, self._root)}
        names = {
            name: canonical for name, canonical in self.names(held).items() if _OF_BZLMOD.search(canonical)
        }
        if not (found or names):
            raise Unsure(f"`bazel query` failed: {reply.error}")
        if names:
            by_canonical_name = {one.canonical_name: one for one in self._of_bzlmod(names, is_wanted)}
            found |= {name: by_canonical_name[one] for name, one in names.items() if one in by_canonical_name}
        return found

    def names(self, held: Sequence[str] = ()) -> dict[str, str]:
        """Return the canonical name for each name that the main repository, or else a held one, uses."""
        if not arguments.is_on(self.flags_in_force, "--enable_bzlmod", default=True):
            return {}
        _, text = self._ask("mod", "dump_repo_mapping", *filter(_OF_BZLMOD.search, held), "")
        mappings = (json.loads(line) for line in text.splitlines() if line.startswith("{"))
        return {name: canonical for mapping in mappings for name, canonical in mapping.items()}

    def file_of(self, label: str, within: str) -> Path:
        """Return the file that a label names, if it is written in some repository."""
        found = re.fullmatch(r"(?:(@@?)([^/]*))?//([^:]*)(?::(.+))?", label)
        if found is None:
            raise Unsure(f"tfci cannot tell which file '{label}' is.")
        marks, name, package, file = found.groups()
        if marks is None:
            name = within
        elif marks == "@" and name:
            name = self._names.get(name, name)
        folder = self._root
        if name and name != self._execution_root.name:
            self._ask("query", f"@@{name}//{package}:BUILD")  # Only to have it fetched.
            folder = self._execution_root.parent.parent / "external" / name
        path = folder / package / (file or package.rpartition("/")[2])
        if not path.is_file():
            raise Unsure(f"'{label}' is not at {path}.")
        return path

    def error_in_finding(self, label: str) -> str:
        """Return why Bazel does not find a target, or an empty string if it does."""
        reply, _ = self._ask("query", "--nokeep_going", label)
        return reply.error if reply.exit_code else ""

    @property
    def _root(self) -> Path:
        return self.config.checkout.root

    @cached_property
    def _names(self) -> dict[str, str]:
        return self.names()

    @cached_property
    def _execution_root(self) -> Path:
        reply, text = self._ask("info", "execution_root")
        if reply.exit_code:
            raise Unsure(f"`bazel info` failed: {reply.error}")
        return Path(as_written(text.strip()))

    def _of_bzlmod(self, names: dict[str, str], is_wanted: Callable[[str], bool]) -> list[Repository]:
        _, text = self._ask("mod", "show_repo", *(f"@@{one}" for one in dict.fromkeys(names.values())))
        if shown := list(repositories.from_build_output(text, self._root)):
            return shown
        # Bazel 7 shows nothing if any extension of any module fails, even one that no build needs. But it
        # tells what it fetches.
        wanted = {one for name, one in names.items() if is_wanted(name) or is_wanted(one.rstrip("~+"))}
        if not wanted:
            return []
        file = self.config.checkout.run_dir / "resolved"
        flags = ("--force", "--keep_going", f"--experimental_repository_resolved_file={file}")
        reply, _ = self._ask("fetch", *flags, *(f"--repo=@@{one}" for one in sorted(wanted)))
        if fetched := list(repositories.from_resolved_file(_take(file))):
            return fetched
        raise Unsure(f"`bazel mod` and `bazel fetch` failed: {reply.error}")

    def _ask(self, verb: str, *words: str) -> tuple[Reply, str]:
        """Run a command that may fail. Return how it ended, and its standard output."""
        given = arguments.parse(queries.without_reporting(self.flags_in_force))
        flags = (one for one in given if one.name != "--config" and flag_table.accepts(verb, one.name))
        startup = self.step.line.startup if self.step else ()
        argv = ("bazel", *startup, verb, *arguments.words_of(flags), *_OWN_FLAGS, *words)
        answer = self.config.checkout.run_dir / "answer"
        command = printing_to(answer, where_jobs_run(self.config, *argv))
        result = run_commands(
            self.config, [replace(command, env=self.step.env if self.step else {})], self.options
        )
        return Reply.of(result), _take(answer)


def _take(file: Path) -> str:
    """Read a file of Bazel's, and delete it, since a URL in it may hold a token."""
    if not file.exists():
        return ""
    text = file.read_text(encoding="utf-8", errors="replace")
    file.unlink()
    return text
