"""Setting the trace of each Bazel call aside, and putting a masked copy into the output folder."""

import contextlib
import gzip
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfci.bazel import trace
from tfci.bazel.build_events import Build
from tfci.bazel.names import as_written
from tfci.execution.context import RunContext
from tfci.masking import Masker, mask_urls
from tfci.masking.escapes import VisibleText
from tfci.runs import output_folder
from tfci.runs.owned_files import OwnedFiles
from tfci.util.files import atomic_writer

_STRING = re.compile(rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"')
# No log shows a repository rule's commands, and Bazel cuts a long one, even in the middle of a secret.
_COMMAND = re.compile(
    rb'("name":"(?:local|remote): )(?:[^"\\ ]*/process-wrapper(?: --[^"\\ ]*)* )?([^"\\ ]*)(?:[^"\\\n]|\\.)*+'
)
_NEEDS_DECODING = re.compile(rb"[\x80-\xff]+")


def set_aside(context: RunContext, build: Build) -> Path | None:
    """Copy a build's trace to the scratch folder, since the next command of Bazel may overwrite it."""
    with contextlib.suppress(OSError, ValueError):
        for path in map(Path, build.trace_paths):
            # A project can give every command the same ID.
            if context.is_new(path) and trace.is_of(path, build.invocation):
                return shutil.copyfile(path, context.new_folder("trace") / "trace")
    return None


def keep(source: Path, files: OwnedFiles, masker: Masker) -> str:
    """Write a masked copy of a trace to the output folder. Return its name, or nothing if that fails."""
    names = map(output_folder.trace_name, itertools.count(1))
    name = next(name for name in names if not os.path.lexists(files.folder / name))
    try:
        with (
            files.writing(files.folder / name) as path,
            atomic_writer(path) as file,
            gzip.GzipFile("", "wb", compresslevel=3, fileobj=file) as packed,
        ):
            for chunk in trace.chunks(source):
                packed.write(b"".join(_masked(_COMMAND.sub(rb"\1\2", chunk), masker)))
    except trace.DAMAGE:
        return ""
    return name


def _masked(chunk: bytes, masker: Masker) -> Iterator[bytes]:
    """Mask only inside the strings, or a secret such as 1234 would break the numbers."""

    def masked_string(found: re.Match[bytes]) -> bytes:
        text = masker.text(as_written(masker.text(json.loads(found[0]))))
        # No log shows where Bazel downloads from, so nobody has been told to keep passwords out of that.
        return json.dumps(mask_urls(text)).encode()

    places = [found.start() for found in re.finditer(b"://", chunk)]
    if not masker.is_empty:
        places += (start for start, _ in masker.search.spans(chunk, VisibleText(chunk)))
        if not chunk.isascii():
            places += (found.start() for found in _NEEDS_DECODING.finditer(chunk))
    done = 0
    for place in sorted(places):
        if place >= done:
            start, end = chunk.rfind(b"\n", 0, place) + 1, chunk.find(b"\n", place) + 1 or len(chunk)
            yield chunk[done:start]
            yield _STRING.sub(masked_string, chunk[start:end])
            done = end
    yield chunk[done:]
