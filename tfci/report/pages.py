"""The HTML pages. Each is one file that needs no network."""

import os
import shlex
from collections.abc import Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from tfci.record import TARGET_STATUSES
from tfci.report import causes, failures, history, kokoro, summary, timing
from tfci.report.text import counted, last_lines, plain
from tfci.result import Result
from tfci.runs.entries import entry_of
from tfci.runs.output_folder import relative_path
from tfci.runs.timeline import Observation, Timeline
from tfci.util.units import format_duration, format_size

_MOST_STRIPS = 500
_PARTS_OF_RUN = ("causes.html", "timing.html", "phases.html")


@cache
def template(name: str) -> jinja2.Template:
    """Load and compile a template."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": format_duration,
        "size": format_size,
        "counted": counted,
        "cause_title": causes.title,
        "command": shlex.join,
        "commit": history.commit_of,
        "outcome": history.describe,
        "figures": history.figures,
        "tail": lambda log: "\n".join(last_lines(log, 60)),
        "error": lambda target: "\n".join(failures.error_lines(target, 60)),
    }
    environment.globals["timing"] = timing
    # A run's page is loaded ahead of time, so its parts must be too.
    for part in ("base.html", *(_PARTS_OF_RUN if name == "run.html" else ())):
        environment.get_template(part)
    return environment.get_template(name)


def render(name: str, folder: Path, *, of_this_job: bool = True, **values: Any) -> bytes:
    """Render a page that will be stored in `folder`. One that is `of_this_job` links to the CI job."""
    values["kokoro"] = kokoro.rows(os.environ) if of_this_job else []

    def href(path: str) -> str:
        url = quote(relative_path(path, folder), errors="replace")
        return f"./{url}" if Path(path).is_relative_to(folder) else url

    return plain(template(name).render(href=href, **values)).encode()


def labels_with_strips(result: Result) -> list[str]:
    """Return the tests beside which the page shows their history."""
    notable = (
        test.label for test in result.tests if test.status in ("failed", "timeout", "flaky", "unbuilt")
    )
    return list(islice(notable, _MOST_STRIPS))


def run_page(
    result: Result,
    folder: Path,
    strips: Mapping[str, Timeline],
    *,
    is_kept: bool = False,
    of_this_job: bool = True,
) -> bytes:
    """Render a run's page. The history's own copy, which `is_kept`, has no links to unmasked files."""
    return render(
        "run.html",
        folder,
        of_this_job=of_this_job,
        result=result,
        headline=summary.headline(result),
        facts=list(summary.facts(result)),
        commands=list(summary.next_commands(result, name=result.record.id if result.record else result.id)),
        groups=failures.grouped([*result.failures, *result.flaky_tests]),
        tests=sorted(result.tests, key=lambda test: (TARGET_STATUSES.index(test.status), -test.seconds)),
        strips=_with_this_run(strips, result),
        is_kept=is_kept,
    )


def _with_this_run(strips: Mapping[str, Timeline], result: Result) -> dict[str, Timeline]:
    """Add the run to the timelines. The history gets it only after its page."""
    if result.record is None:
        return {}
    entry, tests = entry_of(result.record), result.record.tests
    return {
        label: Timeline(label, [Observation(entry, tests[label]), *timeline.observations])
        for label, timeline in strips.items()
        if label in tests
    }
