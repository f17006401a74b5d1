"""Installing a version of a package. A fault of its own skips it, and any other stops the search."""

from dataclasses import dataclass
from pathlib import Path

from tfci.errors import CannotRun
from tfci.execution.subrunner import run_commands
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.spec import PackageVersions
from tfci.features.bisect.subjects import pip
from tfci.features.bisect.subjects.base import Untestable
from tfci.plan import Command
from tfci.result import Result
from tfci.runs import output_folder
from tfci.system import files
from tfci.util.files import remove_tree

_RESUME = "Once that is fixed, go on with `tfci bisect --resume`."


@dataclass(frozen=True)
class _Failure:
    result: Result
    is_the_versions: bool  # And not the network's or the machine's.


@dataclass(frozen=True)
class Installer:
    """Makes an environment and fills it. `downloads` gets the wheels only once they are installed."""

    env: pip.VirtualEnv
    package: PackageVersions
    requirement: str
    downloads: Path
    listener: BisectListener

    def install(self) -> None:
        """Raise Untestable to skip the version, or CannotRun to stop."""
        failure = self._attempt(afresh=False)
        if failure:  # A download may have been cut short, now or before it was stored.
            failure = self._attempt(afresh=True)
        if not failure:
            self._store_downloads()
            return
        remove_tree(self.env.folder)
        error = pip.error_of(failure.result)
        if not failure.is_the_versions:
            raise CannotRun(f"pip could not download or install {self.requirement}: {error}", _RESUME)
        reason = f"it does not install ({error.splitlines()[-1] if error else failure.result.message})"
        raise Untestable(reason, str(self.env.config.output / output_folder.LOG), error)

    def _attempt(self, *, afresh: bool) -> _Failure | None:
        remove_tree(self.env.folder)
        result = self._run(*self.env.create())
        if result.verdict != "passed":
            raise CannotRun(f"Cannot make an environment: {pip.error_of(result)}", _RESUME)
        self.env.wheels.mkdir()
        if not afresh:
            for wheel in self.downloads.glob("*.whl"):
                files.link(wheel, self.env.wheels)
        return self._download(afresh=afresh) or self._install_downloads()

    def _download(self, *, afresh: bool) -> _Failure | None:
        result = self._run(self.env.download(self.requirement, afresh=afresh))
        log = self.env.take_log(self.package.name)
        has_failed = result.verdict != "passed"
        if has_failed and not log.blames_the_package():
            return _Failure(result, is_the_versions=False)
        has_other_sources = log.sources() != self.package.index
        if (has_failed or has_other_sources) and (forbidden := log.forbidden()):
            raise self.env.refused(forbidden.popitem()[1])
        if has_other_sources:
            raise CannotRun(
                f"The indexes that have {self.package.name} are not those that had it when the search began.",
                "Go on with `tfci bisect --resume` once the active environment, pip's configuration and "
                "the indexes are as they were. Or start again.",
            )
        return _Failure(result, is_the_versions=True) if has_failed else None

    def _install_downloads(self) -> _Failure | None:
        result = self._run(self.env.install(self.requirement))
        log = self.env.take_log(self.package.name)
        if result.verdict == "passed":
            return None
        return _Failure(result, is_the_versions=not log.blames_the_machine())

    def _store_downloads(self) -> None:
        self.downloads.mkdir(parents=True, exist_ok=True)
        for wheel in self.env.wheels.glob("*.whl"):
            if not wheel.is_symlink():
                wheel.replace(self.downloads / wheel.name)

    def _run(self, *commands: Command) -> Result:
        config = self.env.config
        listeners = self.listener.repeat_listeners(config, config.new_masker())
        return run_commands(config, commands, pip.RUN_OPTIONS, listeners)
