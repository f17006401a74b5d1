"""The steps that get a container ready."""

from tfci.jobs.steps import Builder, Steps
from tfci.plan import Action


def container(b: Builder) -> Steps:
    docker = b.settings.docker
    image = b.need("docker.image")
    if docker.pull:
        inputs = {"image": image, "only_if_missing": b.request.keep_image, "may_fail": docker.rebuild}
        yield Action("pull the image", "pull-image", inputs=inputs)
    if docker.rebuild:
        inputs = {"arguments": b.need("docker.rebuild_args"), "only_if_missing": b.request.keep_image}
        yield Action("build the image", "build-image", inputs=inputs, destinations=(image,))
        if docker.push:
            yield Action("push the image", "push-image", destinations=(image,), publishes=True)
    inputs = {"image": image, "arguments": docker.args, "package_lists": docker.packages}
    yield Action("start the container", "start-container", inputs=inputs)
