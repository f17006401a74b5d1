"""Remembering what filled a disk cache. Bazel's keys leave out the image, so it cannot tell."""

from tfci.execution.work import Work
from tfci.files import make_ignored

_FILE = "tfci-images.txt"


def note_user(work: Work, user: str) -> None:
    if (cache := work.plan.disk_cache) is None:
        return
    make_ignored(cache)
    filled = any(path.is_dir() for path in cache.iterdir())
    users = (cache / _FILE).read_text().splitlines() if filled and (cache / _FILE).exists() else []
    if others := [other for other in users if other != user]:
        work.events.warn(
            f"The disk cache was filled under another image ({', '.join(others[-3:])}; this is {user}), so a "
            f"cached pass may be stale. Delete {cache} to be sure."
        )
    if user not in users:
        (cache / _FILE).write_text("".join(f"{name}\n" for name in (*users, user)))
