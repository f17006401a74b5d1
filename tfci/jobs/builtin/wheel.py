"""The jobs that make wheels, and the steps of theirs that a project's own job can use."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tfci.bazel import arguments
from tfci.jobs import actions
from tfci.jobs.builder import Builder, Steps
from tfci.jobs.builtin import common
from tfci.plan import ActionStep
from tfci.release.cpython import CPython

DIST = "dist"


def wheel(builder: Builder) -> Steps:
    """Build, repair, check, test and stage wheels."""
    settings = builder.settings.wheel
    name_args = _with_nightly_name(builder, (*settings.package_args, *settings.name_args))
    yield from common.show_gpus(builder)
    yield from common.bump_nightly(builder)
    yield from common.swap_numpy1_locks(builder)
    test_flags = (*settings.base_args, *name_args, *settings.test_args)
    yield from _setup(builder, test_flags)
    yield builder.action("move other wheels aside", actions.MoveWheelsAside(folder=DIST))
    yield from _one_wheel(builder, "the wheel", (*name_args, *settings.late_build_args, "--verbose_failures"))
    for name in _with_nightly_name(builder, settings.additional_names):
        package_args = _with_nightly_name(builder, settings.package_args)
        name_flag = builder.required_text("wheel.name_flag") + name
        yield from _one_wheel(builder, name, (*package_args, name_flag, *settings.late_build_args))
    if settings.test:
        yield builder.action("offer the wheel to its tests", actions.OfferWheel(folder=DIST))
        suite = f"--config={builder.required_text('wheel.test_config')}"
        yield builder.build("test the wheel", "test", *test_flags, suite)
    yield from common.stage(builder)


def installer_wheel(builder: Builder) -> Steps:
    """Build one pure wheel, retag it for each platform, and stage the results."""
    settings = builder.settings
    builder.require("installer.enable")
    name = builder.required_text("installer.nightly_name" if settings.version.nightly else "installer.name")
    pairs = (pair.partition("=") for pair in settings.installer.env)
    env = {key: value.replace("{name}", name) for key, _, value in pairs}
    folder = f"{builder.scratch}/installer"
    words = (
        *settings.wheel.base_args,
        *builder.take_arguments(),
        *builder.required_words("installer.args"),
        folder,
    )
    yield from common.bump_nightly(builder)
    yield builder.bazel("build the pure wheel", "run", words, env)
    tags = builder.required_words("installer.tags")
    yield builder.action(
        "retag the wheel", actions.RetagWheel(source=folder, tags=tags, output=builder.output)
    )
    yield builder.action("check the wheels", actions.CheckWheels())
    yield from common.stage(builder)


def _setup(builder: Builder, test_flags: Sequence[str]) -> Steps:
    """Yield the set-up steps. A word `{{repo_env.NAME}}` becomes the value that the wheel's tests get."""
    settings = builder.settings

    def fill(word: str) -> str:
        placeholder = re.fullmatch(r"\{\{repo_env\.(\w+)\}\}", word)
        if not placeholder:
            return word
        words = (*settings.bazel.args, *test_flags, f"--config={settings.wheel.test_config}")
        in_force = builder.config.rc.flags_in_force("test", (*words, *builder.request.arguments))
        pairs = (value.partition("=") for value in arguments.values(in_force, "--repo_env"))
        return {name: value for name, _, value in pairs}.get(placeholder[1], "")

    for step in common.setup_steps(builder, "wheel.setup"):
        yield replace(step, argv=tuple(map(fill, step.argv)))


def _with_nightly_name(builder: Builder, words: Sequence[str]) -> list[str]:
    """Replace the release name with the nightly's, if this is a nightly."""
    settings = builder.settings.wheel
    if not (builder.settings.version.nightly and settings.release_name and settings.nightly_name):
        return list(words)
    # Only a name, or a flag's value, that starts with it: a label or a path may hold the word too.
    name = re.compile(rf"(^|=){re.escape(settings.release_name)}(?=[\w-]*$)")
    return [name.sub(lambda match: match[1] + settings.nightly_name, word) for word in words]


def _one_wheel(builder: Builder, subject: str, last_flags: Sequence[str]) -> Steps:
    settings = builder.settings.wheel
    target = builder.required_text("wheel.target")
    yield builder.build(
        f"build {subject}", "build", *settings.build_args, target, *settings.base_args, *last_flags
    )
    yield collect(builder, subject)
    if settings.audit:
        yield repair(builder, subject)
    yield check(builder, subject)
    yield install(builder, subject)


def collect(builder: Builder, subject: str) -> ActionStep:
    action = actions.CollectWheels(output=builder.output, target=builder.settings.wheel.target)
    return builder.action(f"collect {subject}", action)


def repair(builder: Builder, subject: str) -> ActionStep:
    action = actions.RepairWheels(
        platform=builder.required_text("wheel.audit_platform"),
        excludes=builder.settings.wheel.audit_excludes,
        output=builder.output,
    )
    return builder.action(f"repair {subject}", action, builder.where)


def check(builder: Builder, subject: str) -> ActionStep:
    settings, python = builder.settings.wheel, builder.settings.python.version
    if not settings.check_size:
        return builder.action(f"check {subject}", actions.CheckWheels(python=python))
    if not settings.limits_by_name:
        builder.require("wheel.size_limit")
    action = actions.CheckWheels(
        python=python,
        check_size=True,
        size_limit=settings.size_limit,
        limits_by_name=settings.limit_table,
        limit_origin=builder.config.size_limit_origin(),
    )
    return builder.action(f"check {subject}", action)


def install(builder: Builder, subject: str) -> ActionStep:
    settings = builder.settings.wheel
    for_gpu = re.search("gpu|cuda", " ".join(builder.settings.bazel.args))
    action = actions.InstallWheels(
        interpreter=_interpreter(builder),
        pip_arguments=settings.pip_args,
        pins=settings.numpy1_pins if settings.numpy == 1 else (),
        peers=settings.numpy1_peers if settings.numpy == 1 else (),
        checks=settings.import_checks if settings.import_test else (),
        imports_packages=settings.import_test and not settings.import_checks,
        extra=settings.gpu_extra if for_gpu else "",
        extra_checks=settings.gpu_checks if for_gpu and settings.import_test else (),
        library_dirs=settings.library_dirs,
        system=builder.config.system,
    )
    return builder.action(f"install {subject}", action, builder.where)


def _interpreter(builder: Builder) -> str:
    """Return `wheel.interpreter`. If that is named after `python.version`, use the program's real name."""
    interpreter, version = builder.required_text("wheel.interpreter"), builder.settings.python.version
    folder, slash, name = interpreter.rpartition("/")
    if name != f"python{version}" or not version[:1].isdigit():
        return interpreter
    return folder + slash + CPython.parse(version).program
