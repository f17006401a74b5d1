"""The files that a run leaves in its output folder."""

import contextlib
import json
import threading
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import IO, Any

from tfci.errors import UsageError
from tfci.events import Listener
from tfci.execution.outcomes import LOGS
from tfci.files import make_ignored, read_end, write_atomically
from tfci.profiles.config import Config
from tfci.report import summary
from tfci.report.text import unstyled
from tfci.result import FORMAT, Result, StepResult

LOG, RESULT, JUNIT, PAGE = "script.log", "result.json", "junit.xml", "index.html"
SPONGE = "Bazel_Test_and_Build_Results/sponge_log.xml"


def listeners(config: Config) -> list[Listener]:
    """result.json is last, so that it can tell of another record that could not be written."""
    return [Pages(config), Log(config.output), ResultFile(config.output)]


class Log(Listener):
    def __init__(self, folder: Path) -> None:
        self._path = folder / LOG
        self._file: IO[bytes] | None = None

    def run_started(self, result: Result) -> None:
        self._path.unlink(missing_ok=True)  # The shell's may belong to root.
        self._file = self._path.open("wb", buffering=0)
        self._mid_line = False

    def step_started(self, step: StepResult) -> None:
        self._say(unstyled(summary.step_heading(step)))

    def output(self, chunk: bytes) -> None:
        view = memoryview(chunk)
        try:
            while self._file and view:
                view = view[self._file.write(view) :]
        except OSError as error:
            self._close()
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        self._mid_line = not chunk.endswith(b"\n")

    def info(self, text: str, /) -> None:
        self._say(unstyled([[(text, "")]]))

    def warn(self, text: str, /) -> None:
        self.info(f"Warning: {text}")

    def run_finished(self, result: Result) -> None:
        self._say(unstyled([*summary.details(result, self._path.parent), *summary.verdict(result)]))
        self._close()

    def _say(self, text: str) -> None:
        if self._file:
            self.output(b"\n" * self._mid_line + text.encode())

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


class ResultFile(Listener):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._started = False

    def run_started(self, result: Result) -> None:
        """If tfci is killed, what stays is "running", never the last run's pass."""
        self._started = True
        self.run_finished(result)

    def run_finished(self, result: Result) -> None:
        if self._started:
            write_atomically(self._folder / RESULT, as_json(result, self._folder).encode())


class Pages(Listener):
    def __init__(self, config: Config) -> None:
        self._config = config
        self._started = self._loading = False

    def run_started(self, result: Result) -> None:
        forget(self._config.output)
        make_ignored(self._config.output)
        self._started = True

    def step_started(self, step: StepResult) -> None:
        # While a command runs, tfci has time to spare.
        if step.argv and not self._loading:
            self._loading = True
            threading.Thread(target=_load_writers, daemon=True).start()

    def run_finished(self, result: Result) -> None:
        if not self._started:
            return
        from tfci.report import junit, pages

        folder = self._config.output
        write_atomically(folder / JUNIT, junit.tests(result, self._config.masker.knowing(result.arguments)))
        write_atomically(folder / SPONGE, junit.invocations(result))
        if self._config.settings.output.index_html:
            write_atomically(folder / PAGE, pages.run_page(result, folder))


def _load_writers() -> None:
    from tfci.report import junit, pages  # noqa: F401

    pages.template("run.html")


def forget(folder: Path) -> None:
    """Remove the last run's records, and nothing else: the folder may hold the user's own files."""
    with contextlib.suppress(UsageError, OSError, LookupError, TypeError):
        last = read_result(folder)
        for log in (Path(target["log"] or "") for target in (*last["tests"], *last["build_failures"])):
            if log.parts[:1] == (LOGS,) and ".." not in log.parts:
                (folder / log).unlink(missing_ok=True)
    ours = (folder / PAGE).is_file() and read_end(folder / PAGE, 100).rstrip().endswith(b"<!-- tfci -->")
    for name in (RESULT, JUNIT, SPONGE, *[PAGE] * ours):
        (folder / name).unlink(missing_ok=True)


def as_json(result: Result, folder: Path) -> str:
    def public(value: Any) -> Any:
        assert is_dataclass(value)
        data = {f.name: getattr(value, f.name) for f in fields(value) if not f.metadata.get("private")}
        return data | {name: relative(data[name], folder) for name in ("log", "path") if data.get(name)}

    return json.dumps({"format": FORMAT, **public(result)}, default=public, indent=1) + "\n"


def relative(path: str, folder: Path) -> str:
    """The output folder is often moved, as a pipeline's artifact."""
    return Path(path).relative_to(folder).as_posix() if Path(path).is_relative_to(folder) else path


def read_result(folder: Path) -> dict[str, Any]:
    path = folder / RESULT
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise UsageError(f"{path} has format {document['format']}, from a later tfci.", "Upgrade tfci.")
        texts = [document[name] for name in ("job", "rerun_mode", "verdict", "repeat")]
        for name in ("arguments", "profiles", "overrides", "rerun_targets"):
            texts += document[name] if isinstance(document[name], list) else [None]
        if not all(isinstance(text, str) for text in texts) or document["rerun_step"] < 0:
            raise ValueError
    except FileNotFoundError:
        raise UsageError(f"There is no last run: {path} does not exist.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"{path} is damaged.", "Run the whole job again.") from None
    return dict(document)
