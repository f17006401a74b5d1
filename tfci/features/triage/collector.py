"""Gathering the evidence on a run's failures, from trials and from the history."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from tfci.bazel.names import label_key
from tfci.diagnostics import symptoms
from tfci.errors import Unsure
from tfci.features.rerun.lookup import PastRun
from tfci.features.triage import doubts, reach, sampling, shortcuts, verdicts
from tfci.features.triage.evidence import FailureFacts
from tfci.features.triage.past_evidence import PastEvidence
from tfci.features.triage.result import JudgedFailure, Side, TriageListener
from tfci.features.triage.trials import BUILT, Site, Trial, evidence_of
from tfci.jobs import inherited
from tfci.record import NO_RESULT, TestRuns
from tfci.result import EXCUSED, Target

# For how long a trial goes on with the runs that a verdict can do without.
_SPARE_SECONDS = 60
_QUICK_SECONDS = 15  # A slower test gets none of those.


class EvidenceCollector:
    """Runs the trials, and keeps what they and the history show of each failure."""

    def __init__(
        self,
        past: PastEvidence | None,
        run: PastRun,
        here: Site,
        listener: TriageListener,
        *,
        is_same_code: bool,
    ) -> None:
        self._past, self._run, self._here, self._listener = past, run, here, listener
        self._requested = dict.fromkeys(here.request.subset.labels)
        self._targets = {target.label: target for target in run.result.failures}
        self._tests = {test.label for test in run.result.tests}
        self._is_same_code = is_same_code
        self._logs: dict[str, dict[Side, str]] = {}
        self._passed_at_base: set[str] = set()
        seen = run.record.failures
        self._facts = {
            label: FailureFacts(
                NO_RESULT, NO_RESULT, list(seen.get(label, NO_RESULT).symptoms or [symptoms.INCOMPLETE])
            )
            for label in self._targets
        }
        known = {label: past.precedent(label) for label in self._facts} if past else {}
        self._precedents = {label: precedent for label, precedent in known.items() if precedent}
        self._excused: dict[str, FailureFacts] = {}  # By the history alone.
        self.obstacles: list[str] = []

    def repeat_here(self) -> None:
        """Run every failure again in the user's checkout."""
        trial = self._trial(self._here, list(self._requested), "here")
        assert trial.result.record
        self.obstacles += trial.result.record.inputs.changes_since(self._run.record.inputs)
        self._tests.update(test.label for test in trial.result.tests)
        if trial.is_usable:
            # With --keep_going, Bazel may find errors that the run did not get to.
            for target in trial.result.failures:
                self._facts.setdefault(target.label, FailureFacts(NO_RESULT, NO_RESULT))
                self._targets[target.label] = target
        is_cut_short = self._run.record.is_cut_short
        for label, facts in self._facts.items():
            evidence = trial.evidence(label, is_test=label in self._tests)
            # It may be a pattern, or what the stopped build was at, and so was not tried at all.
            if is_cut_short and evidence == BUILT and label not in self._requested:
                evidence = NO_RESULT
            is_repeat = self._is_same_code and not self.obstacles
            doubt = "that run had other inputs" if self.obstacles else ""
            self._facts[label] = replace(facts, here=evidence, is_same_code=is_repeat, doubt=doubt)
            self._logs[label] = {"here": trial.log_of(label)}

    def excuse_by_history(self, commit: str) -> None:
        """Set aside the failures for which the base need not be built."""
        labels = [label for label in self.labels_for_base() if label in self._precedents]
        reached = cache(lambda: reach.reached_targets(self._here, commit, labels))

        def is_reached(label: str) -> bool:
            return label in reached()

        for label in labels:
            facts, precedent = self._facts[label], self._precedents[label]
            if known := shortcuts.excuse(facts, precedent, partial(is_reached, label)):
                self._excused[label] = known
                del self._facts[label]

    def labels_for_base(self) -> list[str]:
        """Return the targets that have a result here, and no excuse yet."""
        return [label for label, facts in self._facts.items() if _was_tried(facts.here)]

    def mark_added_to_job(self, labels: Sequence[str]) -> None:
        for label in labels:
            self._facts[label] = replace(self._facts[label], base=TestRuns("absent"), is_base_reused=False)

    def compare_with_base(self, base: Site, commit: str) -> None:
        """Get the base's evidence, and then more of either side's where that could change a verdict."""
        where = f"at the base, {commit[:12]}"
        reused = self._reuse_history(base)
        self._run_more(base, [label for label in self.labels_for_base() if label not in reused], where)
        doubt = self._check_job_at(base)
        if doubt and reused:
            # The job's earlier steps may make files that Bazel needs, and only a trial runs those.
            self._run_more(base, reused, where)
            doubt = self._check_job_at(base)
        if doubt:
            self._doubt(dict.fromkeys(self._facts, doubt))
        # An action can flake too.
        unbuilt = [label for label, facts in self._facts.items() if _is_excused_by_one_build(facts)]
        self._run_more(base, unbuilt, "at the base again")
        for site in (self._here, base, self._here):
            labels = [
                label
                for label, facts in self._facts.items()
                if sampling.needs_run(facts, site.side, has_time=_is_quick(self._targets[label]))
            ]
            if site is base:
                labels = [label for label in labels if self._facts[label].here.runs >= sampling.MANY_RUNS]
            self._run_more(site, labels, "here again" if site is self._here else "at the base again")
        self._raise_doubts(base, commit)

    def findings(self) -> list[JudgedFailure]:
        """Judge each failure, and return the gravest first."""
        found = []
        killed = {target.label for target in self._run.result.failures if target.killed}
        for label, facts in (self._facts | self._excused).items():
            if label in killed:
                facts = replace(facts, doubt="the kernel killed it for lack of memory")
            verdict, remark = verdicts.judge(facts)
            found.append(
                JudgedFailure(
                    self._targets[label], verdict, verdicts.evidence_line(facts, remark), self._logs[label]
                )
            )
        return sorted(found, key=lambda finding: verdicts.VERDICTS.index(finding.verdict))

    def _reuse_history(self, base: Site) -> list[str]:
        """Add what the history knows. Return the tests of which that is enough."""
        past, red, tree = self._past, self._run.entry, base.config.tree().id
        if past is None or len(base.steps) > 1:
            return []
        inputs = (base.plan.fingerprint, inherited.digest_of(base.plan.inherited), red.image, red.bazel)
        reused = []
        for label in self.labels_for_base():
            facts = replace(self._facts[label], earlier_flakes=past.flakes(label, inputs))
            self._facts[label] = facts
            if past.has_passed_at_base(label, inputs, tree):
                self._passed_at_base.add(label)
            known = replace(facts, base=past.at_base(label, inputs, tree), is_base_reused=True)
            is_enough = facts.here.runs and known.base.runs and verdicts.judge(known).verdict != "unknown"
            if is_enough and not sampling.needs_run(known, "base", has_time=False):
                self._facts[label] = known
                reused.append(label)
        return reused

    def _run_more(self, site: Site, labels: Sequence[str], where: str) -> None:
        """Add one trial's runs of some targets to a side's evidence."""
        if not labels:
            return
        # The others are dependencies, which are built through these.
        trial = self._trial(site, [label for label in labels if label in self._requested] or labels, where)
        for label in labels:
            more = trial.evidence(label, is_test=label in self._tests)
            self._facts[label] = _with_more(self._facts[label], site.side, more)
            self._logs[label].setdefault(site.side, trial.log_of(label))

    def _trial(self, site: Site, labels: Sequence[str], where: str) -> Trial:
        trial = _run_trial(site, labels, where, partial(self._needs_run, site.side), self._listener)
        if not (trial.is_usable or trial.missing):
            self._listener.warn(
                f"The trial {where} gave no result. {trial.result.message} Its log is in {trial.folder}"
            )
        return trial

    def _needs_run(self, side: Side, test: Target, has_time: bool) -> bool:
        facts = self._facts.get(test.label) or FailureFacts(NO_RESULT, NO_RESULT)
        facts = _with_more(facts, side, evidence_of(test))
        precedent = self._precedents.get(test.label)
        if precedent and not facts.base.runs and shortcuts.excuse(facts, precedent, is_reached=lambda: True):
            return False
        return sampling.needs_run(facts, side, has_time=has_time)

    def _check_job_at(self, base: Site) -> str:
        """Note the targets that the base's job leaves out, although Bazel has run them by name.

        If Bazel cannot tell, return why.
        """
        labels = [
            label for label in self._requested if label in self._facts and _was_tried(self._facts[label].base)
        ]
        if not base.steps or all(self._is_plainly_new(label) for label in labels):
            return ""
        try:
            with base.queries() as queries:
                universe = queries.universe()
        except Unsure as cause:
            return f"the targets of the base's job are not known. {cause}"
        tests, targets = set(map(label_key, universe.tests)), set(map(label_key, universe.targets))
        # A test that the step's filters keep from running is still built.
        self.mark_added_to_job(
            [
                one
                for one in labels
                if label_key(one) not in (tests if self._facts[one].here.runs else targets)
            ]
        )
        return ""

    def _is_plainly_new(self, label: str) -> bool:
        facts = self._facts[label]
        return verdicts.judge(facts).verdict == "new" and not sampling.needs_run(
            facts, "here", has_time=False
        )

    def _raise_doubts(self, base: Site, commit: str) -> None:
        """Keep a failure at the base from excusing one here, if it may have another cause."""
        excused = {
            label: facts for label, facts in self._facts.items() if verdicts.judge(facts).verdict in EXCUSED
        }
        if not excused:
            return
        outputs = {label: "\n".join(facts.base.symptoms) for label, facts in excused.items()}
        try:
            by_label = doubts.from_untracked_files(self._here, base, outputs)
        except Unsure as cause:
            by_label = dict.fromkeys(excused, f"its inputs are not known. {cause}")
        self._doubt(by_label)
        if shared := doubts.from_surroundings(self._here, base, commit):
            self._doubt(dict.fromkeys(excused, shared))
        for label, facts in excused.items():
            if label in self._passed_at_base and (facts.base.always_fails or facts.base.status == "unbuilt"):
                self._doubt({label: "it has passed there lately"})

    def _doubt(self, by_label: dict[str, str]) -> None:
        for label, doubt in by_label.items():
            self._facts[label] = replace(self._facts[label], doubt=doubt)


