"""The findings of all checks on one wheel."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfci.util.findings import Finding, Status, printable


@dataclass(frozen=True)
class WheelReport:
    """One wheel's size, the limit that applied to it, and what each check found."""

    path: Path
    size: int
    limit: int | None
    findings: Sequence[Finding]

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status is Status.FAILED]

    @property
    def ok(self) -> bool:
        return not self.failures

    def lines(self) -> list[str]:
        """Return the report as plain text, for a job's log."""
        lines = [self.path.name]
        for finding in self.findings:
            lines.append(f"  {finding.status:<8} {finding.check:<10} {finding.message}")
            lines += [f"    {detail}" for detail in finding.details]
            for chart in finding.charts:
                lines.append(f"    {chart.title}")
                lines += ["    " + "  ".join(cells) for cells in chart.cells()]
        return [printable(line) for line in lines]
