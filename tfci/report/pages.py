"""The HTML pages. Each is one file that needs no network."""

import shlex
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from tfci.report import summary
from tfci.report.records import relative
from tfci.report.text import counted, last_lines, plain
from tfci.result import TARGET_STATUSES, Result
from tfci.units import format_duration, format_size


@cache
def template(name: str) -> jinja2.Template:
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
        "ending": lambda log: "\n".join(last_lines(log, 60)),
    }
    environment.get_template("base.html")
    return environment.get_template(name)


def render(name: str, folder: Path, **values: Any) -> bytes:
    def href(path: str) -> str:
        return "./" * Path(path).is_relative_to(folder) + quote(relative(path, folder), errors="replace")

    return plain(template(name).render(href=href, **values)).encode()


def run_page(result: Result, folder: Path) -> bytes:
    return render(
        "run.html",
        folder,
        result=result,
        headline=summary.headline(result),
        facts=list(summary.facts(result)),
        flaky=[test for test in result.tests if test.status == "flaky"],
        tests=sorted(result.tests, key=lambda test: (TARGET_STATUSES.index(test.status), -test.seconds)),
    )
