"""What the steps of one run share."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tfci.bazel.build_events import Build
from tfci.errors import CommandFailed, UsageError
from tfci.events import Events
from tfci.execution import host
from tfci.plan import Plan, Where
from tfci.profiles.config import Config
from tfci.release import versions
from tfci.release.restores import Restores
from tfci.result import Result

if TYPE_CHECKING:
    from tfci.execution.container import Container
    from tfci.execution.engine import Engine

_THE_IMAGES_OWN = ("HOME", "PATH", "USER")


@dataclass
class Work:
    config: Config
    plan: Plan
    events: Events
    result: Result
    mounts: Sequence[Path] = ()
    began_ns: int = 0  # by the file system's clock
    container: "Container | None" = None
    captured: dict[str, str] = field(default_factory=dict)
    last_build: Build | None = None
    wheels: list[Path] = field(default_factory=list)  # all that this run has collected
    fresh: list[Path] = field(default_factory=list)  # those of the latest build
    artifacts: dict[Path, int | None] = field(default_factory=dict)  # with their size limits
    staged_version: str = ""
    _sessions: list[int] = field(default_factory=list)

    @property
    def root(self) -> Path:
        return self.config.checkout.root

    @cached_property
    def restores(self) -> Restores:
        return Restores.pending(self.config.checkout)

    @cached_property
    def engine(self) -> "Engine":
        from tfci.execution.engine import Engine

        return Engine(self.config.settings.docker.timeout)

    @property
    def place(self) -> Where:
        """Where the job's commands run."""
        return "container" if self.container else "host"

    def new_folder(self, name: str) -> Path:
        folder = self.config.checkout.scratch / f"{name}-{os.urandom(4).hex()}"
        folder.mkdir(parents=True)
        return folder

    def is_new(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_ctime_ns >= self.began_ns

    def environment(self, where: Where, *, with_version: bool = True) -> dict[str, str]:
        variables = self.config.variables()
        if with_version and self.config.settings.version.fields:
            with contextlib.suppress(UsageError):  # Only a step that changes the version depends on it.
                variables |= versions.variables(self.root, self.config.settings.version.fields)
        if where == "container":
            wanted, environ = self.config.settings.docker.pass_env, self.config.environ
            if self.config.shell_sets_path:  # That is the host's, and means nothing in the image.
                del variables["PATH"]
            passed = (
                n
                for n in environ
                if n in wanted or (n not in _THE_IMAGES_OWN and any(fnmatchcase(n, w) for w in wanted))
            )
            variables = {name: environ[name] for name in passed} | variables
        return {name: self.filled(value) for name, value in variables.items()}

    def filled(self, text: str) -> str:
        return re.sub(r"\{\{(\w+)\}\}", lambda match: self.captured.get(match[1], match[0]), text)

    def call(
        self,
        argv: Sequence[str],
        where: Where,
        env: Mapping[str, str],
        sink: host.Sink,
        *,
        root: bool = False,
        stdout: Path | None = None,
    ) -> int:
        try:
            if where == "container":
                assert self.container, "a plan starts its container before any step needs it"
                redirect = ["sh", "-c", 'exec "$@" >"$0"', str(stdout)] if stdout else []
                return self.container.run([*redirect, *argv], env, sink, root=root)
            with stdout.open("wb") if stdout else contextlib.nullcontext() as file:
                return host.run(argv, self.root, env, sink, file, self._sessions)
        finally:
            self.events.flush()

    def stop_background_work(self) -> None:
        if self._sessions:
            host.stop_sessions(self.config.checkout, self._sessions)
        if self.container:
            for session in self.container.sessions:
                self.container.stop_session(session)

    def check_call(self, what: str, *argv: str) -> None:
        """One of an action's own commands, where the job's commands run."""
        if code := self.call(argv, self.place, self.environment(self.place), self.events.output):
            raise CommandFailed(f"{what} failed with code {code}.", code)
