"""A run's summary for a CI job's own page, as blocks of HTML that Markdown leaves alone."""

import html
from collections.abc import Iterable, Iterator

from tfci.report import failures, summary
from tfci.report.text import Line, plain, unstyled
from tfci.result import Result

_MARKS = {"passed": "✅", "interrupted": "⏹️"}


def inert(text: str) -> str:
    """Escape text for an HTML block, where Markdown is not read. A blank line would end the block."""
    return html.escape(plain(text)).replace("\n", "&#10;")


def preformatted(lines: Iterable[Line]) -> str:
    """Return a block that shows lines as the terminal does."""
    return f"<pre>{inert(unstyled(lines))}</pre>"


def of_run(result: Result) -> Iterator[str]:
    """Yield the verdict, the figures, and each failure."""
    mark = _MARKS.get(result.verdict, "❌")
    yield f"<h3>{mark} {result.verdict.capitalize()}: {inert(summary.headline(result))}</h3>"
    if result.message:
        yield f"<p>{inert(result.message)}</p>"
    yield from details(result)


def details(result: Result) -> Iterator[str]:
    """Yield the figures, and each failure."""
    facts = (*summary.facts(result), *summary.next_commands(result))
    rows = (f"<tr><th>{name}</th><td>{inert(text)}</td></tr>" for name, text in facts)
    yield f"<table>{''.join(rows)}</table>"
    for group in failures.grouped([*result.failures, *result.flaky_tests]):
        target, log = group.first, inert("\n".join(failures.description_lines(group, tail_lines=40)))
        repeat = f"<p><code>{inert(target.repeat)}</code></p>" if target.repeat else ""
        title = f"<b>{target.status}</b> <code>{inert(target.label)}</code>"
        yield f"<details><summary>{title}</summary><pre>{log}</pre>{repeat}</details>"
