"""Running the checks on one wheel."""

from dataclasses import replace
from pathlib import Path

from tfci.release.wheels.archive import Archive, Malformed, open_wheel
from tfci.release.wheels.diff import Progress, compare
from tfci.release.wheels.report import WheelReport
from tfci.release.wheels.rules import CHECKS, Rules
from tfci.release.wheels.size import check_growth, check_size
from tfci.util.findings import Finding, Status


def check_wheel(path: Path, rules: Rules, progress: Progress = lambda _: None) -> WheelReport:
    """Run the checks that the rules ask for. A file that is no readable zip raises UsageError."""
    limit = rules.limit_for(path.name)
    with open_wheel(path) as archive:
        findings = [check_size(archive, limit, rules.limit_origin)] if "size" in rules.checks else []
        if rules.baseline:
            with open_wheel(rules.baseline) as baseline:
                findings.append(_check_growth(baseline, archive, rules, progress))
        names = [name for name in CHECKS if name in rules.checks and name != "size"]
        if rules.python:
            names.append("python")
        if rules.for_pypi:
            names.append("pypi")
        for name in names:
            try:
                findings.append(_check_contents(name, archive, rules))
            except Malformed as problem:
                findings.append(Finding.of_problems(name, [str(problem)]))
        return WheelReport(path, archive.size, limit, findings)


def _check_growth(baseline: Archive, archive: Archive, rules: Rules, progress: Progress) -> Finding:
    """Judge the growth. Only a failure is worth the time that it takes to open the libraries."""
    diff = compare(baseline, archive)
    finding = check_growth(diff, rules.max_growth)
    if finding.status is not Status.FAILED:
        return finding
    from tfci.release.wheels.deep_diff import look_inside

    deep = look_inside(baseline, archive, diff, progress)
    return replace(finding, details=deep.notes(), charts=[*finding.charts, *deep.charts()])


def _check_contents(name: str, archive: Archive, rules: Rules) -> Finding:
    # Imported here so that a check of size alone does not pay for them.
    from tfci.release.wheels import integrity, metadata, policy

    match name:
        case "integrity":
            return integrity.check_integrity(archive)
        case "metadata":
            return metadata.check_metadata(archive)
        case "platform":
            return policy.check_platform(archive, rules)
        case "pypi":
            from tfci.release.wheels.pypi import check_pypi

            return check_pypi(archive)
        case _:
            return metadata.check_python(archive, rules.python or "")
