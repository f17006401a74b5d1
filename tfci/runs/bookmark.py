"""A checkout's own note of its latest runs, and of the requests that started none.

It is outside the history, so it tells when that has missed or lost a run.
"""

import contextlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.record import EXHAUSTIVE, RunRecord
from tfci.util import documents
from tfci.util.files import digest, write_atomically
from tfci.workspace import git
from tfci.workspace.checkout import Checkout

FORMAT = 1
_FILE = "bookmark.json"
# These files are empty, so that they can be made on a full disk.
_NOT_BEGUN = "not-begun"
_MOST_EARLIER = 100
ANY_SCRIPT = "--script"  # As the name of a job that was asked for.


@dataclass(frozen=True)
class RunPointer:
    """Where a run's files went. The field names are stored keys."""

    id: str
    series: str  # The key of its invocation.
    output: str
    history: str
    repeat: str
    has_lasting_failures: bool = True


@dataclass(frozen=True)
class Bookmark:
    """A checkout's last run, and the red ones that are still open. The field names are stored keys."""

    last: RunPointer | None = None
    red: RunPointer | None = None  # The latest.
    earlier_red: tuple[RunPointer, ...] = ()
    was_refused: bool = False  # The latest request for a run started none.

    @property
    def all_red(self) -> list[RunPointer]:
        return [self.red, *self.earlier_red] if self.red else list(self.earlier_red)

    def pointer_to(self, run_id: str | None) -> RunPointer | None:
        return next((one for one in (self.last, *self.all_red) if one and one.id == run_id), None)

    def with_run(self, record: RunRecord, output: Path, history: Path) -> "Bookmark":
        """Return the bookmark after a run. One that is going on counts as red, since it may be killed."""
        key = record.invocation_key
        pointer = RunPointer(
            record.id, key, str(output), str(history), record.repeat, record.has_lasting_failures
        )
        if record.scope == "unrelated":
            return Bookmark(pointer, self.red, self.earlier_red)
        still_red = [one for one in self.all_red if one.series != key or record.scope not in EXHAUSTIVE]
        red = self.red if self.red in still_red else None
        if record.verdict != "passed":
            red = pointer
        earlier = [one for one in still_red if one != red and one.has_lasting_failures]
        return Bookmark(pointer, red, tuple(earlier[:_MOST_EARLIER]))


def read(checkout: Checkout) -> Bookmark:
    """Return the checkout's bookmark. One that is missing or damaged is empty."""
    found = Bookmark()
    for path in (checkout.state_dir / _FILE, checkout.cache_dir / _FILE):
        with contextlib.suppress(OSError, UsageError), documents.refusing_damage(path, ""):
            stored = documents.parse(path.read_bytes(), path, FORMAT)
            last, red = (_pointer(stored[name]) if stored[name] else None for name in ("last", "red"))
            earlier = tuple(map(_pointer, stored.get("earlier_red", ())))
            found = Bookmark(last, red, earlier, bool(stored["was_refused"]))
    return replace(found, was_refused=found.was_refused or (checkout.state_dir / _NOT_BEGUN).exists())


def write(checkout: Checkout, bookmark: Bookmark) -> None:
    """Store a bookmark in the state folder, or else in the cache folder, without which no test runs."""
    data = json.dumps({"format": FORMAT, **asdict(bookmark)}).encode()
    try:
        write_atomically(checkout.state_dir / _FILE, data)
    except OSError:
        write_atomically(checkout.cache_dir / _FILE, data)
    else:
        (checkout.cache_dir / _FILE).unlink(missing_ok=True)


def remove(state_dir: Path, cache_dir: Path) -> None:
    for path in (state_dir / _FILE, cache_dir / _FILE, *state_dir.glob(f"{_NOT_BEGUN}*")):
        path.unlink(missing_ok=True)


def note_request(checkout: Checkout, job: str) -> None:
    """Note that a job was asked for. If its run never begins, no earlier run may stand for it."""
    with contextlib.suppress(OSError):  # A run warns of a state folder that cannot be written.
        checkout.state_dir.mkdir(parents=True, exist_ok=True)
        (checkout.state_dir / _NOT_BEGUN).touch()
        _marker(checkout, job).touch()


def note_beginning(checkout: Checkout, job: str) -> None:
    """Note that the run which was asked for has begun."""
    with contextlib.suppress(OSError):
        (checkout.state_dir / _NOT_BEGUN).unlink(missing_ok=True)
        _marker(checkout, job).unlink(missing_ok=True)


def has_not_begun(checkout: Checkout, job: str) -> bool:
    """Return whether the last request for a job started no run, unless it is older than the commit."""
    marker = _marker(checkout, job)
    if not marker.exists():
        return False
    return checkout.commit is None or marker.stat().st_mtime >= git.commit_time(
        checkout.root, checkout.commit
    )


def _marker(checkout: Checkout, job: str) -> Path:
    return checkout.state_dir / f"{_NOT_BEGUN}-{digest(job.encode(errors='replace'))}"


def _pointer(stored: dict[str, object]) -> RunPointer:
    texts = (str(stored[name]) for name in ("id", "series", "output", "history", "repeat"))
    run_id, series, output, history, repeat = texts
    return RunPointer(run_id, series, output, history, repeat, bool(stored.get("has_lasting_failures", True)))
