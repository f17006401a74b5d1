"""tfci doctor"""

import click

from tfci.cli import options
from tfci.features.maintenance import doctor
from tfci.profiles.config import ProfileSelection
from tfci.report.findings import doctor_lines
from tfci.report.screen import Screen
from tfci.util.findings import Status


@click.command("doctor")
@options.selection
def command(selection: ProfileSelection) -> None:
    """Check that this machine can run the jobs. The exit code is 1 if a check fails.

    It checks git, the engine, the image, the GPU runtime, files that belong to root, Bazel, the disk space
    and the rc files' configs.
    """
    screen, exit_code = Screen(), 0
    for finding in doctor.findings(options.load_config(selection)):
        screen.lines(doctor_lines(finding))
        if finding.status is Status.FAILED:
            exit_code = 1
    click.get_current_context().exit(exit_code)
