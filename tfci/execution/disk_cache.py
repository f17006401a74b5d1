"""Recording which images filled a cache. Bazel's cache keys leave out the image, so it cannot tell."""

from pathlib import Path

from tfci import root_files
from tfci.events import Notifier
from tfci.files import make_git_ignored_folder

_IMAGES_FILE = "tfci-images.txt"


def record_use(
    cache: Path, image: str, notifier: Notifier, subject: str = "The disk cache", *, alias: str = ""
) -> None:
    """Note that an image uses the cache, and warn if another has filled it.

    `alias` is the image's ID, by which earlier releases recorded it.
    """
    root_files.refuse_closed([cache, *root_files.at_top([cache])])
    make_git_ignored_folder(cache)
    listing = cache / _IMAGES_FILE
    is_filled = any(path.is_dir() for path in cache.iterdir())
    recorded = listing.read_text().splitlines() if is_filled and listing.exists() else []
    images = [name for name in recorded if name != alias]
    if others := [other for other in images if other != image]:
        notifier.warn(
            f"{subject} was filled under another image ({', '.join(others[-3:])}; this is {image}), "
            f"so a cached pass may be stale. Delete {cache} to be sure."
        )
    if image not in images:
        listing.write_text("".join(f"{name}\n" for name in (*images, image)))
