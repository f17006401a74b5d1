"""Writing down how a probe failed, so that the search can tell one failure from another."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from tfci.bazel.test_cases import failed_attempts, read_cases
from tfci.diagnostics import symptoms
from tfci.diagnostics.scanner import Scanner
from tfci.diagnostics.symptoms import Places, RunSymptoms
from tfci.features.bisect.search.model import Edit, Probe, Sample, Signature
from tfci.features.bisect.search.signatures import CONTEXT, TIMEOUT, WORD, file_word, hashed
from tfci.masking import Masker
from tfci.result import Result, Target
from tfci.workspace import git

# These keep a journal small.
_MOST_SYMPTOMS, _LONGEST_TEXT, _MOST_PASSED_CASES, _MOST_WORDS = 100, 2000, 5000, 2000
_CONTEXT_LINES = 5
# Unrelated failures have these in common.
_SAYS_NOTHING = re.compile(r"error:.* is not made\n|output:\nexited with error code ")
_NO_DETAILS = (symptoms.CUT_SHORT, symptoms.INCOMPLETE)


class Signer:
    """Gives the failures of one run their signatures."""

    def __init__(self, result: Result, root: Path, masker: Masker) -> None:
        self._result, self._root, self._masker = result, root, masker
        self._targets = {target.label: target for target in (*result.tests, *result.build_failures)}

    def sign(self, probe: Probe) -> Probe:
        """Return a probe with a signature for each of its bad samples, and for the whole job."""
        tests = {label: self._signed(label, sample) for label, sample in probe.tests.items()}
        is_of_whole = probe.outcome == "bad" and not probe.is_narrowed
        return replace(probe, tests=tests, signature=self._of_job() if is_of_whole else None)

    def _signed(self, label: str, sample: Sample) -> Sample:
        if sample.outcome != "bad":
            return sample
        target = self._targets.get(label)
        return replace(sample, signature=self._of_targets([target]) if target else self._of_job())

    def _of_job(self) -> Signature:
        if failures := [target for target in self._result.failures if not target.killed]:
            return self._of_targets(failures)
        step = self._result.failed_step
        found = self._in_output(step.log_tail if step else "")
        if step and step.code_is_bazels:  # The rest is about its progress.
            found = Counter({f"error:\n{self._result.message}": 1} if self._result.message else found)
        code = (f"{CONTEXT}exit code {self._result.exit_code}", 1)
        return Signature((*_signature(found, 1).symptoms, code))

    def _of_targets(self, targets: list[Target]) -> Signature:
        found: Counter[str] = Counter()
        for target in targets:
            # What a target lacks can fail to build in many ways.
            causes = [self._targets[label] for label in target.needs if label in self._targets]
            for cause in causes or [target]:
                found |= self._symptoms_of(cause)
        signature = _signature(found, max(1, *(target.failed_runs for target in targets)), is_of_test=True)
        if len(targets) > 1:  # Two tests may have cases of one name.
            return signature
        return replace(signature, passed=self._passed_cases(targets[0]))

    def _symptoms_of(self, target: Target) -> Counter[str]:
        found = Counter({one: count for one, count in target.symptoms.items() if one not in _NO_DETAILS})
        if found:
            return found
        # Its report was too long or damaged, or it is no test of Bazel's.
        cases = Counter(f"case:{case.name}\n{case.message}" for case in target.failed_cases)
        return cases or self._in_output(target.error or target.log_tail) or Counter([CONTEXT])

    def _in_output(self, output: str) -> Counter[str]:
        """Return the symptoms in what a command printed, as if that were a test's log."""
        if not output.strip():
            return Counter()
        scanner = Scanner(self._root, self._masker)
        found = RunSymptoms(scanner, Places(self._root), "", "")
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="replace") as log:
            log.write(output)
            log.flush()
            excerpts = scanner.test_log(log.name)
            for excerpt in excerpts:
                found.add("case" if excerpt.case else "error", excerpt.case, excerpt.whole or excerpt.text)
            found.add_log(log.name)
        return Counter({one: count for one, count in found.counts.items() if one not in _NO_DETAILS})

    def _passed_cases(self, target: Target) -> tuple[str, ...]:
        reported = (case for attempt in failed_attempts(target) for case in read_cases(attempt.xml))
        # A shard that passed has passed its cases too.
        of_passes = (case for one in target.attempts if one.passed for case in read_cases(one.xml))
        passed, failed = set(), set()
        for case in (*target.cases, *reported, *of_passes):
            if case.failures or case.flaky_failures:
                failed.add(case.full_name)
            elif case.skipped is None and not case.is_placeholder:
                passed.add(case.full_name)
        return tuple(sorted(hashed(self._masker.text(name)) for name in passed - failed))[:_MOST_PASSED_CASES]


def _signature(found: Mapping[str, int], runs: int, *, is_of_test: bool = False) -> Signature:
    """Keep the failed cases, or else the errors and the last other lines."""
    cases, errors, lines = Counter[str](), Counter[str](), Counter[str]()
    for symptom, count in found.items():
        kind, text = symptoms.kind_of(symptom), _shortened(symptom.partition("\n")[2])
        if symptom == symptoms.TIMEOUT:
            cases[TIMEOUT] += count
        elif kind == "case":
            cases[f"case:{symptoms.subject_of(symptom)}\n{text}"] += count
        elif _SAYS_NOTHING.match(symptom):
            continue
        elif kind != "output" or symptoms.speaks_of_failure(text):
            errors[f"error:\n{text or symptoms.subject_of(symptom)}"] += count
        else:
            lines[text] += count
    if cases:
        return Signature(tuple(sorted(cases.items())[:_MOST_SYMPTOMS]), runs)
    # Of several runs, the lines that all of them have.
    last = ([one for one in lines.items() if one[1] >= runs] or list(lines.items()))[-_CONTEXT_LINES:]
    if is_of_test and last and last[-1][0] and not errors:  # A test's last words are of its failure.
        text, count = last.pop()
        errors[f"error:\n{text}"] = count
    kept = (*list(errors.items())[:_MOST_SYMPTOMS], *((CONTEXT + text, count) for text, count in last))
    return Signature(kept or tuple((CONTEXT + " ".join(one.split()), found[one]) for one in found), runs)


def _shortened(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} ... {text[-half:]}"


def edit_of(root: Path, commit: str) -> Edit | None:
    """Return the words that a commit makes rarer, and those that it makes more common."""
    options = ("--format=", "--unified=0", "--diff-merges=first-parent", "--no-show-signature", "--no-color")
    plain = ("--no-ext-diff", "--no-textconv", "--no-renames", "--no-prefix")
    shown = git.run(root, "show", *options, *plain, commit, "--")
    if shown.returncode:
        return None
    counts, files = Counter[str](), set()
    for line in shown.stdout.split("\n"):
        if line.startswith(("--- ", "+++ ")):
            path = PurePosixPath(line[4:].strip('"\t'))
            files |= {
                file_word(path.name),
                file_word(path.stem),
            }  # A shell test runs under its target's name.
        if line.startswith("+"):
            counts.update(WORD.findall(line))
        elif line.startswith("-"):
            counts.subtract(WORD.findall(line))
    return Edit(removed=_hashes([*files, *-counts]), added=_hashes(+counts))


def _hashes(words: Iterable[str]) -> tuple[str, ...]:
    """Return a hash of each word, or none of so many that they would explain any message."""
    found = tuple(map(hashed, words))
    return found if len(found) <= _MOST_WORDS else ()
