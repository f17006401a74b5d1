"""Making Bazel work where XDG_CACHE_HOME is inside the workspace, as GitLab's pipelines often have it."""

from collections.abc import Iterator
from pathlib import Path

from tfci.bazel import arguments, rc
from tfci.jobs.bazel_flags import reads_home_rc
from tfci.profiles.config import Config
from tfci.workspace.checkout import WORKSPACE_FILES, Checkout, cache_home

# Bazel 9 refuses to unpack repositories inside a workspace, and Bazel 7 refuses the flag that turns that off.
# A policy may name a flag that does not exist, and this one yields to the project's own value.
_POLICY_FLAG = "--invocation_policy"
_NO_CONTENTS_CACHE = (
    f'{_POLICY_FLAG}=flag_policies{{flag_name:"repo_contents_cache",'
    'set_value{flag_value:"",behavior:ALLOW_OVERRIDES}}'
)


def startup_args(config: Config) -> tuple[str, ...]:
    """Return the startup flags for Bazel's command line: those of the settings, and what the cache needs."""
    is_needed = _needs_policy(config) and not _has_tfcis_rc(config)
    return (*config.settings.bazel.startup_args, *([_NO_CONTENTS_CACHE] if is_needed else []))


def home_rc(config: Config) -> tuple[str, ...]:
    """Return the lines for a container's rc file, where the calls of Bazel inside scripts find them too."""
    is_needed = _needs_policy(config) and _has_tfcis_rc(config)
    return (f"startup {rc.quote(_NO_CONTENTS_CACHE)}",) if is_needed else ()


def warnings(config: Config) -> Iterator[str]:
    """Say if Bazel takes the cache for a part of the workspace. No flag keeps it out of a folder."""
    root = _workspace_around_cache(config)
    if root is None or not root.is_relative_to(config.checkout.root):
        return
    workspace, cache = Checkout(root), cache_home().relative_to(root)
    lines = (line.strip() for line in (workspace.text(".bazelignore") or "").splitlines())
    is_ignored = any(map(cache.is_relative_to, filter(None, lines)))
    if not (is_ignored or "ignore_directories" in (workspace.text("REPO.bazel") or "")):
        yield (
            "XDG_CACHE_HOME is in the workspace, where the pattern //... finds Bazel's own BUILD files. "
            f"Add the line {(cache.parent if cache.parent.parts else cache).as_posix()} to .bazelignore."
        )


def _needs_policy(config: Config) -> bool:
    # Bazel takes only one.
    has_own = arguments.values(config.rc.startup_flags(), _POLICY_FLAG)
    return _workspace_around_cache(config) is not None and not has_own


def _has_tfcis_rc(config: Config) -> bool:
    return config.settings.docker.enable and reads_home_rc(config)


def _workspace_around_cache(config: Config) -> Path | None:
    root = config.checkout.root
    around = (folder for folder in (root, *root.parents) if folder in cache_home().parents)
    return next((one for one in around if any((one / name).is_file() for name in WORKSPACE_FILES)), None)
