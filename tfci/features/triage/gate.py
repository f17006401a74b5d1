"""`run --triage`: triaging a run that has just ended, and adding the answer to its result."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.errors import Interrupted, TfciError
from tfci.events import Notifier
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.features.triage.report import TriageReport, document
from tfci.features.triage.result import TriageResult
from tfci.features.triage.triage import Repeatable, all_unknown, judge_run
from tfci.profiles.config import Config, ProfileSelection
from tfci.request import Request
from tfci.result import Result
from tfci.runs import output_folder
from tfci.runs.entries import entry_of
from tfci.system import signals


def triage_result(
    result: Result, job: Repeatable, base: str | None, report: TriageReport
) -> tuple[TriageResult, int]:
    """Return the verdicts on a run, and the exit code. An error or a signal leaves the change not cleared."""
    assert result.record
    folder = job.config.output
    run = PastRun(entry_of(result.record), result.record, folder, loaded_result=result)
    if result.verdict == "passed":
        return TriageResult(run), 0
    code = result.exit_code or 1
    if result.verdict != "failed":
        return TriageResult(run, obstacles=[f"That run did not finish. {result.message}".strip()]), code
    try:
        signals.raise_if_stopped()
        past = PastRuns(job.config.checkout, job.selection, report)
        found = judge_run(past, run, job, base, report, repeats_at_base=True)
        return found, 0 if found.is_cleared else code
    except Interrupted as stop:
        obstacle, code = f"The triage was {stop}.", stop.exit_code
    except (TfciError, OSError) as error:
        obstacle = f"The triage could not be done. {error}"
    obstacle = job.config.new_masker(job.request.words).text(obstacle)
    return TriageResult(run, None, all_unknown(result, "it was not triaged"), [obstacle]), code
