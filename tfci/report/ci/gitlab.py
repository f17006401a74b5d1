"""GitLab's collapsible sections: https://docs.gitlab.com/ci/jobs/job_logs/"""

import os
import re
import time

from tfci.report.ci.escaping import InlineMarkers
from tfci.report.ci.host import CiHost


class GitLab(CiHost):
    """Folds a job's log. GitLab has no way to pause its markers, and finds them anywhere in a line."""

    def __init__(self) -> None:
        self._markers = InlineMarkers(b"section_start:", b"section_end:")
        self._section = ""

    def escape(self, chunk: bytes) -> bytes:
        return self._markers.feed(chunk)

    def escape_json(self, document: str) -> str:
        return re.sub("(?<=section)_(?=start:|end:)", r"\\u005f", document)

    def begin_section(self, title: str) -> str:
        # Sections of one name fold together, and a job may call tfci several times.
        self._section = f"tfci_{os.urandom(8).hex()}"
        header = self._markers.escape(title.encode()).decode()
        return f"{_marker('start', f'{self._section}[collapsed=true]')}{header}\n"

    def end_section(self, *, failed: bool) -> str:
        return f"{_marker('end', self._section)}\n"


def _marker(action: str, section: str) -> str:
    return f"\x1b[0Ksection_{action}:{int(time.time())}:{section}\r\x1b[0K"
