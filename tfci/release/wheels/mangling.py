"""Reading C++ symbols, whose names are mangled as the Itanium ABI says."""

import re
import subprocess
from collections.abc import Sequence

ANONYMOUS = "(anonymous namespace)"
GLOBAL = "(global namespace)"
NOT_MANGLED = "(C symbols)"
_LONGEST_NAME = 200
_TIMEOUT_SECONDS = 10

_START = re.compile(
    rb"""_Z
    (?: T[VTISCHW][PK]* | G[VR] | GTt       # a vtable, type information or a guard variable
      | Tc?(?:[hv](?:n?\d+_){1,2}){1,2} )?  # a thunk
    Z*                                      # a function's local variable or lambda
    (?: (?:N[rVK]*[RO]?)? (?P<std>S[tabsiod])
      | N[rVK]*[RO]?L? (?P<length>[1-9]\d{0,3}) )?
    """,
    re.VERBOSE,
)


def outermost_namespace(symbol: bytes) -> str:
    """Return the first part of a qualified name. Mangling does not tell a class there from a namespace."""
    match = _START.match(symbol)
    if not match:
        return NOT_MANGLED
    if match["std"]:
        return "std"
    if not match["length"]:
        return GLOBAL
    name = symbol[match.end() : match.end() + int(match["length"])].partition(b"\0")[0]
    return ANONYMOUS if name.startswith(b"_GLOBAL__N") else name.decode(errors="replace")


def readable(symbols: Sequence[bytes]) -> list[str]:
    """Return symbols as the source spells them, or as they are if this machine has no `c++filt`."""
    lines = [symbol.replace(b"\n", b" ") for symbol in symbols]
    try:
        done = subprocess.run(
            ["c++filt"], input=b"\n".join(lines), capture_output=True, timeout=_TIMEOUT_SECONDS, check=True
        )
        names = done.stdout.split(b"\n")[: len(lines)]
    except (OSError, subprocess.SubprocessError):
        names = lines
    texts = (name.decode(errors="replace") for name in names)
    return [text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..." for text in texts]
