"""The job that publishes what the others staged."""

from collections.abc import Iterator
from dataclasses import replace

from tfci.jobs import actions
from tfci.jobs.builder import Builder, Steps


def upload(builder: Builder) -> Steps:
    """Check the staged release, and publish it to the package index and to storage."""
    settings = builder.settings
    download = actions.DownloadStaged(
        uri=builder.required_text("staging.uri"),
        version=builder.request.version,
        # The date that a nightly gets by default is for its builds. An upload may come on the next day.
        date=settings.version.date if builder.config.changes.get("version.date") else "",
        trust=settings.upload.trust,
        pipeline=builder.config.environ.get("_LOUHI_EXECUTION_ID", ""),
        folder=f"{builder.scratch}/staged",
    )
    yield builder.action("download what is staged", download)
    if not (builder.may_publish or builder.request.preview):
        return
    destinations = dict(_destinations(builder))
    check = actions.CheckRelease(
        expect=settings.upload.expect,
        replace=settings.upload.replace,
        trust=settings.upload.trust,
        staging=download.uri,
        has_named_version=bool(builder.request.version),
        targets=tuple(destinations.values()),
        is_preview=not builder.may_publish,
    )
    yield builder.action("check the release", check)
    for name, action in destinations.items():
        yield builder.action(name, action)


def _destinations(builder: Builder) -> Iterator[tuple[str, actions.Mirror | actions.TwineUpload]]:
    """Yield the steps that publish. An index is first, since it may refuse a wheel for reasons of its own."""
    from tfci.release.mirrors import check_overlap

    settings = builder.settings.upload
    if settings.index:
        yield "upload to the index", actions.TwineUpload(arguments=settings.index_args)
        if settings.second_index_args:
            yield "upload to the second index", actions.TwineUpload(arguments=settings.second_index_args)
    else:
        builder.require("upload.storage")  # With neither destination, the job would do nothing.
    if not settings.storage:
        return
    uri = builder.required_text("upload.uri")
    key_file = settings.key_file.as_posix() if settings.key_file else ""
    folder = f"{uri.rstrip('/')}/{builder.request.version or '{version}'}"
    mirror = actions.Mirror(uri=folder, key_file=key_file, versions=uri, staging=builder.settings.staging.uri)
    mirrors = {"copy to storage": mirror}
    if settings.latest_uri:
        mirrors["update latest"] = replace(mirror, uri=settings.latest_uri, is_latest=True)
    for name, one in mirrors.items():
        if uri and one.staging:
            check_overlap(one.uri, versions=uri, staging=one.staging, is_latest=one.is_latest)
        yield name, one
