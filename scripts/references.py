"""Writes the reference pages in docs/ from the code. With --check, fails if they are out of date."""

import copy
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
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


# Keys, and starts of keys, that only TensorFlow's jobs read.
TENSORFLOW_KEYS = (
    *("pycpp.", "requirements.", "installer.", "library.", "checks.", "macos."),
    *("host.nvidia_smi", "host.rocm_smi", "host.find", "host.github_actions", "docker.windows_dir"),
    *("bazel.config_prefix", "bazel.hermetic_cuda_umd", "wheel.numpy", "wheel.gpu_", "wheel.package_args"),
)
# An option that so many commands have is described once.
SHARED_BY = 3
TABLE_HEAD = "| Key | Variable | Type | Default | Meaning |\n|---|---|---|---|---|"


def setting_rows(keys: Iterable[str]) -> Iterator[str]:
    yield TABLE_HEAD
    for s in map(SETTINGS.__getitem__, keys):
        default = f"`{s.form.render(s.default)}`" if s.default else ""
        yield f"| `{s.key}` | `{s.variable}` | {s.form.label} | {default} | {s.description} |"


def settings() -> Iterator[str]:
    yield f"{NOTICE}\n\n# Settings\n"
    yield "Write a setting's key in a profile or after `--set`, or export its variable."
    yield "[Profiles](profiles.md#types) explains the types."
    general = [key for key in SETTINGS if not key.startswith(TENSORFLOW_KEYS)]
    for section in SECTIONS:
        if keys := [key for key in general if key.startswith(f"{section}.")]:
            yield f"\n## {section}\n"
            yield from setting_rows(keys)
    yield "\n## For TensorFlow's jobs\n"
    yield "In a TensorFlow checkout, `envs/tensorflow.toml` also changes some of the defaults above.\n"
    yield from setting_rows(key for key in SETTINGS if key not in general)
    yield from profiles()


def profiles() -> Iterator[str]:
    yield "\n## Built-in profiles\n"
    yield "`disk_cache`, `no_docker` and `no_upload` suit any project. The others describe"
    yield "TensorFlow's builds, and some name its images, caches and buckets."
    yield "\n| Name | Kind | Purpose | Extends | Conflicts with |\n|---|---|---|---|---|"
    with tempfile.TemporaryDirectory() as empty:
        folders = replace(ProfileDirs.within(Path(empty)), built_in=BUILT_IN)
        catalog = Catalog(Checkout(Path(empty)), folders)
        entries = [entries_of(catalog.chain(name, name))[-1] for name in catalog.names()]
    for entry in sorted(entries, key=lambda entry: KINDS.index(entry.kind)):
        spec, link = entry.chain[-1].spec, f"[`{entry.name}`](../envs/{entry.name}.toml)"
        related = (", ".join(f"`{name}`" for name in names) for names in (spec.extends, spec.conflicts))
        yield f"| {link} | {entry.kind} | {spec.description} | {' | '.join(related)} |"


def contexts(command: click.Command, parent: click.Context | None = None) -> Iterator[click.Context]:
    """Yield a context for tfci itself, and for each command that has no commands of its own."""
    ctx = click.Context(command, parent, command.name, terminal_width=100, max_content_width=100)
    if parent is None or not isinstance(command, click.Group):
        yield ctx
    if isinstance(command, click.Group):
        for name in command.list_commands(ctx):
            inner = command.get_command(ctx, name)
            assert inner
            yield from contexts(inner, ctx)


def commands() -> Iterator[str]:
    found = list(contexts(group))
    options = [(ctx, one) for ctx in found for one in ctx.command.params if isinstance(one, click.Option)]
    records = Counter(option.get_help_record(ctx) for ctx, option in options)
    shared = [record for record, count in records.items() if record and count >= SHARED_BY]
    yield f"{NOTICE}\n\n# Commands\n\n[Formats](formats.md) has the exit codes and the JSON."
    yield "Several commands share these options:\n"
    yield from (f"- `{option}`: {meaning}" for option, meaning in shared)
    for ctx in found:
        own = copy.copy(ctx.command)
        own.add_help_option = False
        own.params = [param for param in own.params if param.get_help_record(ctx) not in shared]
        yield f"\n## {ctx.command_path}\n\n```text\n{own.get_help(ctx)}\n```"
        if names := [
            f"`{max(param.opts, key=len)}`" for param in ctx.command.params if param not in own.params
        ]:
            yield f"\nAlso {', '.join(names)}."


def main() -> str | None:
    pages = {"settings.md": settings(), "commands.md": commands()}
    for name, lines in pages.items():
        path, text = DOCS / name, "\n".join(lines) + "\n"
        if "--check" not in sys.argv:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            return f"docs/{name} is out of date. Run: python scripts/references.py"
    return None


if __name__ == "__main__":
    sys.exit(main())
