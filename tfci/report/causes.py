"""The words for why actions were executed."""

from tfci.bazel.queries import is_build_file
from tfci.report.text import counted
from tfci.result import Cause, CauseKind, Rebuild
from tfci.util.units import format_duration

_TITLES: dict[CauseKind, str] = {
    "source": "{} changed",
    "nondeterministic": "{} is not deterministic",
    "flag": "The flag {} changed",
    "variable": "{} changed",
    "tool": "The tool {} changed",
    "image": "The image {} changed",
    "bazel-version": "The version changed to {}",
    "stamping": "Stamping, by {}",
    "configuration": "Another configuration, {}",
    "new": "New actions ({})",
    "evicted": "Unchanged, but not in {}",
    "uncacheable": "Actions that are never cached ({})",
    "failed": "Actions that failed before ({})",
    "unexplained": "Unexplained ({})",
}
_EXPECTED: tuple[CauseKind, ...] = ("source", "new", "uncacheable", "failed", "unexplained")
_FEWEST_SURPRISING = 5


def title(cause: Cause) -> str:
    return _TITLES[cause.kind].format(cause.name)


def cost(cause: Cause) -> str:
    actions = counted(cause.actions, "action")
    return f"{actions}, {format_duration(cause.seconds)}" if cause.seconds else actions


def _is_expected(cause: Cause) -> bool:
    """Return whether a cause is an edit, of a build file too, or is the project's own choice."""
    return cause.kind in _EXPECTED or (":" not in cause.origin and is_build_file(cause.origin))


def surprise(rebuild: Rebuild) -> str:
    """Name the first cause, if most of what a run executed is not explained by its change."""
    unexpected = [cause for cause in rebuild.causes if not _is_expected(cause)]
    actions = sum(cause.actions for cause in unexpected)
    if actions < _FEWEST_SURPRISING or 2 * actions <= sum(cause.actions for cause in rebuild.causes):
        return ""
    return f"{title(unexpected[0])}: {cost(unexpected[0])}"
