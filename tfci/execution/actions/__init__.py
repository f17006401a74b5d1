"""The named actions. Each is a function of the run's work, the step's destinations and its inputs."""

from importlib import import_module

from tfci.execution.work import Work
from tfci.plan import Action, Plan
from tfci.profiles.config import Config

# A module is imported when one of its actions runs, since some are slow to load.
_MODULES = {
    "containers": ("pull-image", "build-image", "push-image", "start-container"),
    "sources": ("bump-nightly", "swap-lock-files", "show-environment"),
    "artifacts": ("move-wheels-aside", "collect-wheels", "collect-files", "retag-wheel", "offer-wheel"),
    "verifying": ("repair-wheels", "check-wheels", "install-wheels"),
    "publishing": ("stage", "download-staged", "mirror", "twine-upload"),
}


def run(work: Work, step: Action) -> None:
    module = next(name for name, actions in _MODULES.items() if step.action in actions)
    function = getattr(import_module(f"{__name__}.{module}"), step.action.replace("-", "_"))
    function(work, *step.destinations, **step.inputs)


def check_ahead(config: Config, plan: Plan) -> None:
    """Find missing credentials and bad package lists, with no request to any server."""
    for step in (step for step in plan.steps if isinstance(step, Action)):
        if step.action in _MODULES["publishing"]:
            from tfci.execution.actions.publishing import check_credentials

            check_credentials(config.checkout.root, step)
        elif lists := step.inputs.get("package_lists"):
            from tfci.execution.images import read_packages

            read_packages(config.checkout.root / name for name in lists)
