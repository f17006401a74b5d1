"""tfci doctor"""

import click

from tfci.cli import options
from tfci.execution import checkup
from tfci.profiles.config import Selection
from tfci.report.screen import Screen

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


@click.command("doctor")
@options.selects
def command(selection: Selection) -> None:
    """Check the engine, image, Bazel, disk space, GPU runtime and configs. Exits with 1 if one fails."""
    config, screen, failed = options.configured(selection), Screen(), False
    for finding in map(config.masker.data, checkup.findings(config)):
        screen.lines(
            [
                [
                    (f"{finding.status:<9}", _STYLES[finding.status]),
                    (f"{finding.check:<8}", "bold"),
                    (finding.message, ""),
                ]
            ]
        )
        if finding.fix:
            screen.lines([[(f"{'':<9}{'fix':<8}", "cyan"), (finding.fix, "")]])
        failed |= finding.status == "failed"
    click.get_current_context().exit(int(failed))
