"""The job that publishes what the others staged."""

import posixpath
from collections.abc import Sequence

from tfci.errors import UsageError
from tfci.jobs.steps import Builder, Steps
from tfci.plan import Action


def upload(b: Builder) -> Steps:
    """Publish the staging folder to storage and to the package index."""
    u = b.settings.upload
    folder = f"{b.scratch}/staged"
    inputs = {"uri": b.need("staging.uri"), "version": b.request.version, "needs_wheels": u.index}
    yield Action("download what is staged", "download-staged", inputs=inputs, destinations=(folder,))
    if u.storage:
        versioned = f"{b.need('upload.uri').rstrip('/')}/{b.request.version or '{version}'}"
        inputs = {"source": folder, "key_file": u.key_file.as_posix() if u.key_file else ""}
        destinations = (versioned, u.latest_uri) if u.latest_uri else (versioned,)
        _check_apart(destinations, (b.need("upload.uri"), b.need("staging.uri")))
        yield Action("mirror to storage", "mirror", inputs=inputs, destinations=destinations, publishes=True)
    if u.index:
        for name, words in (("the index", u.index_args), ("the second index", u.second_index_args or None)):
            if words is not None:
                inputs = {"source": folder, "arguments": words}
                yield Action(f"upload to {name}", "twine-upload", inputs=inputs, publishes=True)
    if not (u.storage or u.index):
        yield Action("publish", "mirror", destinations=(b.need("upload.storage"),), publishes=True)


def _check_apart(mirrors: Sequence[str], kept: Sequence[str]) -> None:
    for mirror in mirrors:
        for folder in kept:
            if f"{posixpath.normpath(folder)}/".startswith(f"{posixpath.normpath(mirror)}/"):
                raise UsageError(
                    f"A mirror to {mirror} would delete what is in {folder}.",
                    "Give upload.latest_uri, upload.uri and staging.uri folders of their own.",
                )
