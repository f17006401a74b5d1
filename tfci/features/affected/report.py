"""What `tfci affected` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfci.features.affected.reasons import AffectedTargets
from tfci.report.text import Line


def document(found: AffectedTargets) -> dict[str, Any]:
    """Return the JSON of `tfci affected`."""

    def entries(reasons: Mapping[str, str]) -> list[dict[str, str]]:
        return [{"label": label, "because": reason} for label, reason in reasons.items()]

    return {
        "schema": 1,
        "base": found.base or None,
        "everything": found.is_everything,
        "reason": found.reason,
        "tests": entries(found.tests),
        "other_targets": entries(found.others),
    }


def lines(found: AffectedTargets) -> Iterator[Line]:
    """Yield each target with its reason, and then the total."""
    if found.is_everything:
        yield [("Everything is affected. ", "bold yellow"), (found.reason, "")]
        return
    for verb, reasons in (("build", found.others), ("test", found.tests)):
        for label, reason in reasons.items():
            yield [(f"{verb:<6}", "dim"), (label, "bold")]
            yield [(f"{'':<6}{reason}", "dim")]
    yield [(found.reason, "bold")]
