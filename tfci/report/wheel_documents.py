"""The JSON that the wheel commands print."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfci.release.wheels.diff import WheelDiff
from tfci.release.wheels.report import WheelReport
from tfci.util.findings import Row

if TYPE_CHECKING:
    from tfci.release.wheels.deep_diff import DeepDiff


def of_checks(reports: Sequence[WheelReport]) -> dict[str, object]:
    """Return the document of `wheel check`."""
    wheels = [
        {
            "path": str(report.path),
            "ok": report.ok,
            "size": report.size,
            "limit": report.limit,
            "checks": [
                {"name": f.check, "status": f.status, "message": "\n".join([f.message, *f.details])}
                for f in report.findings
            ],
        }
        for report in reports
    ]
    return {"schema": 1, "ok": all(report.ok for report in reports), "wheels": wheels}


def of_diff(result: WheelDiff, inside: "DeepDiff | None") -> dict[str, object]:
    """Return the document of `wheel diff`, with what --deep found inside if it was given."""
    return {
        "schema": 1,
        "old": {"path": str(result.old), "size": result.old_size},
        "new": {"path": str(result.new), "size": result.new_size},
        "growth": result.growth,
        "members": [
            {"change": c.kind, "name": c.name, "old_name": c.old_name, "growth": c.growth}
            for c in result.changes
        ],
        **(_deep_fields(inside) if inside else {}),
    }


def _deep_fields(inside: "DeepDiff") -> dict[str, object]:
    def entries(rows: Sequence[Row]) -> list[dict[str, object]]:
        return [{"name": name, "growth": growth} for name, growth in rows]

    libraries = [
        {
            "name": library.change.name,
            "growth": library.growth,
            "sections": entries(library.sections),
            "namespaces": entries(library.namespaces),
            "symbols": entries(library.symbols),
            "note": library.note,
        }
        for library in inside.libraries
    ]
    return {"libraries": libraries, "folders": entries(inside.folders)}
