"""The platform check: auditwheel agrees with a Linux wheel's manylinux or musllinux tag."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfci.errors import CannotRun, UsageError
from tfci.release.wheels.archive import Archive, Malformed
from tfci.release.wheels.binaries import ELF, find_binaries
from tfci.release.wheels.metadata import FileName
from tfci.util.findings import Finding, Status

AUDIT_SECONDS = 30 * 60
_OLD_NAMES = {
    "manylinux1": "manylinux_2_5",
    "manylinux2010": "manylinux_2_12",
    "manylinux2014": "manylinux_2_17",
}


class _Policy(NamedTuple):
    family: str
    libc: tuple[int, ...]
    machine: str

    @classmethod
    def parse(cls, tag: str) -> "_Policy | None":
        first, _, rest = tag.partition("_")
        pattern = r"(linux|(?:many|musl)linux(?=_\d))(?:_(\d{1,3})_(\d{1,3}))?_([a-z]\w*)"
        match = re.fullmatch(pattern, f"{_OLD_NAMES.get(first, first)}_{rest}")
        return match and cls(match[1], (int(match[2] or 0), int(match[3] or 0)), match[4])

    def meets(self, wanted: "_Policy") -> bool:
        if self.machine != wanted.machine or wanted.family not in ("linux", self.family):
            return False
        # musl has no symbol versions, so only glibc's can be compared.
        return wanted.family != "manylinux" or self.libc <= wanted.libc


def check_platform(
    archive: Archive, required: str | None, excludes: Sequence[str], *, must_run: bool
) -> Finding:
    """Check that a wheel meets the policies of its own tags, and a `required` one if there is any."""
    tags = sorted({tag.platform for tag in FileName.of(archive.path).tags})
    wanted = {tag: policy for tag in tags if (policy := _Policy.parse(tag))}
    if not wanted:
        return Finding("platform", Status.SKIPPED, f"not a Linux wheel ({', '.join(tags)})")
    if required:
        wanted[required] = _parse_policy(required)
    if not any(binary.format == ELF for binary in find_binaries(archive)):
        return Finding("platform", Status.SKIPPED, "the wheel holds no Linux binaries")
    # A static binary suits glibc and musl alike, and auditwheel judges one C library at a time.
    families = sorted({policy.family for policy in wanted.values()} - {"linux"}) or ["linux"]
    try:
        audits = {family: _audit(archive.path, family, excludes) for family in families}
    except CannotRun as error:
        if must_run or required:
            raise
        return Finding("platform", Status.SKIPPED, error.message, [error.hint])
    return _judge(wanted, audits)


def _parse_policy(name: str) -> _Policy:
    if policy := _Policy.parse(name):
        return policy
    raise UsageError(f"'{name}' is not a Linux platform policy.", "Write one like manylinux_2_27_x86_64.")


def _judge(wanted: dict[str, _Policy], audits: dict[str, dict[str, Any]]) -> Finding:
    for family, audit in audits.items():
        if "error" in audit:
            raise Malformed(audit["error"])
        own = {tag: policy for tag, policy in wanted.items() if policy.family in (family, "linux")}
        if failure := _unmet(own, audit["policy"], audit["obstacles"]):
            return failure
    # An audit leaves out the binaries of the other C library, so one static file would make it pass.
    static = [family for family, audit in audits.items() if not audit["uses_libc"]]
    if 0 < len(static) < len(audits):
        raise Malformed(f"some binaries need another C library than {static[0]} has; drop that tag")
    if promised := [tag for tag, policy in wanted.items() if policy.family != "linux"]:
        return Finding("platform", Status.PASSED, f"meets {', '.join(promised)}")
    best = audits["linux"]["policy"]
    message = f"PyPI refuses a plain linux tag, so run `auditwheel repair`; auditwheel rates it {best}"
    return Finding("platform", Status.WARNING, message)


def _unmet(wanted: dict[str, _Policy], best: str, obstacles: dict[str, list[str]]) -> Finding | None:
    unmet = [tag for tag, policy in wanted.items() if not _parse_policy(best).meets(policy)]
    if not unmet:
        return None
    # auditwheel has no policy for some glibc versions; the next older one stands in.
    strictest = min(wanted[tag] for tag in unmet)
    known = [name for name in obstacles if _parse_policy(name).meets(strictest)]
    details = obstacles[max(known, key=_parse_policy)] if known else []
    message = f"does not meet {', '.join(unmet)}; auditwheel rates it {best}"
    return Finding("platform", Status.FAILED, message, [*details, "`auditwheel show WHEEL` tells more"])


def _audit(wheel: Path, family: str, excludes: Sequence[str]) -> dict[str, Any]:
    if importlib.util.find_spec("auditwheel") is None:
        raise CannotRun(
            "Cannot check the platform: auditwheel is not installed.", "Run this check on Linux, where it is."
        )
    worker = Path(__file__).with_name("audit_worker.py")
    try:
        # auditwheel unpacks the whole wheel; this folder goes away even if the worker is killed.
        with tempfile.TemporaryDirectory(prefix="tfci-audit-") as scratch:
            done = subprocess.run(
                [sys.executable, "-P", str(worker), str(wheel.absolute()), family, *excludes],
                env=os.environ | {"TMPDIR": scratch},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=AUDIT_SECONDS,
            )
    except subprocess.TimeoutExpired:
        cause = f"no answer in {AUDIT_SECONDS} seconds"
    except OSError as error:
        cause = str(error)
    else:
        if done.returncode == 0:
            return dict(json.loads(done.stdout))
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
    raise CannotRun(
        f"Cannot check the platform: auditwheel stopped ({cause}).",
        "It needs room to unpack the wheel; TMPDIR chooses where.",
    )
