"""What differs between the CI hosts that `tfci init --ci` writes for, apart from their templates."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from tfci.request import MOST_SHARDS


@dataclass(frozen=True)
class Host:
    """A CI host. Its template is templates/NAME.yml.jinja."""

    name: str
    path: str  # Of the pipeline, from the top of the repository.
    literal: Callable[[str], str]  # Writes a variable's value as YAML in which the host expands nothing.
    to_do: tuple[str, ...]  # What only the user can set up.
    names_branch: bool = False  # The file must spell out the default branch.
    most_shards: int = MOST_SHARDS


def github_branch_filter(branch: str) -> str:
    """Return the YAML of a filter that matches this branch alone."""
    # Git allows no other character of the filters' syntax in a name.
    return _quoted(branch.replace("+", r"\+").replace("!", r"\!"))


def _quoted(text: str) -> str:
    # A JSON string is valid YAML, but YAML does not join the two escapes of a character such as an emoji.
    return json.dumps(text, ensure_ascii=False)


def _github_literal(text: str) -> str:
    return _quoted(text.replace("${{", "${{ '$' }}{{"))


def _gitlab_literal(text: str) -> str:
    if "$" in text:
        return f"{{ value: {_quoted(text)}, expand: false }}"
    return _quoted(text)


def _buildkite_literal(text: str) -> str:
    return _quoted(text.replace("$", "$$"))


_MACHINES = "Python 3.11 or later with venv, git, and either a container engine or Bazel"
_GITHUB = Host(
    "github",
    ".github/workflows/tfci.yml",
    _github_literal,
    ("Make the check `test` required for pull requests.",),
    names_branch=True,
)
_GITLAB = Host(
    "gitlab",
    ".gitlab-ci.yml",
    _gitlab_literal,
    (
        f"Choose runners with `tags` or `image`. They need {_MACHINES}.",
        "Add an access token with write_repository as the CI/CD variable HISTORY_TOKEN: "
        "masked, protected, and scoped to the environment tfci-history.",
    ),
    most_shards=200,  # The limit of `parallel`.
)
_BUILDKITE = Host(
    "buildkite",
    ".buildkite/pipeline.yml",
    _buildkite_literal,
    (
        f"Choose agents with `agents`. They need {_MACHINES}.",
        "Give the cache plugin a `backend` that the agents share. Its default is a folder on each of them.",
        "Add a token that may push as the secret HISTORY_TOKEN, "
        "with an access policy for the default branch and for a queue that runs only the step `history`.",
    ),
)
HOSTS = {host.name: host for host in (_GITHUB, _GITLAB, _BUILDKITE)}
