"""Steps that several jobs share. Each function yields nothing unless its setting is on."""

from collections.abc import Iterator

from tfci.errors import UsageError
from tfci.jobs import actions
from tfci.jobs.builder import Builder, Steps
from tfci.plan import Command


def setup_steps(builder: Builder, key: str) -> Iterator[Command]:
    """Yield the steps that a setting lists for one job."""
    for spec in builder.settings.get(key):
        if not spec.run or spec.always or spec.junit:
            raise UsageError(f"{key} takes only run steps, with neither always nor junit.")
        yield builder.run_step(spec)


def show_gpus(builder: Builder) -> Steps:
    if builder.settings.host.nvidia_smi:
        yield builder.command("show the GPUs", "nvidia-smi")
    if builder.settings.host.rocm_smi:
        yield builder.command("show the GPUs", "rocm-smi")


def bump_nightly(builder: Builder) -> Steps:
    version = builder.settings.version
    if version.nightly and not version.fields:
        builder.require("version.fields")  # Validation waives it if a command is given the date.
    elif version.nightly:
        files = tuple(dict.fromkeys(field.file for field in version.fields))
        date = version.date or builder.config.rerun_date
        bump = actions.BumpNightly(date=date, files=files, fields=version.fields)
        yield builder.action("bump to a nightly version", bump)


def swap_numpy1_locks(builder: Builder) -> Steps:
    if builder.settings.wheel.numpy == 1:
        swap = actions.SwapLockFiles(source=builder.required_text("requirements.swap_from"), folder=".")
        yield builder.action("swap in the NumPy 1 lock files", swap)


def stage(builder: Builder, patterns: tuple[str, ...] = ()) -> Steps:
    """Stage the output folder's matching files, or with no patterns, the wheels that the run collected."""
    if builder.settings.staging.enable and builder.request.rerun and not builder.options.is_probe:
        builder.warnings.append("A rerun stages nothing. Once it passes, run the job whole to stage it.")
    if builder.settings.staging.enable and builder.may_publish:
        uri = builder.required_text("staging.uri")
        version = builder.settings.version
        date = version.date if version.nightly and not version.fields else ""
        yield builder.action(
            "stage", actions.Stage(files=patterns, source=builder.output, uri=uri, date=date)
        )
