"""The job that makes the C and Java libraries."""

from tfci.jobs import actions
from tfci.jobs.builder import Builder, Steps
from tfci.jobs.builtin import common


def libtensorflow(builder: Builder) -> Steps:
    """Test, build, repack and stage the C and Java libraries."""
    library = builder.settings.library
    # An empty folder, so that an older archive is never taken for this build's.
    folder = f"{builder.scratch}/archives"
    yield from common.show_gpus(builder)
    yield from common.bump_nightly(builder)
    if library.test_config:
        yield builder.build("test the library", "test", f"--config={library.test_config}")
    yield builder.build(
        "build the library", "build", f"--config={builder.required_text('library.build_config')}"
    )
    repack = builder.required_text("library.repack")
    yield builder.command("repack the archives", "bash", repack, folder, library.suffix)
    yield builder.action("collect the archives", actions.CollectFiles(source=folder, output=builder.output))
    if builder.settings.staging.enable and builder.may_publish:
        builder.require("library.staged")
    yield from common.stage(builder, library.staged)
