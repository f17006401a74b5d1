"""What the checks found."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from tfci.release.wheels.charts import Chart, printable

_SHOWN = 10
_LONGEST = 500


class Status(StrEnum):
    PASSED = "passed"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    message: str
    details: Sequence[str] = ()
    charts: Sequence[Chart] = ()

    @classmethod
    def of_problems(cls, check: str, problems: Sequence[str], status: Status = Status.FAILED) -> "Finding":
        shown = [text if len(text) <= _LONGEST else text[:_LONGEST] + "..." for text in problems[:_SHOWN]]
        if len(problems) == 1:
            return cls(check, status, shown[0])
        if len(problems) > _SHOWN:
            shown.append(f"and {len(problems) - _SHOWN:,} more")
        return cls(check, status, f"{len(problems):,} problems", shown)


@dataclass(frozen=True)
class WheelReport:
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
        """Plain text for a log."""
        lines = [self.path.name]
        for finding in self.findings:
            lines.append(f"  {finding.status:<8} {finding.check:<10} {finding.message}")
            lines += [f"    {detail}" for detail in finding.details]
            for chart in finding.charts:
                lines.append(f"    {chart.title}")
                lines += ["    " + "  ".join(cells) for cells in chart.cells()]
        return [printable(line) for line in lines]
