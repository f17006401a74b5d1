"""Keeping known secrets out of what leaves the machine: a CI run's output folder, and any run's artifacts.

tfci masks what it writes itself. This is for what steps, Bazel and tests write.
"""

from pathlib import Path

from tfci.errors import CannotRun, CheckFailed
from tfci.execution.context import RunContext
from tfci.execution.output_sweep import Stamp, Sweep, move_caches_out
from tfci.jobs.actions import Stage
from tfci.plan import ActionStep, Plan, Step
from tfci.profiles.config import Config
from tfci.runs import output_folder
from tfci.workspace.base import is_ci

_ARTIFACT_HINT = "Keep it out of the build. If the value is no secret, list its variable in mask.exempt."


class OutputGuard:
    """Watches the files of one run."""

    def __init__(self, config: Config, plan: Plan, context: RunContext) -> None:
        self._config, self._context, self._masker = config, context, plan.masker
        self._is_probe = plan.options.is_probe
        # The folder of a cell, a trial or a probe is uploaded as a part of the one that it mounts.
        around = (folder for folder in plan.options.mounts if config.output.is_relative_to(folder))
        self._top = min((one for one in around if not config.is_shared(one)), default=config.output)
        self._sweep = Sweep(
            config, self._top, context.output_files, plan.masker, context.events, context.result.id
        )
        # A file that is only moved, as to set-aside/, keeps its stamp.
        self._before: set[Stamp] | None = None

    def begin(self) -> None:
        """In CI, note what the output folder holds before the first step."""
        if is_ci(self._config.environ):
            move_caches_out(self._config, self._top, self._context.events)
            self._before = set(self._sweep.files().values())

    def check_before(self, step: Step) -> None:
        """Fail a step that publishes, on any machine, if an artifact holds a secret."""
        if not step.publishes:
            return
        paths = [*self._artifacts(), *filter(self._context.is_new, self._config.output.glob("*.whl"))]
        if isinstance(step, ActionStep) and isinstance(step.action, Stage):
            matches = (path for one in step.action.files for path in Path(step.action.source).glob(one))
            paths += filter(self._context.is_new, matches)
        for path in paths:
            if path.is_file() and (place := self._sweep.find(path)):
                raise CheckFailed(
                    f"{place} holds a secret, so the step '{step.name}' did not run.", _ARTIFACT_HINT
                )

    def sweep(self) -> None:
        """In CI, take every secret out of the output folder. Fail if an artifact had one, or one is left."""
        if self._before is None:
            return
        move_caches_out(self._config, self._top, self._context.events)
        if self._masker.is_empty:
            return
        artifacts, leaks, faults = self._artifacts(), [], []
        for path, stamp in self._sweep.files().items():
            try:
                if stamp not in self._before and (path in artifacts or path.suffix == ".whl"):
                    leaks += self._sweep_artifact(path)
                else:
                    self._sweep.clear(path)
            except FileNotFoundError:
                continue  # A process that the job left running has deleted it.
            except OSError as error:
                faults.append(f"{path} may hold a secret, and cannot be taken out: {error.strerror}.")
        if faults:
            raise CannotRun("\n".join([*leaks, *faults]), "Do not upload the output folder.")
        if leaks:
            raise CheckFailed("\n".join(leaks), _ARTIFACT_HINT)

    def _artifacts(self) -> list[Path]:
        return [path for path in self._context.artifacts if path.name != output_folder.COVERAGE]

    def _sweep_artifact(self, path: Path) -> list[str]:
        """Withhold an artifact that holds a secret, and say so."""
        if self._is_probe and path in self._context.artifacts:
            return []  # Its caller measures and deletes it.
        if not (place := self._sweep.find(path)):
            return []
        return [f"{place} holds a secret, so it was moved, unchanged, to {self._sweep.withhold(path)}."]
