"""Getting the image, and a container of it."""

from collections.abc import Sequence

from tfci.errors import CannotRun
from tfci.execution import disk_cache, images, provision
from tfci.execution.engine import WAY_OUT
from tfci.execution.work import Work
from tfci.result import Image


def pull_image(work: Work, *, image: str, only_if_missing: bool, may_fail: bool) -> None:
    if not (only_if_missing and work.engine.image(image)):
        images.pull(
            work.engine, image, work.events, work.config.settings.docker.pull_backoff, may_fail=may_fail
        )


def build_image(work: Work, image: str, *, arguments: Sequence[str], only_if_missing: bool) -> None:
    if not (only_if_missing and work.engine.image(image)):
        images.build(work.engine, image, arguments, work.root, work.events)


def push_image(work: Work, image: str) -> None:
    images.push(work.engine, image, work.events, work.config.settings.docker.pull_backoff)


def start_container(
    work: Work, *, image: str, arguments: Sequence[str], package_lists: Sequence[str]
) -> None:
    config, engine = work.config, work.engine
    found = engine.image(image)
    if found and (packages := images.read_packages(work.root / name for name in package_lists)):
        image = images.with_packages(engine, found, packages, config.checkout.scratch, work.events)
        found = engine.image(image)
    if not found:
        raise CannotRun(
            f"The Docker engine at {engine.endpoint} has no image {image}.",
            f"Build or pull it, or set docker.pull. {WAY_OUT}",
        )
    work.result.image = Image(image, found["Id"], next(iter(found.get("RepoDigests") or ()), None))
    disk_cache.note_user(work, found["Id"][:19])
    folders = [config.output, *filter(None, [work.plan.disk_cache]), *work.mounts]
    wanted = provision.Wanted(config.checkout, found["Id"], arguments, config.settings.docker.root, folders)
    work.container = provision.ensure(engine, wanted, work.events)
