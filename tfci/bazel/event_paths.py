"""From the files that build events name to paths on this machine."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from tfci.bazel.names import as_written


def local_path(file: dict[str, Any]) -> str:
    """Return a file's path, or an empty string if the event gives its address in a remote cache instead."""
    uri: str = file.get("uri", "")
    if not uri.startswith("file://"):
        return ""
    path = unquote(urlsplit(uri).path) if "%" in uri else uri.removeprefix("file://")
    path = as_written(path)
    return path[1:] if re.match(r"/[A-Za-z]:/", path) else path


def output_path(file: dict[str, Any], exec_root: str) -> str:
    """Return the path of a target's output, also if the event gives only its remote address."""
    if path := local_path(file):
        return path
    return str(Path(exec_root, *file.get("pathPrefix", ()), file["name"])) if exec_root else ""


def test_folder(bin_folder: Path, label: str, shard: tuple[int, int], run: tuple[int, int]) -> Path:
    """Return where Bazel keeps the files of a test. A shard and a run are each a number and a count."""
    repository, _, target = label.lstrip("@").partition("//")
    folder = bin_folder.with_name("testlogs")
    if repository:
        folder = folder / "external" / repository
    parts = []
    if shard[1]:
        parts.append(f"shard_{shard[0]}_of_{shard[1]}")
    if run[1] > 1:
        parts.append(f"run_{run[0]}_of_{run[1]}")
    return folder.joinpath(*target.split(":", 1), "_".join(parts))
