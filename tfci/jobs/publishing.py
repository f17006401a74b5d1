"""Whether a run may publish. Everything else reads the answer from the plan."""

from collections.abc import Mapping

from tfci.profiles.config import Config
from tfci.request import ANY, Request, RunOptions

# The settings that tell a checkout's own scripts to publish.
PUBLISHING_SWITCHES = ("staging.enable", "upload.storage", "upload.index", "docker.push")


def may_publish(config: Config, request: Request, options: RunOptions) -> bool:
    """Decide whether a run may publish. If not, its plan has no such step, and those switches are off."""
    if config.no_publish_profile or request.preview:
        return False
    # These runs try out a commit, some targets or another mode, so what they build is no release.
    is_trial = options.is_probe or request.subset or request.rerun or request.affected
    return not (is_trial or request.mode != "test" or request.job == ANY or request.via_any)


def is_unattended(environ: Mapping[str, str]) -> bool:
    """Return whether this is a pipeline, where publishing needs no confirmation."""
    if environ.get("CI", "").lower() not in ("", "0", "false", "no", "off"):
        return True
    return environ.get("GITHUB_ACTIONS") == "true" or bool(environ.get("KOKORO_JOB_NAME"))
