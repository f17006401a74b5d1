"""What an answer adds for the user: why an end may be wrong, and which failures were not searched for."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfci.features.bisect.result import Culprit, Probe
from tfci.features.bisect.searches import probe_of_failures
from tfci.features.bisect.spec import BisectSpec
from tfci.request import ShellCommand
from tfci.workspace import git

_SHELL_SYNTAX = str.maketrans(dict.fromkeys(";&|()<>'\"=", " "))


def for_failing_good_end(root: Path, spec: BisectSpec, good: str) -> Iterator[str]:
    """Yield the likely reasons why the good end fails, each with its remedy."""
    yield from for_missing_file(root, spec, good)
    if spec.steps_back:
        yield "Stepping back 1, 2, 4 and so on commits found none that passes. Name one with --good."
    if spec.branch and not spec.is_fix:
        yield (
            "That is the merge base, so the other branch has a fix. To find it: "
            f"tfci bisect --fixed --bad {good[:12]} --good {spec.branch[:12]}"
        )


def for_missing_file(root: Path, spec: BisectSpec, commit: str) -> Iterator[str]:
    """Name each file that the command uses, and that the checkout has but a commit lacks."""
    job = spec.request.job
    if not isinstance(job, ShellCommand):
        return
    for path in paths_in(job.text):
        is_given = any(path.is_relative_to(name) for name in spec.overlay)
        if os.path.isfile(root / path) and not (is_given or git.is_in_commit(root, commit, path)):
            yield f"{commit[:12]} has no {path}. To give it to every probe, pass --with {path}"


def paths_in(command: str) -> list[Path]:
    """Return the words of a shell command that could be paths inside the folder that it runs in."""
    paths = dict.fromkeys(map(Path, command.translate(_SHELL_SYNTAX).split()))
    return [path for path in paths if not path.is_absolute() and ".." not in path.parts]


def lacks_test(probes: Sequence[Probe], commit: str, test: str) -> bool:
    """Return whether a probe found that a commit has no such test."""
    samples = (probe.sample(test) for probe in probes if probe.commit == commit)
    return any(sample and sample.is_missing for sample in samples)


def notes(spec: BisectSpec, probes: Sequence[Probe], culprits: Sequence[Culprit]) -> Iterator[str]:
    """Yield what the bad end showed, or hid, besides the failures that were searched for."""
    yield from spec.notes
    for test in (test for culprit in culprits for test in culprit.tests):
        samples = [sample for probe in probes if (sample := probe.tests.get(test))]
        has_passed = any(one.passes or (one.outcome == "good" and not one.is_missing) for one in samples)
        if not has_passed and any(one.is_missing for one in samples):
            yield f"{test} has failed since it was added."
    probe = probe_of_failures(probes, spec.bad)
    if probe is None:
        return
    if others := [label for label, one in probe.tests.items() if one.outcome == "other"]:
        yield f"These fail without the --match text, and were left out: {', '.join(others)}"
    if probe.later_steps:
        yield f"At the bad end these later steps failed or never ran: {', '.join(probe.later_steps)}"
