"""tfci init"""

import click

from tfci.cli import options
from tfci.features.maintenance import project_file
from tfci.profiles.settings import Docker
from tfci.report.screen import Screen


@click.command("init")
@click.option(
    "--image",
    metavar="NAME",
    type=lambda name: Docker(image=name).image,
    help="The image to build in. Default: Bazel's own, at the version in .bazelversion.",
)
def command(image: str | None) -> None:
    """Write a tfci.toml with `build` and `test` jobs for this Bazel workspace."""
    path = project_file.create(options.current_checkout(), image)
    Screen().say(f"Wrote {path}, and listed its output folder in .bazelignore. Next: tfci run test")