def repeat_at_base(here: Site, listener: TriageListener) -> Trial:
    """Run the failures of a run at the base itself again, until a flake can be told from a steady failure."""

    def needs_run(test: Target, has_time: bool) -> bool:
        return sampling.needs_run_at_base_itself(evidence_of(test), has_time=has_time)

    return _run_trial(here, here.request.subset.labels, "here", needs_run, listener)


def _run_trial(
    site: Site,
    labels: Sequence[str],
    where: str,
    needs_run: Callable[[Target, bool], bool],
    listener: TriageListener,
) -> Trial:
    """Run some targets. `needs_run` gets a test's runs so far, and whether it has time to spare."""
    deadline = None

    def to_repeat(tests: Sequence[Target]) -> list[str]:
        nonlocal deadline
        deadline = deadline or time.monotonic() + _SPARE_SECONDS  # The first call has had to build.
        has_time = time.monotonic() < deadline
        return [test.label for test in tests if needs_run(test, has_time and _is_quick(test))]

    count = f"{len(labels):,} target{'' if len(labels) == 1 else 's'}"
    return site.run(labels, to_repeat, f"Running {count} {where}", listener)


def _was_tried(side: TestRuns) -> bool:
    return side.status not in ("absent", "skipped")


def _is_excused_by_one_build(facts: FailureFacts) -> bool:
    return facts.base.status == "unbuilt" and verdicts.judge(facts).verdict in EXCUSED


def _is_quick(test: Target) -> bool:
    return test.seconds / (test.runs or 1) < _QUICK_SECONDS


def _with_more(facts: FailureFacts, side: Side, more: TestRuns) -> FailureFacts:
    if side == "here":
        return replace(facts, here=facts.here.plus(more))
    return replace(facts, base=facts.base.plus(more), is_base_reused=False)
