"""A checkout's note of its latest runs. It is outside the history, so it tells when that has missed one."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from tfci.util.files import write_atomically
from tfci.workspace.checkout import Checkout

FORMAT = 1
_FILE = "bookmark.json"


@dataclass(frozen=True)
class Mark:
    """Where a run's files went. The field names are stored keys."""

    id: str
    series: str
    output: str
    history: str
    repeat: str


@dataclass(frozen=True)
class Bookmark:
    """A checkout's last run and its latest red one. The field names are stored keys."""

    last: Mark | None = None
    red: Mark | None = None  # The latest run that did not pass, until its series passes.
    was_refused: bool = False  # The latest request for a run started none.


def read(checkout: Checkout) -> Bookmark:
    """Return the checkout's bookmark. One that is missing or damaged is empty."""
    try:
        stored = json.loads((checkout.state_dir / _FILE).read_bytes())
        last, red = (_mark(stored[name]) for name in ("last", "red"))
        return Bookmark(last, red, bool(stored["was_refused"]))
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return Bookmark()


def write(checkout: Checkout, bookmark: Bookmark) -> None:
    write_atomically(checkout.state_dir / _FILE, json.dumps({"format": FORMAT, **asdict(bookmark)}).encode())


def remove(state_dir: Path) -> None:
    (state_dir / _FILE).unlink(missing_ok=True)


def _mark(stored: dict[str, object] | None) -> Mark | None:
    return Mark(*(str(stored[name]) for name in Mark.__match_args__)) if stored else None
