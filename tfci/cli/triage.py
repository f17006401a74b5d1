"""tfci triage"""

import click

from tfci.cli import formats, launch, options
from tfci.execution import locks
from tfci.features.rerun.lookup import PastRuns
from tfci.features.triage.report import TriageReport, document
from tfci.features.triage.result import TriageResult
from tfci.features.triage.triage import run_to_triage, triage
from tfci.profiles.config import ProfileSelection
from tfci.system import signals

_REFUSED = (
    "The latest run was refused or never began, so no test ran. To triage an earlier one, pass --from RUN."
)


@click.command("triage", cls=options.CommandWithRest)
@options.base
@options.from_run
@options.selection
@options.timeout
@options.yes
@formats.option()
def command(
    base: str | None,
    from_run: str | None,
    selection: ProfileSelection,
    timeout: float | None,
    yes: bool,
    output_format: str,
    rest: tuple[str, ...],
) -> None:
    """Tell whether each failure of a red run is new, already failing or flaky.

    The exit code is 0 only if the change caused no failure, and every other test has passed. The run's own
    profiles and settings apply. Its secrets are not stored, so give them again with --set or after --.

    \b
      tfci run test || tfci triage --base main
    """
    signals.set_deadline(timeout)
    checkout, messages = options.current_checkout(), options.messages()
    locks.wait_until_idle(checkout, messages)
    past = PastRuns(checkout, selection, messages)
    with TriageReport(formats.screen_for(output_format), past.config) as report:
        if past.was_refused and not from_run:
            result = TriageResult(None, obstacles=[_REFUSED])
        else:
            run = past.named(from_run) if from_run else run_to_triage(past)
            result = triage(past, run, base, options.rerun_arguments(selection, rest, yes=yes), report)
        report.finished(result)
        if result.run and result.findings:
            launch.keep_cache(past.config, result.run.result, report.screen)
    if output_format == "json":
        formats.print_json(document(result))
    click.get_current_context().exit(0 if result.is_cleared else 1)
