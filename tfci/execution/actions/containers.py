"""The actions that get the image, and a container of it."""

from dataclasses import replace
from pathlib import Path

from tfci.errors import CannotRun
from tfci.execution import bazel_caches
from tfci.execution.containers import entrypoint, images, provisioning
from tfci.execution.containers.alterations import KeptResults
from tfci.execution.containers.endpoint import NO_DOCKER_HINT
from tfci.execution.containers.engine import ImageInfo
from tfci.execution.containers.executor import ContainerExecutor
from tfci.execution.containers.spec import ContainerSpec
from tfci.execution.context import RunContext
from tfci.jobs import actions
from tfci.result import Image
from tfci.system import root_files
from tfci.util.files import make_git_ignored_folder


def pull_image(context: RunContext, action: actions.PullImage) -> None:
    engine, name, platform = context.engine, action.image, action.platform
    if not (action.only_if_missing and engine.image(name, platform)):
        images.pull(engine, name, platform, context.events, action.backoff, may_fail=action.may_fail)


def build_image(context: RunContext, action: actions.BuildImage) -> None:
    engine, name, platform = context.engine, action.image, action.platform
    if not (action.only_if_missing and engine.image(name, platform)):
        images.build(engine, context.executors["host"], name, platform, action.arguments, context.events)


def push_image(context: RunContext, action: actions.PushImage) -> None:
    images.push(context.engine, action.image, context.events, action.backoff)


def check_package_lists(root: Path, action: actions.StartContainer) -> None:
    images.read_packages(root / name for name in action.package_lists)


def start_container(context: RunContext, action: actions.StartContainer) -> None:
    name, platform = action.image, action.platform
    image = _local_image(context, name, platform)
    if skipped := entrypoint.skipped(context.engine.program, name, image, action.arguments):
        context.events.warn(" ".join(skipped))
    context.record.image = context.record.invocation.image or _with_digest(name, image)
    if packages := images.read_packages(context.root / file for file in action.package_lists):
        host, folder = context.executors["host"], context.new_folder("image")
        name = images.with_packages(context.engine, host, image, platform, packages, folder, context.events)
        image = _local_image(context, name, platform)
    context.result.image = Image(name, image.id, next(iter(image.digests), None), image.content)
    context.record.inputs = replace(context.record.inputs, image=image.content)
    folders = [Path(folder) for folder in action.folders]
    for folder in folders:  # A disk cache inside one would make it without its .gitignore.
        make_git_ignored_folder(folder)
    if action.bazel_output:
        folders.append(_writable_output(Path(action.bazel_output)))
    spec = ContainerSpec(
        context.checkout,
        name,
        image,
        action.arguments,
        action.as_root,
        folders,
        action.has_output_user_root,
        outside_markers=list(map(Path, action.outside_markers)),
        may_see_more=action.may_see_more,
    )
    caches = [Path(cache) for cache in action.disk_caches]
    if context.checkout.has_shell_ci and root_files.closed(caches):
        # Only a container can hand back the cache that the shell scripts left, and it must be ours first.
        _take_back_roots_files(context, provisioning.ensure_container(context.engine, spec, context.events))
    own_caches = {cache: bazel_caches.prepare_disk_cache_for_image(cache, image.content) for cache in caches}
    spec = replace(spec, disk_caches=own_caches, home_rc=action.home_rc)
    executor = provisioning.ensure_container(context.engine, spec, context.events)
    context.executors["container"] = executor
    if kept := next(filter(bazel_caches.is_kept, (*caches, *folders)), None):
        executor.kept_results = KeptResults(
            kept, context.engine, executor.container_id, context.checkout, spec.home, context.events
        )
    if context.checkout.has_shell_ci:
        _take_back_roots_files(context, executor)
    if base := action.shared_output_base:
        env = context.environment.variables("container", with_version=False)
        bazel_caches.claim_output_base(executor, env, base, image.content, context.events)


def _with_digest(name: str, image: ImageInfo) -> str:
    """Return NAME@DIGEST for a registry's image that was named by a tag, or else an empty string."""
    repository = name.rpartition("/")[2].partition(":")[0]
    for source, _, digest in (one.partition("@") for one in image.digests):
        if "@" not in name and source.rpartition("/")[2] == repository:
            return f"{name}@{digest}"
    return ""


def _take_back_roots_files(context: RunContext, executor: ContainerExecutor) -> None:
    """Hand the caller what the shell scripts left. A rootless engine cannot, so then say how."""
    folders = (context.root, context.output_files.folder)
    if found := root_files.at_top(folders):
        executor.hand_back(path for folder in folders for path in root_files.anywhere(folder))
        left = root_files.at_top(folders)
        root_files.refuse_closed(left)
        if left != found:
            context.events.info("The files that root had left in the checkout are yours again.")


def _writable_output(folder: Path) -> Path:
    """Make the folder that the project chose for Bazel's output, and return it."""
    root_files.refuse_closed([folder, *root_files.at_top([folder])])
    try:
        make_git_ignored_folder(folder)
    except OSError as error:
        raise CannotRun(
            f"Bazel's startup flags put its output in {folder}. tfci must mount that folder to read "
            f"logs and artifacts, but cannot write to it: {error.strerror}.",
            "Make it writable, or leave out --output_base and --output_user_root.",
        ) from None
    return folder


def _local_image(context: RunContext, name: str, platform: str) -> ImageInfo:
    if image := context.engine.image(name, platform):
        return image
    raise CannotRun(
        f"T{context.engine.title[1:]} has no image {images.described(name, platform)}.",
        f"Build or pull it, or set docker.pull. {NO_DOCKER_HINT}",
    )
