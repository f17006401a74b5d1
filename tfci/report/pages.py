"""The HTML pages. Each is one file that needs no network."""

import shlex
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from tfci.output_folder import relative_path
from tfci.report import failures, summary
from tfci.report.text import counted, last_lines, plain
from tfci.result import TARGET_STATUSES, Result
from tfci.units import format_duration, format_size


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
        "command": shlex.join,
        "tail": lambda log: "\n".join(last_lines(log, 60)),
        "error": lambda target: "\n".join(failures.error_lines(target, 60)),
    }
    environment.get_template("base.html")
    return environment.get_template(name)


def render(name: str, folder: Path, **values: Any) -> bytes:
    """Render a page that will be stored in `folder`."""

    def href(path: str) -> str:
        url = quote(relative_path(path, folder), errors="replace")
        return f"./{url}" if Path(path).is_relative_to(folder) else url

    return plain(template(name).render(href=href, **values)).encode()


def run_page(result: Result, folder: Path) -> bytes:
    return render(
        "run.html",
        folder,
        result=result,
        headline=summary.headline(result),
        facts=list(summary.facts(result)),
        groups=failures.grouped([*result.failures, *result.flaky_tests]),
        tests=sorted(result.tests, key=lambda test: (TARGET_STATUSES.index(test.status), -test.seconds)),
    )
