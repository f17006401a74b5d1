"""The steps that get a container ready, and what the steps that run in it need."""

from collections.abc import Sequence

from tfci.bazel.arguments import last_value
from tfci.jobs import actions, bazel_flags
from tfci.jobs.builder import Builder, Steps
from tfci.jobs.caches import Caches
from tfci.jobs.variables import path_in_container
from tfci.plan import Step


def in_container(builder: Builder, steps: Sequence[Step], *, push: bool) -> Steps:
    """Get the image, start a container that sees the run's folders and caches, and run some steps."""
    config, docker = builder.config, builder.settings.docker
    yield from _image_steps(builder, push=push)
    folders = (config.output, *builder.options.mounts)
    caches = Caches(config, steps, folders)
    whole = (one for one in (*folders, *caches.disk_caches) if one not in caches.split_disk_caches)
    output = bazel_flags.own_output_folder(config)
    start = actions.StartContainer(
        image=builder.required_text("docker.image"),
        arguments=docker.args,
        package_lists=docker.packages,
        as_root=docker.root,
        folders=tuple(map(str, whole)),
        disk_caches=tuple(map(str, caches.split_disk_caches)),
        home_rc=caches.home_rc(),
        bazel_output=str(output) if output and not bazel_flags.is_mounted(config, output) else None,
        shared_output_base=bazel_flags.shared_output_base(config),
        has_output_user_root=bool(last_value(config.rc.startup_flags(), "--output_user_root")),
    )
    yield builder.action("start the container", start)
    yield from map(caches.with_salt, steps)


def _image_steps(builder: Builder, *, push: bool) -> Steps:
    """Get the image as the settings say."""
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
