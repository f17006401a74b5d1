"""Finding a symbol's outermost C++ namespace from the start of its mangled name (the Itanium ABI's)."""

import re

ANONYMOUS = "(anonymous namespace)"
GLOBAL = "(global namespace)"
NOT_MANGLED = "(C symbols)"
# A namespace's name is cut off after about this many characters.
PREFIX_LENGTH = 256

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
