"""Writes the reference pages in docs/ from the code. With --check, fails if they are out of date."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from tfci.cli import group
from tfci.profiles.catalog import BUILT_IN, Catalog, ProfileDirs
from tfci.profiles.file_specs import KINDS
from tfci.profiles.ordering import entries_of
from tfci.profiles.settings import SECTIONS, SETTINGS
from tfci.workspace.checkout import Checkout

DOCS = Path(__file__).resolve().parent.parent / "docs"
NOTICE = "<!-- Written by scripts/references.py. Change the code, then run that. -->"


def settings() -> Iterator[str]:
    yield f"{NOTICE}\n\n# Settings\n"
    yield "Use this page to look up a setting."
    yield "Write its key in a profile or after `--set`, or export its variable."
    yield "[Profiles](profiles.md#types) explains the types."
    yield "In a TensorFlow checkout, `envs/tensorflow.toml` changes some of these defaults."
    for section in SECTIONS:
        yield f"\n## {section}\n\n| Key | Variable | Type | Default | Meaning |\n|---|---|---|---|---|"
        for s in (s for key, s in SETTINGS.items() if key.startswith(f"{section}.")):
            default = f"`{s.form.render(s.default)}`" if s.default else ""
            yield f"| `{s.key}` | `{s.variable}` | {s.form.label} | {default} | {s.description} |"


def profiles() -> Iterator[str]:
    yield f"{NOTICE}\n\n# Built-in profiles\n"
    yield "Use this page to choose the names for `-p` or `$TFCI`. [Profiles](profiles.md) explains"
    yield "how they combine. `disk_cache`, `no_docker` and `no_upload` suit any project. The others"
    yield "describe TensorFlow's builds, and some name its images, caches and buckets."
    yield "\n| Name | Kind | Purpose | Extends | Conflicts with |\n|---|---|---|---|---|"
    with tempfile.TemporaryDirectory() as empty:
        folders = replace(ProfileDirs.within(Path(empty)), built_in=BUILT_IN)
        catalog = Catalog(Checkout(Path(empty)), folders)
        entries = [entries_of(catalog.chain(name, name))[-1] for name in catalog.names()]
    for entry in sorted(entries, key=lambda entry: KINDS.index(entry.kind)):
        spec, link = entry.chain[-1].spec, f"[`{entry.name}`](../envs/{entry.name}.toml)"
        related = (", ".join(f"`{name}`" for name in names) for names in (spec.extends, spec.conflicts))
        yield f"| {link} | {entry.kind} | {spec.description} | {' | '.join(related)} |"


def commands(command: click.Command = group, parent: click.Context | None = None) -> Iterator[str]:
    ctx = click.Context(command, parent, command.name, terminal_width=100, max_content_width=100)
    if parent is None:
        yield f"{NOTICE}\n\n# Commands\n\nUse this page to look up a command's options."
        yield "[Formats](formats.md) has the exit codes and the JSON."
    if parent is None or not isinstance(command, click.Group):
        yield f"\n## {ctx.command_path}\n\n```text\n{command.get_help(ctx)}\n```"
    if isinstance(command, click.Group):
        for name in command.list_commands(ctx):
            inner = command.get_command(ctx, name)
            assert inner
            yield from commands(inner, ctx)


def main() -> str | None:
    pages = {"settings.md": settings(), "built-in-profiles.md": profiles(), "commands.md": commands()}
    for name, lines in pages.items():
        path, text = DOCS / name, "\n".join(lines) + "\n"
        if "--check" not in sys.argv:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            return f"docs/{name} is out of date. Run: python scripts/references.py"
    return None


if __name__ == "__main__":
    sys.exit(main())
