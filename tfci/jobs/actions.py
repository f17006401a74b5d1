"""The actions that a plan can hold, as typed values. `execution/actions/registry.py` says what runs each.

Paths are text, so that they are masked and shown like any other input.
"""

from dataclasses import dataclass, field
from pathlib import Path

from tfci.plan import DESTINATION, DETAIL, Action
from tfci.profiles.specs import VersionField


@dataclass(frozen=True, kw_only=True)
class PullImage(Action):
    """Pull an image. If that fails, a local copy serves."""

    kind = "pull-image"
    image: str
    platform: str  # Empty for the engine's own.
    only_if_missing: bool
    may_fail: bool  # Go on even with no local copy, since the image is built next.
    backoff: float = field(metadata=DETAIL)


@dataclass(frozen=True, kw_only=True)
class BuildImage(Action):
    """Build an image with `docker build`."""

    kind = "build-image"
    image: str = field(metadata=DESTINATION)
    platform: str
    arguments: tuple[str, ...]
    only_if_missing: bool


@dataclass(frozen=True, kw_only=True)
class PushImage(Action):
    """Push an image to its registry."""

    kind = "push-image"
    publishes = True
    image: str = field(metadata=DESTINATION)
    backoff: float = field(metadata=DETAIL)


@dataclass(frozen=True, kw_only=True)
class StartContainer(Action):
    """Start the checkout's container, or reuse the one that is running."""

    kind = "start-container"
    image: str
    platform: str
    arguments: tuple[str, ...]
    package_lists: tuple[str, ...]
    as_root: bool = field(metadata=DETAIL)
    folders: tuple[str, ...] = field(metadata=DETAIL)  # To mount, besides the checkout.
    disk_caches: tuple[str, ...] = field(metadata=DETAIL)  # At each, the image sees a folder of its own.
    outside_markers: tuple[str, ...]  # An entry of each folder to mount read-only, unless the image has it.
    may_see_more: bool = field(metadata=DETAIL)  # A container with further such folders will do.
    home_rc: tuple[str, ...] = field(metadata=DETAIL)  # Lines to add to the home folder's rc file.
    bazel_output: str | None = field(metadata=DETAIL)  # To mount, if the project chose that folder.
    shared_output_base: str = field(metadata=DETAIL)  # If other images may have used it.
    has_output_user_root: bool = field(metadata=DETAIL)  # The project gives Bazel that startup flag.


@dataclass(frozen=True, kw_only=True)
class ShowEnvironment(Action):
    """Print the variables that a command sees."""

    kind = "show-environment"
    in_container: bool


@dataclass(frozen=True, kw_only=True)
class BumpNightly(Action):
    """Make the version a nightly until the job ends."""

    kind = "bump-nightly"
    date: str  # With none, that of a nightly that the checkout already is, or else today.
    files: tuple[str, ...] = field(metadata=DESTINATION)
    fields: tuple[VersionField, ...] = field(metadata=DETAIL)


@dataclass(frozen=True, kw_only=True)
class SwapLockFiles(Action):
    """Replace a folder's lock files with those of another until the job ends."""

    kind = "swap-lock-files"
    source: str
    folder: str = field(metadata=DESTINATION)


@dataclass(frozen=True, kw_only=True)
class MoveWheelsAside(Action):
    """Hide the wheels in a folder of the checkout until the job ends."""

    kind = "move-wheels-aside"
    folder: str = field(metadata=DESTINATION)


@dataclass(frozen=True, kw_only=True)
class CollectWheels(Action):
    """Copy the last Bazel step's wheels to the output folder. With no such step, take the new ones there."""

    kind = "collect-wheels"
    output: str = field(metadata=DESTINATION)
    target: str = field(metadata=DETAIL)  # Its package is searched if Bazel left no events.


@dataclass(frozen=True, kw_only=True)
class CollectFiles(Action):
    """Copy the files in a folder to the output folder."""

    kind = "collect-files"
    source: str
    output: str = field(metadata=DESTINATION)


