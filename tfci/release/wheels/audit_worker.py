"""Prints auditwheel's view of a wheel as JSON. Arguments: the wheel, a tag family, libraries to ignore.

`auditwheel show` takes no excludes, so this calls the library. It does so in a process of its own
because the library changes the working folder, and caches its answers by path.
"""

import errno
import json
import sys
from pathlib import Path
from typing import Any


def audit(wheel: Path, family: str, excludes: frozenset[str]) -> dict[str, Any]:
    """Return the best policy of a family that a wheel meets and its obstacles to each, or an error."""
    from auditwheel.error import NonPlatformWheelError
    from auditwheel.libc import Libc
    from auditwheel.wheel_abi import analyze_wheel_abi, get_wheel_elfdata
    from auditwheel.wheeltools import get_wheel_architecture

    # For a plain linux_* tag, auditwheel asks the binaries.
    libc = {"manylinux": Libc.GLIBC, "musllinux": Libc.MUSL}.get(family)
    architecture = get_wheel_architecture(wheel.name)
    try:
        info = analyze_wheel_abi(
            libc, architecture, wheel, excludes, disable_isa_ext_check=False, allow_graft=False
        )
    except NonPlatformWheelError:
        return {"error": "its binaries are damaged, or not for the machine and C library that its tag names"}

    def obstacles(policy: Any) -> list[str]:
        references = info.external_refs[policy.name]
        found = [f"needs {name}, which is not in the wheel" for name in sorted(references.libs)]
        for library, symbols in sorted(references.blacklist.items()):
            found.append(f"uses forbidden symbols of {library}: {', '.join(symbols)}")
        for library, versions in sorted(info.versioned_symbols.items()):
            if newer := [version for version in versions if _too_new(version, policy.symbol_versions)]:
                found.append(f"needs {', '.join(sorted(newer))} of {library}; build on an older system")
        if policy > info.machine_policy:
            found.append("needs processor extensions beyond the baseline")
        return found

    binaries = get_wheel_elfdata(libc, architecture, wheel, excludes, None).full_elftree
    return {
        "policy": info.overall_policy.name,
        "uses_libc": any(binary.libc for binary in binaries.values()),
        "obstacles": {policy.name: obstacles(policy) for policy in info.policies},
    }


def _too_new(symbol_version: str, allowed: dict[str, frozenset[str]]) -> bool:
    family, _, number = symbol_version.partition("_")
    return family in allowed and number not in allowed[family]


def main() -> None:
    try:
        answer = audit(Path(sys.argv[1]), sys.argv[2], frozenset(sys.argv[3:]))
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Damaged zips and binaries fail in any way.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        answer = {"error": f"auditwheel cannot analyse it: {' '.join(str(error).split()) or repr(error)}"}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
