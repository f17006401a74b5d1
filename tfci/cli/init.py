"""tfci init"""

import os

import click

from tfci.cli import options
from tfci.errors import UsageError
from tfci.features.maintenance import first_files
from tfci.features.maintenance.pipeline_hosts import HOSTS
from tfci.profiles.settings import Docker
from tfci.report.screen import Screen
from tfci.request import MOST_SHARDS


@click.command("init")
@click.option(
    "--image",
    metavar="NAME",
    type=lambda name: Docker(image=name).image,
    help="The image to build in, or `none` for no container. Default: Bazel's own, at the version in "
    ".bazelversion, and none on Windows or macOS.",
)
@click.option(
    "--ci",
    type=click.Choice(list(HOSTS)),
    help="Also write this CI host's pipeline. A project that has its settings gets only that.",
)
@click.option(
    "--shards",
    metavar="N",
    type=click.IntRange(1, MOST_SHARDS),
    help="With --ci, split the job over this many machines, and add a job that merges their results.",
)
@click.option(
    "--from-shell",
    is_flag=True,
    help="Convert the shell's ci/official to TOML, prove that no plan changes, and list what can go.",
)
def command(image: str | None, ci: str | None, shards: int | None, from_shell: bool) -> None:
    """Write a tfci.toml with `build` and `test` jobs for this Bazel workspace. It overwrites nothing."""
    if from_shell:
        if image or ci or shards:
            raise UsageError("--from-shell takes no other option.", "Run `tfci init --ci` after it.")
        _convert()
        return
    if shards and not ci:
        raise UsageError("--shards goes only with --ci.", f"Add --ci with one of {', '.join(HOSTS)}.")
    files = first_files.create(options.current_checkout(), image, HOSTS[ci] if ci else None, shards)
    screen = Screen()
    for path in files.texts:
        screen.say(f"Wrote {path}")
    if files.ignores_output:
        screen.say("Listed the output folder in .bazelignore.")
    if files.to_do:
        screen.say("Left to do:")
    for item in files.to_do:
        screen.say(f"  - {item}")
    screen.say("Next: commit and push." if ci else "Next: tfci run test")


def _convert() -> None:
    from tfci.features.maintenance.from_shell import conversion, report

    screen = Screen()
    done = conversion.convert(options.current_checkout(), os.environ, screen.say)
    for line in report.lines(done):
        screen.say(line)
