"""`run --triage`: triaging a run that has just ended. An error or a signal leaves the change not cleared."""

from tfci.errors import Interrupted, TfciError
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.features.triage.result import TriageListener, TriageResult
from tfci.features.triage.triage import Job, all_unknown, judge_run
from tfci.result import Result
from tfci.runs.entries import entry_of
from tfci.system import signals


def decide(result: Result, job: Job, base: str | None, listener: TriageListener) -> tuple[TriageResult, int]:
    """Return the verdicts on a run's failures, and the command's exit code."""
    assert result.record
    run = PastRun(entry_of(result.record), result.record, job.config.output, loaded_result=result)
    if result.verdict == "passed":
        return TriageResult(run), 0
    obstacle, code = f"That run did not finish. {result.message}".strip(), result.exit_code or 1
    try:
        if result.verdict == "failed":
            signals.raise_if_stopped()
            past = PastRuns(job.config.checkout, job.selection, listener)
            found = judge_run(past, run, job, base, listener, repeats_at_base=True)
            return found, 0 if found.is_cleared else code
    except Interrupted as stop:
        obstacle, code = f"The triage was {stop}.", stop.exit_code
    except (TfciError, OSError) as error:
        obstacle = job.config.new_masker(job.request.words).text(f"The triage could not be done. {error}")
    return TriageResult(run, None, all_unknown(result, "it was not triaged"), [obstacle]), code
