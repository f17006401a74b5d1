"""Judging a failure from its evidence. It is excused only if that shows it to be old or flaky."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tfci.diagnostics import symptoms

Verdict = Literal["new", "already-failing", "flaky", "unknown"]
VERDICTS: tuple[Verdict, ...] = ("new", "unknown", "already-failing", "flaky")
EXCUSED: tuple[Verdict, ...] = ("already-failing", "flaky")
FEW_RUNS, MANY_RUNS = 3, 20
# A rate has clearly risen if an unchanged one would give such a difference less often than this.
SIGNIFICANCE = 0.02
_LONGEST_QUOTE = 100


@dataclass(frozen=True)
class Evidence:
    """What one side, here or the base, shows of a target. One that is no test has no runs."""

    state: Literal["built", "unbuilt", "absent", "no-result"]
    runs: int = 0
    failed_runs: int = 0
    symptoms: Counter[str] = field(default_factory=Counter)  # With the number of runs that show each.
    is_manual: bool = False
    is_reused: bool = False  # It is from the history.

    @property
    def always_fails(self) -> bool:
        return 0 < self.runs == self.failed_runs

    @property
    def is_mixed(self) -> bool:
        return 0 < self.failed_runs < self.runs

    def plus(self, more: "Evidence") -> "Evidence":
        """Add further runs of the same side."""
        runs, failed_runs = self.runs + more.runs, self.failed_runs + more.failed_runs
        return Evidence(
            self.state, runs, failed_runs, self.symptoms + more.symptoms, self.is_manual, self.is_reused
        )

    def __str__(self) -> str:
        if self.state != "built":
            return {"unbuilt": "does not build", "absent": "does not run"}.get(self.state, "has no result")
        if not self.runs:
            return "builds"
        return f"{'fails' if self.failed_runs else 'passes'} {self.failed_runs or self.runs} of {self.runs}"


NO_RESULT = Evidence("no-result")


@dataclass(frozen=True)
class FailureFacts:
    """All that is known of one failure."""

    here: Evidence
    base: Evidence
    failed_cases: Collection[str] = ()  # In the red run.
    has_flaked: bool = False  # In the history, on other code.
    has_passed_at_base: bool = False  # In the history.
    is_same_code: bool = True  # The tree is as the red run had it.


class Judgement(NamedTuple):
    """A verdict, and the reason for it."""

    verdict: Verdict
    remark: str = ""  # What the counts alone do not say.


def judge(facts: FailureFacts) -> Judgement:
    """Return the verdict on one failure. Where evidence is missing it is `unknown`, which excuses nothing."""
    here, base = facts.here, facts.base
    if here.state in ("absent", "no-result"):
        return Judgement("unknown")
    if here.state == "built" and not here.failed_runs and not facts.is_same_code:
        return Judgement("unknown", "the code has changed since it failed")
    if base.state == "no-result":
        return Judgement("unknown")
    if base.state == "absent":
        return Judgement("new", "the change adds it to the job")
    if base.is_manual and not here.is_manual:
        return Judgement("new", "at the base it is tagged manual")
    if facts.has_passed_at_base and (base.always_fails or base.state == "unbuilt"):
        return Judgement(
            "unknown", "but it has passed there lately, so the worktree may lack an ignored file"
        )
    if here.state == "unbuilt":
        if base.state == "built":
            return Judgement("new")
        return _other_symptom(facts, least_runs=1) or Judgement("already-failing")
    if base.state == "unbuilt":
        return Judgement("unknown")
    return _judge_runs(facts)


def evidence_line(facts: FailureFacts, remark: str) -> str:
    """Return the evidence, such as "fails 3 of 3 here, passes 3 of 3 at the base"."""
    source = " (from the history)" if facts.base.is_reused else ""
    once = "failed in the run, but " if facts.here.state == "built" and not facts.here.failed_runs else ""
    return f"{once}{facts.here} here, {facts.base} at the base{source}" + (f"; {remark}" if remark else "")


def needs_more_runs(facts: FailureFacts) -> bool:
    """Return whether a test is unsteady on either side, so that only many runs can compare its rates."""
    here, base = facts.here, facts.base
    if not (here.runs and base.runs and (here.failed_runs or facts.is_same_code)):
        return False
    return not here.always_fails or base.is_mixed or (facts.has_flaked and not base.failed_runs)


def _judge_runs(facts: FailureFacts) -> Judgement:
    here, base = facts.here, facts.base
    if here.always_fails and not base.failed_runs:
        return Judgement("new")
    if base.failed_runs and (other := _other_symptom(facts, least_runs=2)):
        return other
    if _has_risen(here.failed_runs, here.runs, base.failed_runs, base.runs):
        return Judgement("new", "it fails more often")
    for name in (name for name in here.symptoms if symptoms.kind_of(name) == "case"):
        if _has_risen(here.symptoms[name], here.runs, base.symptoms[name], base.runs):
            return Judgement("new", f"the case {_quoted(name)} fails more often")
    if here.always_fails:
        if base.always_fails or base.runs >= MANY_RUNS:
            return Judgement("already-failing")
        return Judgement("unknown", "it may fail more often")
    if here.failed_runs > 1 and not (base.failed_runs or facts.has_flaked):
        return Judgement("unknown", "the change may have made it flaky")
    return Judgement("flaky")


def _other_symptom(facts: FailureFacts, *, least_runs: int) -> Judgement | None:
    """Judge a way of failing that the base does not show. One that is seen in `least_runs` is no accident."""
    seen = Counter({symptoms.symptom("case", name): 1 for name in facts.failed_cases}) | facts.here.symptoms
    others = [(name, count) for name, count in seen.most_common() if name not in facts.base.symptoms]
    # Where every run words its failure differently, the words say nothing.
    base_has_words = any(symptoms.kind_of(name) != "case" for name in facts.base.symptoms)
    doubt = None
    for name, count in others:
        kind = symptoms.kind_of(name)
        if count < least_runs and kind != "case" and base_has_words:
            continue
        remark = {
            "case": f"the case {_quoted(name)} fails only here",
            "needs": f"only here it is blocked by {_quoted(name)}",
            "output": f"only here it prints: {_quoted(name)}",
        }.get(kind, f"only here: {_quoted(name)}")
        if count >= least_runs and kind != "output":
            return Judgement("new", remark)
        doubt = doubt or Judgement("unknown", remark)
    return doubt


def _has_risen(failed: int, runs: int, failed_before: int, runs_before: int) -> bool:
    """Compare two failure rates with Fisher's exact test, one-sided."""
    failures = failed + failed_before
    ways = sum(
        math.comb(runs, count) * math.comb(runs_before, failures - count)
        for count in range(failed, min(runs, failures) + 1)
    )
    all_ways = math.comb(runs + runs_before, failures)
    return bool(all_ways) and ways / all_ways <= SIGNIFICANCE


def _quoted(name: str) -> str:
    text = symptoms.text_of(name)
    return text if len(text) <= _LONGEST_QUOTE else f"...{text[-_LONGEST_QUOTE:]}"