@dataclass(frozen=True, kw_only=True)
class RetagWheel(Action):
    """Copy the one wheel in a folder to the output folder, once for each tag."""

    kind = "retag-wheel"
    source: str
    tags: tuple[str, ...]
    output: str = field(metadata=DESTINATION)


@dataclass(frozen=True, kw_only=True)
class OfferWheel(Action):
    """Put the run's first wheel in the folder where the wheel tests look, until the job ends."""

    kind = "offer-wheel"
    folder: str = field(metadata=DESTINATION)


@dataclass(frozen=True, kw_only=True)
class RepairWheels(Action):
    """Replace the latest wheels with the ones that auditwheel makes of them."""

    kind = "repair-wheels"
    platform: str
    excludes: tuple[str, ...]
    output: str = field(metadata=DESTINATION)


@dataclass(frozen=True, kw_only=True)
class CheckWheels(Action):
    """Check the integrity and metadata of the latest wheels, and optionally their Python and size."""

    kind = "check-wheels"
    python: str = ""
    check_size: bool = False
    size_limit: int | None = None
    limits_by_name: tuple[tuple[str, int], ...] = field(default=(), metadata=DETAIL)
    limit_origin: str = field(default="", metadata=DETAIL)


@dataclass(frozen=True, kw_only=True)
class InstallWheels(Action):
    """Install each of the latest wheels in a clean venv, and run the import checks there."""

    kind = "install-wheels"
    interpreter: str
    pip_arguments: tuple[str, ...]
    pins: tuple[str, ...]
    peers: tuple[str, ...]
    checks: tuple[str, ...]
    imports_packages: bool  # Import what the wheel holds, for want of checks.
    extra: str
    extra_checks: tuple[str, ...]
    library_dirs: tuple[str, ...] = ()  # Globs. The checks look for libraries in the first that exists.
    system: str = field(metadata=DETAIL)


@dataclass(frozen=True, kw_only=True)
class Stage(Action):
    """Copy this run's artifacts to the staging folder."""

    kind = "stage"
    publishes = True
    files: tuple[str, ...]  # Globs in `source`. With none, the wheels that the run collected.
    source: str = field(metadata=DETAIL)
    date: str  # That of a nightly which has no version file to bump.
    uri: str = field(metadata=DESTINATION)


@dataclass(frozen=True, kw_only=True)
class DownloadStaged(Action):
    """Download one release from the staging folder. `version` and `date` choose among several."""

    kind = "download-staged"
    uri: str
    version: str
    date: str
    trust: tuple[str, ...]
    pipeline: str = field(metadata=DETAIL)  # The ID of the pipeline's run, which may name the folder.
    folder: str = field(metadata=DESTINATION)


@dataclass(frozen=True, kw_only=True)
class Mirror(Action):
    """Make a storage folder hold the release's files. `{version}` is the release's."""

    kind = "mirror"
    publishes = True
    key_file: str
    uri: str = field(metadata=DESTINATION)
    is_latest: bool = field(default=False, metadata=DETAIL)  # Its files are meant to change.
    versions: str = field(metadata=DETAIL)  # This and the next are folders that it must leave alone.
    staging: str = field(metadata=DETAIL)

    def key_path(self, root: Path) -> Path | None:
        return root / Path(self.key_file).expanduser() if self.key_file else None


@dataclass(frozen=True, kw_only=True)
class TwineUpload(Action):
    """Upload the release's wheels to a package index."""

    kind = "twine-upload"
    publishes = True
    arguments: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CheckRelease(Action):
    """Check the release, work out the change to each target, and have it confirmed."""

    kind = "check-release"
    confirms_publishing = True
    expect: tuple[str, ...]
    replace: bool
    trust: tuple[str, ...] = field(metadata=DETAIL)
    staging: str = field(metadata=DETAIL)
    has_named_version: bool = field(metadata=DETAIL)
    targets: tuple[Mirror | TwineUpload, ...] = field(metadata=DETAIL)
    is_preview: bool = field(metadata=DETAIL)
