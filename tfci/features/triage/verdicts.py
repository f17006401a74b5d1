"""Judging a failure from its evidence. It is excused only if that shows it to be old or flaky."""

from typing import NamedTuple

from tfci.diagnostics import symptoms
from tfci.features.triage.evidence import FailureFacts, Sighting
from tfci.record import TestRuns
from tfci.result import EXCUSED, TriageVerdict

VERDICTS: tuple[TriageVerdict, ...] = ("new", "unknown", "already-failing", "flaky")
# How often an unchanged rate may give such a difference, for the rate to count as risen, or as in doubt.
RISEN, DOUBTFUL, SUSPICIOUS = 0.02, 0.05, 0.2
_LONGEST_QUOTE = 100


class Judgement(NamedTuple):
    """A verdict, and the reason for it."""

    verdict: TriageVerdict
    remark: str = ""  # What the counts alone do not say.


def judge(facts: FailureFacts) -> Judgement:
    """Return the verdict on one failure. Where evidence is missing it is `unknown`, which excuses nothing."""
    judgement = _judge(facts)
    if facts.doubt and judgement.verdict in EXCUSED:
        return Judgement("unknown", f"but {facts.doubt}")
    return judgement


def evidence_line(facts: FailureFacts, remark: str) -> str:
    """Return the evidence, such as "fails 3 of 3 here, passes 3 of 3 at the base"."""
    source = " (from the history)" if facts.is_base_reused else ""
    if facts.has_ancestors:
        source = f" and before{source}"
    once = "failed in the run, but " if facts.here.is_built and not facts.here.failed_runs else ""
    return f"{once}{counted(facts.here)} here, {counted(facts.base)} at the base{source}" + (
        f"; {remark}" if remark else ""
    )


def counted(side: TestRuns) -> str:
    """Describe one side's runs, such as "fails 3 of 3"."""
    if not side.is_built:
        return {"unbuilt": "does not build", "absent": "does not run"}.get(side.status, "has no result")
    if not side.runs:
        return "builds"
    return f"{'fails' if side.failed_runs else 'passes'} {side.failed_runs or side.runs} of {side.runs}"


def _judge(facts: FailureFacts) -> Judgement:
    here, base = facts.here, facts.base
    if here.status in ("absent", "skipped"):
        return Judgement("unknown")
    if here.is_built and not here.failed_runs and not facts.is_same_code:
        return Judgement("unknown", "the code or its inputs have changed since it failed")
    if base.status == "skipped":
        return Judgement("unknown")
    if here.status == "unbuilt" and (here.symptoms[symptoms.NETWORK] or base.symptoms[symptoms.NETWORK]):
        return Judgement("unknown", f"{symptoms.subject_of(symptoms.NETWORK)}, so the code is untried")
    if base.status == "absent":
        return Judgement("new", "the change adds it to the job")
    if here.status == "unbuilt":
        if base.is_built:
            return Judgement("new")
        if here.symptoms[symptoms.MACHINE]:
            return Judgement("unknown", f"{symptoms.subject_of(symptoms.MACHINE)}, so the code is untried")
        return _other_symptom(facts) or _more_errors(facts) or Judgement("already-failing")
    if not (here.runs and base.runs):
        return Judgement("unknown")
    return _judge_runs(facts)


def _judge_runs(facts: FailureFacts) -> Judgement:
    here, base = facts.here, facts.base
    if here.always_fails and not base.failed_runs:
        return Judgement("new")
    if facts.chance_of_rise() <= RISEN:
        return Judgement("new", "it fails more often")
    if not (base.symptoms or facts.earlier_flakes.symptoms):
        return Judgement("unknown", "it has never been seen to fail without the change")
    if other := _other_symptom(facts) or _more_often(facts):
        return other
    if codes := facts.other_exit_codes:
        return Judgement("unknown", f"only here it ends with code {codes[0]}")
    if not here.always_fails:
        return Judgement("flaky")
    if not base.always_fails:
        return Judgement("unknown", "it may fail more often")
    if here.symptoms[symptoms.TIMEOUT] or here.symptoms[symptoms.CUT_SHORT]:
        return Judgement("unknown", "it stops early, so nothing shows that the rest of it still passes")
    return Judgement("already-failing")


def _other_symptom(facts: FailureFacts) -> Judgement | None:
    """Judge the ways of failing that only the change has shown."""
    if any(one.symptom == symptoms.INCOMPLETE for one in facts.sightings) or not facts.sightings:
        return Judgement("unknown", symptoms.subject_of(symptoms.INCOMPLETE))
    others = [one for one in facts.sightings if not one.is_known]
    if others and facts.base.symptoms[symptoms.INCOMPLETE]:
        return Judgement("unknown", f"at the base {symptoms.subject_of(symptoms.INCOMPLETE)}")
    for one in others:
        # Any line of a log may differ for a harmless reason.
        if symptoms.kind_of(one.symptom) != "output" and one.here >= max(facts.here.runs, 1):
            return Judgement("new", _only_here(one, facts))
    return Judgement("unknown", _only_here(others[0], facts)) if others else None


def _more_often(facts: FailureFacts) -> Judgement | None:
    """Judge the ways of failing that both sides show, if the change shows one of them more often."""
    doubt = None
    for one in facts.sightings:
        chance = facts.chance_of_rise(one)
        if symptoms.kind_of(one.symptom) == "case" and chance <= RISEN:
            return Judgement("new", f"the case {_quoted(symptoms.subject_of(one.symptom))} fails more often")
        if chance <= (DOUBTFUL if one.base else SUSPICIOUS):
            doubt = Judgement("unknown", f"this may be more common here: {_described(one.symptom)}")
    return doubt or _more_errors(facts)


def _more_errors(facts: FailureFacts) -> Judgement | None:
    """Judge the symptoms that a failure shows more times here than at the base, as from a loop."""
    for one in facts.sightings:
        here, base = one.here / (facts.here.failures or 1), one.base / (facts.base.failures or 1)
        is_steady = here.is_integer() and base.is_integer()
        if base and here >= base + 1 and (is_steady or here >= 1.5 * base):
            return Judgement("unknown", f"this comes more times here: {_described(one.symptom)}")
    return None


def _only_here(sighting: Sighting, facts: FailureFacts) -> str:
    symptom = sighting.symptom
    kind, subject = symptoms.kind_of(symptom), _quoted(symptoms.subject_of(symptom))
    if kind == "case":
        if symptoms.head_of(symptom) in map(symptoms.head_of, facts.base.symptoms):
            return f"the case {subject} fails in another way here: {_quoted(symptoms.text_of(symptom))}"
        return f"the case {subject} fails only here"
    if kind == "needs":
        return f"only here it is blocked by {subject}"
    return f"only here{' it prints' if kind == 'output' else ''}: {_described(symptom)}"


def _described(symptom: str) -> str:
    return _quoted(symptoms.subject_of(symptom) or symptoms.text_of(symptom))


def _quoted(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else f"...{text[-_LONGEST_QUOTE:]}"
