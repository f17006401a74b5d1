"""The text of a first pipeline, for `tfci init --ci`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from tfci.errors import ConfigErrors, UsageError
from tfci.features.maintenance.pipeline_hosts import Host, github_branch_filter
from tfci.jobs.registry import offered_jobs
from tfci.profiles.catalog import Catalog
from tfci.profiles.settings import SETTINGS
from tfci.workspace import git
from tfci.workspace.base import remotes_in_order
from tfci.workspace.checkout import Checkout

# Both lie at the top of the repository, so that no host reads a user's folder name as a glob.
OUTPUT_FOLDER = str(SETTINGS["output.dir"].default)
_CACHE_FOLDER = ".tfci-cache"

_HOST_MINUTES = 180  # The most that GitLab's own runners allow.
_TFCI_MINUTES = 160  # The rest is for installing, and for moving the cache and the artifact.
_MERGE_MINUTES = 30  # Most of it is for moving artifacts.
_NO_JOB = "NAME-A-JOB"
_TENSORFLOW_PROFILES = "py311,linux_x86,public_cache"
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# It has no room for a login or a query, either of which may be a token.
_PUBLIC_ADDRESS = re.compile(r"https://[\w.:-]+/[\w./~-]+", re.ASCII)


@dataclass(frozen=True)
class Pipeline:
    """What a pipeline needs to know of a project."""

    host: Host
    top: Path
    folder: str  # The workspace's, from the top. It is empty for the top itself.
    job: str
    profiles: str
    source: str  # What pip installs tfci from, if that is known.
    branch: str
    is_branch_a_guess: bool
    shards: int | None

    @property
    def path(self) -> Path:
        return self.top / self.host.path

    def text(self) -> str:
        """Fill in the host's template."""
        import jinja2

        # The usual braces would clash with GitHub's expressions and the shell's.
        environment = jinja2.Environment(
            block_start_string="<%",
            block_end_string="%>",
            variable_start_string="<<",
            variable_end_string=">>",
            comment_start_string="<#",
            comment_end_string="#>",
            loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters |= {"literal": self.host.literal, "branch_filter": github_branch_filter}
        return environment.get_template(f"{self.host.name}.yml.jinja").render(
            vars(self),
            path=self.host.path,
            output=OUTPUT_FOLDER,
            cache=_CACHE_FOLDER,
            host_minutes=_HOST_MINUTES,
            tfci_minutes=_TFCI_MINUTES,
            merge_minutes=_MERGE_MINUTES,
        )

    def to_do(self) -> Iterator[str]:
        """Yield what is left for the user, with all that had to be guessed."""
        if self.source:
            yield f"See that the runners can read {self.source}, from which they install tfci."
        else:
            yield (
                f"Set INSTALL_TFCI_FROM in {self.host.path}; the pipeline fails until you do. It takes "
                "git+https://HOST/PATH@COMMIT, or the path of a wheel of tfci that you commit."
            )
        if self.job == _NO_JOB:
            yield f"tfci cannot tell which job tests this project. Replace each {_NO_JOB} with its name."
        if self.profiles:
            yield f"Check the profiles {self.profiles}, which are a guess. The two commands must agree."
        if self.host.names_branch and self.is_branch_a_guess:
            yield f"Check that '{self.branch}' is the default branch. This clone does not say which is."
        yield from self.host.to_do


def for_project(checkout: Checkout, host: Host, shards: int | None, *, is_new: bool) -> Pipeline:
    """Work out a project's pipeline. A new one has no tfci.toml yet, and is about to get the job `test`."""
    if shards and shards > host.most_shards:
        raise UsageError(
            f"A job of {host.path} can have at most {host.most_shards} shards.",
            "Give --shards a lower number.",
        )
    top = checkout.require_repository().top
    folder = "/".join(checkout.root.relative_to(top).parts)
    branch, is_guess = _default_branch(top)
    _check_writable("folder", folder)
    if host.names_branch:
        _check_writable("branch", branch)
    catalog = Catalog(checkout)
    if catalog.problems:
        raise ConfigErrors(catalog.problems)
    job = "test" if is_new else _test_job(catalog)
    needs_profiles = job == "pycpp" and catalog.base() and not catalog.project.spec.default_profiles
    profiles = _TENSORFLOW_PROFILES if needs_profiles else ""
    return Pipeline(host, top, folder, job, profiles, _own_source(), branch, is_guess, shards)


def _check_writable(kind: str, name: str) -> None:
    # Buildkite has no way to escape a backslash.
    if not name.isprintable() or "\\" in name:
        raise UsageError(
            f"A pipeline cannot name the {kind} {name!a}, which has a backslash or an unprintable character.",
            "Rename it.",
        )


def _test_job(catalog: Catalog) -> str:
    """Return the job that tests the project, or a placeholder. A wrong guess could pass without a test."""
    offered = offered_jobs(catalog)
    for name in ("test", "pycpp"):
        if name in offered:
            return name
    testing = [name for name, table in catalog.project.jobs.items() if _only_builds_and_tests(table.data)]
    if len(testing) == 1 and _PLAIN_NAME.fullmatch(testing[0]):
        return testing[0]
    return _NO_JOB


def _only_builds_and_tests(job: dict[str, object]) -> bool:
    """Return whether a job has a Bazel test, and no step that could do more than build."""
    steps, verbs = job.get("steps"), set()
    for step in steps if isinstance(steps, list) else ():
        match step:
            case {"bazel": ["build" | "test" as verb, *_]}:
                verbs.add(verb)
            case _:
                return False
    return "test" in verbs


def _default_branch(top: Path) -> tuple[str, bool]:
    """Return the default branch as this clone knows it, and whether that is only a guess."""
    folders = [f"refs/remotes/{remote}/" for remote in remotes_in_order(top)]
    for folder in folders:
        if ref := git.full_ref_name(top, f"{folder}HEAD"):
            return ref.removeprefix(folder), False
    for folder in (*folders, "refs/heads/"):
        for name in ("main", "master"):
            if git.resolve_commit(top, folder + name):
                return name, True
    return git.run(top, "branch", "--show-current").stdout.strip() or "main", True


def _own_source() -> str:
    """Return the address and commit that this tfci was installed from, if another machine can use them."""
    try:
        origin = json.loads(metadata.distribution("tfci").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        return ""
    match origin:
        case {"url": str(url), "vcs_info": {"vcs": "git", "commit_id": str(commit)}}:
            if _PUBLIC_ADDRESS.fullmatch(url) and git.is_hash(commit) and "subdirectory" not in origin:
                return f"git+{url}@{commit}"
    return ""
