"""Writes docs/settings.md and docs/commands.md from the code. With --check, fails if they are out of date."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from tfci.cli import group
from tfci.profiles.settings import SECTIONS, SETTINGS

DOCS = Path(__file__).resolve().parent.parent / "docs"
NOTICE = "<!-- Written by scripts/references.py. Change the code, then run that. -->"


def settings() -> Iterator[str]:
    yield f"{NOTICE}\n\n# Settings\n"
    yield "A profile and `--set` use the key; the environment uses the variable."
    yield "[Profiles](profiles.md#types) explains the types."
    yield "In a TensorFlow checkout, `envs/tensorflow.toml` changes some of these defaults."
    for section in SECTIONS:
        yield f"\n## {section}\n\n| Key | Variable | Type | Default | Meaning |\n|---|---|---|---|---|"
        for s in (s for key, s in SETTINGS.items() if key.startswith(f"{section}.")):
            default = f"`{s.form.render(s.default)}`" if s.default else ""
            yield f"| `{s.key}` | `{s.variable}` | {s.form.label} | {default} | {s.description} |"


def commands(command: click.Command = group, parent: click.Context | None = None) -> Iterator[str]:
    ctx = click.Context(command, parent, command.name, terminal_width=100, max_content_width=100)
    if parent is None:
        yield f"{NOTICE}\n\n# Commands\n\n[Formats](formats.md) has the exit codes and the JSON."
    if parent is None or not isinstance(command, click.Group):
        yield f"\n## {ctx.command_path}\n\n```text\n{command.get_help(ctx)}\n```"
    if isinstance(command, click.Group):
        for name in command.list_commands(ctx):
            inner = command.get_command(ctx, name)
            assert inner
            yield from commands(inner, ctx)


def main() -> str | None:
    for name, lines in (("settings.md", settings()), ("commands.md", commands())):
        path, text = DOCS / name, "\n".join(lines) + "\n"
        if "--check" not in sys.argv:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            return f"docs/{name} is out of date. Run: python scripts/references.py"
    return None


if __name__ == "__main__":
    sys.exit(main())
