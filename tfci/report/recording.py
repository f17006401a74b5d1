"""The listeners that enter a run or a bisection in the history as it starts and as it ends."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfci.events import Listener
from tfci.execution.new_result import now
from tfci.report.recorder import Recorder
from tfci.result import Result, StepResult
from tfci.runs import bookmark, output_folder
from tfci.runs.bookmark import Bookmark, Mark
from tfci.runs.entries import Entry, RunKind, entry_of, storable
from tfci.util.files import write_atomically


@dataclass
class Recording:
    """One run on its way into the history. Its files' writers go between `opening` and `closing`."""

    recorder: Recorder
    output: Path
    kind: RunKind = "run"
    folder: str = ""  # For a probe or a trial: its place below the entry that owns it.

    def __post_init__(self) -> None:
        self.opening: Listener = _Opening(self._start, self._enter_in_background)
        self.closing: Listener = _Closing(self._finish)
        self._checkout = self.recorder.config.checkout
        self._earlier = Bookmark()
        self._begun: Result | None = None
        self._entering = threading.Thread(target=self._enter, daemon=True)

    def _start(self, result: Result) -> None:
        if self.kind != "run":
            return
        self._earlier = earlier = bookmark.read(self._checkout)
        for output in {self.output, *(Path(mark.output) for mark in (earlier.last, earlier.red) if mark)}:
            self.recorder.adopt(output)
        # Until it has passed, it is red, so that a kill cannot leave an older pass as the last word.
        entry = entry_of(result, self._checkout.key)
        self._set_bookmark(entry, result, red=entry.scope != "unrelated")
        self._begun = result

    def _enter_in_background(self) -> None:
        """Enter the run in the history on a thread, since tfci is idle while a command runs."""
        if self._begun and not (self._entering.ident or self.recorder.has_failed):
            self._entering.start()

    def _enter(self) -> None:
        """Enter the run as running, and make room for it."""
        assert self._begun
        entry = entry_of(self._begun, self._checkout.key)
        with self.recorder.errors_as_warnings():
            self.recorder.keep(entry, self._begun, self.output)
            self.recorder.prune(entry)

    def _finish(self, result: Result) -> None:
        if self._entering.ident:
            self._entering.join()
        entry = entry_of(result, self._checkout.key, self.kind, self.folder)
        if self.kind == "run" and (result.verdict == "passed" or entry.scope == "unrelated"):
            self._set_bookmark(entry, result, red=False)
        with self.recorder.errors_as_warnings():
            self.recorder.keep(entry, result, self.output)
            self.recorder.prune(entry)

    def _set_bookmark(self, entry: Entry, result: Result, *, red: bool) -> None:
        mark = Mark(
            entry.id, entry.series, str(self.output), str(self.recorder.history.folder), result.repeat
        )
        still_red = self._earlier.red
        if red:
            still_red = mark
        elif still_red and still_red.series == entry.series and entry.scope not in ("part", "unrelated"):
            still_red = None
        with self.recorder.errors_as_warnings():
            bookmark.write(self._checkout, Bookmark(mark, still_red))


class BisectionRecording:
    """A bisection in the history: one entry with its page, which owns an entry for each probe."""

    def __init__(self, recorder: Recorder, search_id: str, job: str) -> None:
        self._recorder = recorder
        config = recorder.config
        self._entry = Entry(
            search_id,
            "bisection",
            search_id,
            time.time_ns(),
            now(),
            storable(job),
            "running",
            config.checkout.key,
            profiles=storable(",".join(config.profiles)),
            commit=config.checkout.commit,
        )
        with recorder.errors_as_warnings():
            recorder.history.add(self._entry)

    def of_probe(self, output: Path) -> Recording:
        return Recording(self._recorder, output, "probe", f"{self._entry.id}/{output.name}")

    def finish(self, verdict: str, page: bytes) -> None:
        history, seconds = self._recorder.history, (time.time_ns() - self._entry.started_ns) / 1e9
        with self._recorder.errors_as_warnings():
            write_atomically(history.make_folder(self._entry) / output_folder.PAGE, page)
            history.add(self._entry._replace(verdict=verdict, seconds=seconds))


class _Opening(Listener):
    def __init__(self, on_start: Callable[[Result], None], on_command: Callable[[], None]) -> None:
        self._on_start, self._on_command = on_start, on_command

    def run_started(self, result: Result) -> None:
        self._on_start(result)

    def step_started(self, step: StepResult) -> None:
        if step.argv:
            self._on_command()


class _Closing(Listener):
    def __init__(self, call: Callable[[Result], None]) -> None:
        self._call = call

    def run_finished(self, result: Result) -> None:
        self._call(result)
