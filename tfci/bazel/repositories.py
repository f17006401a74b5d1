"""Reading Bazel's definitions of external repositories, and the commit that each is pinned to."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from tfci.bazel.names import as_written

# `query --output=build` and `mod show_repo` print a call, and then where its rule is defined. Bazel 9 prints
# a `load` before the call in place of that.
_DEFINITION = re.compile(
    r'(?:^load\("@*(?P<loaded>[^/"]*)//.*\n)?^(?P<rule>\w+)\(\n(?P<attributes>(?:  .*\n)+)\)\n'
    r"(?:(?:#.*\n)*?# Rule \w+ defined at .*\n#   (?P<file>.*):\d+:\d+ )?",
    re.MULTILINE,
)
_SUFFIX = r"\.(?:tar\.\w+|tgz|tar|zip)"
_REVISION = r"(?:refs/tags/(?P<tag>.+?)|(?P<revision>[^/]+?))"
_ARCHIVE_URLS = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<remote>.+)/(?:\+?archive|get)/{_REVISION}{_SUFFIX}",  # GitHub, Gitea, Gitiles, Bitbucket
        # GitLab's and GitHub's, with a name for the file, and a release's asset.
        r"(?P<remote>.+?)/(?:(?:-/)?archive|releases/download)/(?P<revision>[^/]+)/[^/]+",
        rf"(?P<remote>.+)/(?:tarball|zipball|tar\.gz|zip)/{_REVISION}",  # GitHub's API and download host
    )
]
_MIRROR = re.compile(r"(?<=://)(?:storage\.googleapis\.com/)?mirror\.(?:tensorflow\.org|bazel\.build)/")
_GITHUB_SERVICE = re.compile(r"(?<=://)(?:codeload\.github\.com|api\.github\.com/repos)/")
_HASH = re.compile(r"(?<![0-9a-f])[0-9a-f]{40}(?![0-9a-f])")


@dataclass(frozen=True)
class Pin:
    """The revision of a git repository that a Bazel repository is made from."""

    revision: str  # A commit's hash, or a tag.
    remote: str  # Empty if the URL does not tell.
    subfolder: str  # Where the Bazel repository's root is.


@dataclass(frozen=True)
class Repository:
    """One call of a repository rule."""

    rule: str
    defined_in: str  # The repository that has the rule. It is empty for the main one.
    attributes: Mapping[str, Any]  # Those that the call gives a value that is not empty.

    @property
    def canonical_name(self) -> str:
        return str(self.attributes["name"])

    @property
    def pin(self) -> Pin | None:
        attributes = self.attributes
        prefix = PurePosixPath(str(attributes.get("strip_prefix", ""))).parts
        revision = attributes.get("commit") or attributes.get("tag")
        if revision and "remote" in attributes:
            return Pin(str(revision), str(attributes["remote"]), "/".join(prefix))
        urls = [url for name in ("url", "urls") for url in _as_list(attributes.get(name, []))]
        for url in reversed(urls):  # Mirrors come first.
            if found := _in_archive_url(url):
                has_top_folder = "/+archive/" not in url
                return Pin(*found, "/".join(prefix[1:] if has_top_folder else prefix))
        hashes = _HASH.findall(" ".join([*urls, *prefix])) if urls else []
        return Pin(hashes[-1], "", "/".join(prefix[1:])) if hashes else None


def _as_list(value: object) -> list[str]:
    return [str(one) for one in value] if isinstance(value, list) else [str(value)]


def _in_archive_url(url: str) -> tuple[str, str] | None:
    """Return the revision and the remote of a forge's archive."""
    url = _GITHUB_SERVICE.sub("github.com/", _MIRROR.sub("", url.partition("?")[0]))
    for pattern in _ARCHIVE_URLS:
        if found := pattern.fullmatch(url):
            name = unquote(found["revision"] or found["tag"])
            # Any server can have a folder called `archive`, with files such as `dep-HASH.zip`.
            hashes = _HASH.findall(name)
            return hashes[-1] if hashes else name, found["remote"]
    return None


def from_build_output(text: str, root: Path) -> Iterator[Repository]:
    """Yield the repositories that `query --output=build` or `mod show_repo` has printed in a workspace."""
    for found in _DEFINITION.finditer(text):
        lines = (line.strip().removesuffix(",").partition(" = ") for line in found["attributes"].split("\n"))
        attributes = {name: value for name, _, source in lines if (value := _value_of(source))}
        file, defined_in = as_written(found["file"] or ""), found["loaded"] or ""
        if "/external/" in file and not Path(file).is_relative_to(root):
            defined_in = file.partition("/external/")[2].partition("/")[0]
        if "name" in attributes:
            yield Repository(found["rule"], defined_in, attributes)


def from_resolved_file(text: str) -> Iterator[Repository]:
    """Yield the repositories in the file of --experimental_repository_resolved_file."""
    entries = _value_of(text.partition(" = ")[2])
    for entry in entries if isinstance(entries, list) else ():
        file, _, rule = entry["original_rule_class"].rpartition("%")
        attributes = {name: value for name, value in entry["original_attributes"].items() if value}
        yield Repository(rule, file.lstrip("@").partition("//")[0], attributes)


def _value_of(source: str) -> Any:
    """Return the value of a Starlark literal, with labels as strings. Anything else stays as its source."""
    try:
        return ast.literal_eval(_AsWritten().visit(ast.parse(source.strip() or "None", mode="eval")))
    except (SyntaxError, ValueError):
        return source


class _AsWritten(ast.NodeTransformer):
    """Replaces `Label("x")` by "x", and undoes Bazel's encoding of strings."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_label = isinstance(node.func, ast.Name) and node.func.id == "Label" and len(node.args) == 1
        return self.visit(node.args[0]) if is_label else node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(as_written(node.value)) if isinstance(node.value, str) else node
