"""Refusing a mirror that would delete another release, or the staged files."""

from pathlib import Path, PurePosixPath

from tfci.errors import UsageError
from tfci.release.file_names import parse_version
from tfci.release.storage import real_address
from tfci.release.storage.folder import FolderStore


def check_overlap(mirror: str, *, versions: str, staging: str, is_latest: bool) -> None:
    """Raise unless a mirror has a folder of its own. `versions` is the parent of the versions' folders."""
    real, parent = real_address(mirror), real_address(versions)
    for folder in (versions, staging):
        if real_address(folder).startswith(real):
            raise UsageError(
                f"A mirror to {mirror} would delete what is in {folder}.",
                "Give upload.latest_uri, upload.uri and staging.uri folders of their own.",
            )
    if real.startswith(real_address(staging)):
        raise UsageError(
            f"{mirror} is inside {staging}, so what is published there would count as staged.",
            "Give upload.latest_uri, upload.uri and staging.uri folders of their own.",
        )
    target = PurePosixPath(real).name
    is_link = target != PurePosixPath(real_address(mirror, follow_links=False)).name
    if is_link and (real.startswith(parent) or parse_version(target)):
        raise UsageError(
            f"{mirror} is a link to {real}, so a mirror would delete the release that is there.",
            "Remove the link. tfci makes a folder in its place.",
        )
    if is_latest and real.startswith(parent) and parse_version(real.removeprefix(parent).partition("/")[0]):
        raise UsageError(
            f"A mirror to {mirror} would delete the release that is there.",
            "Give upload.latest_uri a folder that is no version's.",
        )
    if is_latest and (link := _version_that_links_to(real, versions)):
        raise UsageError(
            f"{link} is a link to {mirror}, so a mirror would delete that release.",
            "Replace the link with a copy of the folder.",
        )


def _version_that_links_to(real: str, versions: str) -> Path | None:
    if not versions.startswith("file://"):
        return None
    folders = (one for one in FolderStore.from_uri(versions).root.glob("*") if parse_version(one.name))
    return next((one for one in folders if real_address(one.as_uri()) == real), None)
