"""Checking, comparing and retagging wheels."""

from tfci.release.wheels.check import check_wheel
from tfci.release.wheels.diff import WheelDiff, diff_wheels
from tfci.release.wheels.findings import Finding, Status, WheelReport
from tfci.release.wheels.retagging import retag
from tfci.release.wheels.rules import ALL, Growth, Rules

__all__ = [
    "ALL",
    "Finding",
    "Growth",
    "Rules",
    "Status",
    "WheelDiff",
    "WheelReport",
    "check_wheel",
    "diff_wheels",
    "retag",
]
