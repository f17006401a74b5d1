"""The job that publishes what the others staged."""

import posixpath
from collections.abc import Sequence

from tfci.errors import UsageError
from tfci.jobs import actions
from tfci.jobs.builder import Builder, Steps
from tfci.plan import ActionStep


def upload(builder: Builder) -> Steps:
    """Publish the staging folder to storage and to the package index."""
    settings = builder.settings.upload
    folder = f"{builder.scratch}/staged"
    download = actions.DownloadStaged(
        uri=builder.required_text("staging.uri"),
        version=builder.request.version,
        needs_wheels=settings.index,
        folder=folder,
    )
    yield builder.action("download what is staged", download)
    if not builder.may_publish:
        return
    if not settings.index:
        builder.require("upload.storage")  # With neither destination, the job would do nothing.
    if settings.storage:
        yield _mirror(builder, folder)
    if settings.index:
        yield builder.action(
            "upload to the index", actions.TwineUpload(source=folder, arguments=settings.index_args)
        )
        if settings.second_index_args:
            second = actions.TwineUpload(source=folder, arguments=settings.second_index_args)
            yield builder.action("upload to the second index", second)


def _mirror(builder: Builder, folder: str) -> ActionStep:
    settings = builder.settings.upload
    uri = builder.required_text("upload.uri")
    mirrors = [f"{uri.rstrip('/')}/{builder.request.version or '{version}'}"]
    if settings.latest_uri:
        mirrors.append(settings.latest_uri)
    _check_no_overlap(mirrors, kept=(uri, builder.settings.staging.uri))
    key_file = settings.key_file.as_posix() if settings.key_file else ""
    return builder.action(
        "mirror to storage", actions.Mirror(source=folder, key_file=key_file, uris=tuple(mirrors))
    )


def _check_no_overlap(mirrors: Sequence[str], kept: Sequence[str]) -> None:
    """Refuse a mirror that contains a folder that must be kept, since a mirror deletes other files."""
    for mirror in mirrors:
        for folder in kept:
            if f"{posixpath.normpath(folder)}/".startswith(f"{posixpath.normpath(mirror)}/"):
                raise UsageError(
                    f"A mirror to {mirror} would delete what is in {folder}.",
                    "Give upload.latest_uri, upload.uri and staging.uri folders of their own.",
                )
