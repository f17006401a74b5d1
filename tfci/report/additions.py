"""Adding to the files of a run that has ended, in its output folder and in the history."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tfci.report import pages
from tfci.report.recording import Recorder
from tfci.result import Timing
from tfci.runs import output_folder
from tfci.runs.owned_files import OwnedFiles
from tfci.util.files import write_atomically


def rewrite(recorder: Recorder, run_id: str, name: str, change: Callable[[bytes], bytes]) -> Path | None:
    """Change one of a run's files wherever it still is. Return the copy that is nearest to the user."""
    output, kept, found = recorder.config.output, recorder.history.runs / run_id / name, None
    with recorder.errors_as_warnings():
        if kept.is_file():
            write_atomically(kept, change(kept.read_bytes()))
            found = kept
    files = OwnedFiles(output, recorder.warn)
    if output_folder.run_id_in(output) == run_id and files.is_own(output / name):
        files.write(name, change((output / name).read_bytes()))
        found = output / name
    return found


def set_phases(recorder: Recorder, run_id: str, timing: Timing) -> None:
    """Put a timing that has gained a phase into a run's result.json, and on its page."""
    rewrite(recorder, run_id, output_folder.RESULT, partial(output_folder.with_timing, timing=timing))
    fill_section(recorder, run_id, "phases", pages.render("phases.html", Path(), phases=timing.phases))


def fill_section(recorder: Recorder, run_id: str, section: str, html: bytes) -> Path | None:
    """Fill a place on a run's page. No text of a user's can look like such a place."""
    start, end = f"<!-- {section} -->".encode(), f"<!-- /{section} -->".encode()
    place = re.compile(b"%s.*?%s" % (start, end), re.DOTALL)

    def filled(page: bytes) -> bytes:
        return place.sub(lambda _: start + html + end, page, count=1)

    return rewrite(recorder, run_id, output_folder.PAGE, filled)
