"""The steps that get a container ready."""

from pathlib import Path

from tfci.bazel.arguments import last_value
from tfci.jobs import actions, bazel_flags
from tfci.jobs.builder import Builder, Steps
from tfci.jobs.variables import path_in_container


def container_steps(builder: Builder, disk_cache: Path | None, *, push: bool) -> Steps:
    """Get the image as the settings say, and start a container that sees the run's folders."""
    docker, keep_image = builder.settings.docker, builder.options.keep_image
    image = builder.required_text("docker.image")
    if "PATH" in builder.settings.export and path_in_container(builder.config) is None:
        builder.warnings.append(
            "A shell profile replaces PATH, which has no effect in the container. "
            'To extend the image\'s, write PATH="$PATH:FOLDER".'
        )
    if docker.pull:
        pull = actions.PullImage(
            image=image, only_if_missing=keep_image, may_fail=docker.rebuild, backoff=docker.pull_backoff
        )
        yield builder.action("pull the image", pull)
    if docker.rebuild:
        arguments = builder.required_words("docker.rebuild_args")
        build = actions.BuildImage(image=image, arguments=arguments, only_if_missing=keep_image)
        yield builder.action("build the image", build)
        if docker.push and push:
            yield builder.action(
                "push the image", actions.PushImage(image=image, backoff=docker.pull_backoff)
            )
    folders = (builder.config.output, disk_cache, *builder.options.mounts)
    bazel_output = bazel_flags.own_output_folder(builder.config)
    start = actions.StartContainer(
        image=image,
        arguments=docker.args,
        package_lists=docker.packages,
        as_root=docker.root,
        folders=tuple(str(folder) for folder in folders if folder),
        disk_cache=str(disk_cache) if disk_cache else None,
        bazel_output=str(bazel_output) if bazel_output else None,
        has_output_user_root=bool(last_value(builder.config.rc.startup_flags(), "--output_user_root")),
    )
    yield builder.action("start the container", start)
