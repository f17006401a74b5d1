"""The jobs that make wheels."""

import re
from collections.abc import Sequence

from tfci.jobs.steps import Builder, Steps
from tfci.plan import Action

DIST = "dist"


def wheel(b: Builder) -> Steps:
    """Build, repair, check, test and stage wheels."""
    w = b.settings.wheel
    name_args = _renamed(b, (*w.package_args, *w.name_args))
    yield from b.gpu_check()
    yield from b.nightly_bump()
    yield from b.numpy1_locks()
    yield from map(b.shell_or_words, w.setup)
    yield Action("move other wheels aside", "move-wheels-aside", destinations=(DIST,))
    yield from _one_wheel(b, "the wheel", (*name_args, *w.late_build_args, "--verbose_failures"))
    for name in _renamed(b, w.additional_names):
        naming = (*_renamed(b, w.package_args), f"{b.need('wheel.name_flag')}{name}")
        yield from _one_wheel(b, name, (*naming, *w.late_build_args))
    if w.test:
        yield Action("offer the wheel to its tests", "offer-wheel", destinations=(DIST,))
        suite = f"--config={b.need('wheel.test_config')}"
        yield b.build("test the wheel", "test", *w.base_args, *name_args, *w.test_args, suite)
    yield from b.stage()


def installer_wheel(b: Builder) -> Steps:
    """Build one pure wheel, retag it for each platform, and stage the results."""
    enabled = b.need("installer.enable")
    name = b.need("installer.nightly_name" if b.settings.version.nightly else "installer.name")
    pairs = (pair.partition("=") for pair in b.settings.installer.env)
    env = {key: value.replace("{name}", name) for key, _, value in pairs}
    folder = f"{b.scratch}/installer" if enabled is True else enabled
    words = (*b.settings.wheel.base_args, *b.request.arguments, *b.need("installer.args"), folder)
    yield from b.nightly_bump()
    yield b.bazel("build the pure wheel", "run", words, env)
    inputs = {"source": folder, "tags": b.need("installer.tags")}
    yield Action("retag the wheel", "retag-wheel", inputs=inputs, destinations=(b.output,))
    yield Action("check the wheels", "check-wheels")
    yield from b.stage()


def _renamed(b: Builder, words: Sequence[str]) -> list[str]:
    w = b.settings.wheel
    if not (b.settings.version.nightly and w.release_name and w.nightly_name):
        return list(words)
    # Only a name, or a flag's value, that starts with it: a label or a path may hold the word too.
    name = re.compile(rf"(^|=){re.escape(w.release_name)}(?=[\w-]*$)")
    return [name.sub(lambda match: match[1] + w.nightly_name, word) for word in words]


def _one_wheel(b: Builder, what: str, naming: Sequence[str]) -> Steps:
    w = b.settings.wheel
    yield b.build(f"build {what}", "build", *w.build_args, b.need("wheel.target"), *w.base_args, *naming)
    yield collect(b, what)
    if w.audit:
        yield repair(b, what)
    yield check(b, what)
    yield install(b, what)


def collect(b: Builder, what: str) -> Action:
    return Action(f"collect {what}", "collect-wheels", destinations=(b.output,))


def repair(b: Builder, what: str) -> Action:
    inputs = {"platform": b.need("wheel.audit_platform"), "excludes": b.settings.wheel.audit_excludes}
    return Action(f"repair {what}", "repair-wheels", b.where, inputs, (b.output,))


def check(b: Builder, what: str) -> Action:
    w = b.settings.wheel
    limit = (w.size_limit if w.limits_by_name else b.need("wheel.size_limit")) if w.check_size else None
    inputs = {"python": b.settings.python.version, "check_size": w.check_size, "size_limit": limit}
    return Action(f"check {what}", "check-wheels", inputs=inputs)


def install(b: Builder, what: str) -> Action:
    w = b.settings.wheel
    for_gpu = re.search("gpu|cuda", " ".join(b.settings.bazel.args))
    inputs = {
        "interpreter": b.need("wheel.interpreter"),
        "pip_arguments": w.pip_args,
        "pins": w.numpy1_pins if w.numpy == 1 else (),
        "peers": w.numpy1_peers if w.numpy == 1 else (),
        "checks": w.import_checks if w.import_test else (),
        "extra": w.gpu_extra if for_gpu else "",
        "extra_checks": w.gpu_checks if for_gpu and w.import_test else (),
    }
    return Action(f"install {what}", "install-wheels", b.where, inputs)
