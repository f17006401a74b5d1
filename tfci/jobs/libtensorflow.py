"""The job that makes the C and Java libraries."""

from tfci.jobs.steps import Builder, Steps
from tfci.plan import Action


def libtensorflow(b: Builder) -> Steps:
    """Test, build, repack and stage the C and Java libraries."""
    library = b.settings.library
    # An empty folder, so that an older archive is never taken for this build's.
    folder = f"{b.scratch}/archives"
    yield from b.gpu_check()
    yield from b.nightly_bump()
    if library.test_config:
        yield b.build("test the library", "test", f"--config={library.test_config}")
    yield b.build("build the library", "build", f"--config={b.need('library.build_config')}")
    yield b.command("repack the archives", "bash", b.need("library.repack"), folder, library.suffix)
    yield Action("collect the archives", "collect-files", inputs={"source": folder}, destinations=(b.output,))
    yield from b.stage(b.need("library.staged"))
