"""How much memory a build can use, and how often the kernel has killed a process for lack of it."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

# For a container's `sh`, which sees its own cgroup at the top. An image may have no other program.
COUNT_KILLS = (
    "count_kills() { for _tfci_file in "
    "/sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do "
    '[ ! -r "$_tfci_file" ] || while read -r _tfci_name _tfci_value; do '
    '[ "$_tfci_name" != oom_kill ] || _tfci_kills=$_tfci_value; done <"$_tfci_file"; done; }'
)
PRINT_LIMITS = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.stat /proc/meminfo"
_ROOT = Path("/")
# In version 2, and in version 1.
_COUNT_FILES = ("memory.events", "memory.oom_control")
_LIMIT_FILES = ("memory.max", "memory.stat")


class MemoryLimit(NamedTuple):
    """The memory that commands can use."""

    size: int  # In bytes, or 0 if it is not known.
    is_machines: bool  # No cgroup has a lower limit.


def kills_on_host(root: Path = _ROOT) -> int | None:
    """Return the count of this process's cgroup, or None if it has none."""
    # In version 2, only a cgroup whose parent has enabled the controller has the file.
    for folder in _own_cgroups(root):
        for name in _COUNT_FILES:
            if found := re.search(r"(?m)^oom_kill (\d+)$", _text(folder / name)):
                return int(found[1])
    return None


def limit_on_host(root: Path = _ROOT) -> MemoryLimit:
    """Return the lowest limit of this process's cgroup, of those around it, and of the machine."""
    files = [folder / name for folder in _own_cgroups(root) for name in _LIMIT_FILES]
    return limit_in("\n".join(map(_text, [*files, root / "proc/meminfo"])))


def limit_in(listing: str) -> MemoryLimit:
    """Return the lowest limit in the text of some cgroups' files and of /proc/meminfo."""
    limits = list(map(int, re.findall(r"(?m)^(?:hierarchical_memory_limit )?(\d+)$", listing)))
    total = re.search(r"(?m)^MemTotal: +(\d+) kB", listing)
    machine = int(total[1]) * 1024 if total else 0
    if limits and min(limits) < (machine or 1 << 62):  # Version 1 has a huge number for no limit.
        return MemoryLimit(min(limits), is_machines=False)
    return MemoryLimit(machine, is_machines=True)


def _own_cgroups(root: Path) -> list[Path]:
    """Return the folder of this process's memory cgroup, and then those around it."""
    listing, top = _text(root / "proc/self/cgroup"), root / "sys/fs/cgroup"
    if found := re.search(r"(?m)^\d+:(?:[^:\n]*,)?memory(?:,[^:\n]*)?:/(.*)$", listing):
        top /= "memory"
    elif not (found := re.search(r"(?m)^0::/(.*)$", listing)):
        return []
    parts = Path(found[1]).parts
    if ".." in parts:  # It is outside the namespace.
        return []
    # A container may be told the host's path, and have only the end of it mounted.
    start = next(at for at in range(len(parts) + 1) if at == len(parts) or top.joinpath(*parts[at:]).is_dir())
    return [top.joinpath(*parts[start:end]) for end in range(len(parts), start - 1, -1)]


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace")
    return ""
