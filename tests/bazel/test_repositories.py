"""Reading repositories' definitions and their pins."""

from pathlib import Path

import pytest

from tfci.bazel.repositories import Pin, Repository, from_build_output, from_resolved_file

SHA = "0123456789" * 4
MIRROR = "https://storage.googleapis.com/mirror.tensorflow.org"
GITHUB = "https://github.com/org/dep"


@pytest.mark.parametrize(
    ("url", "revision", "remote"),
    [
        (f"{GITHUB}/archive/{SHA}.tar.gz", SHA, GITHUB),
        (f"{GITHUB}/archive/{SHA}.zip?token=1", SHA, GITHUB),
        (f"{GITHUB}/archive/{SHA}/dep-{SHA}.tar.gz", SHA, GITHUB),
        (f"{GITHUB}/archive/refs/tags/release/1.2.tar.gz", "release/1.2", GITHUB),
        (f"{GITHUB}/archive/v1.2%2B3.tar.gz", "v1.2+3", GITHUB),
        (f"{GITHUB}/releases/download/v1.2/dep-1.2.tar.gz", "v1.2", GITHUB),
        (f"https://codeload.github.com/org/dep/tar.gz/{SHA}", SHA, GITHUB),
        (f"https://api.github.com/repos/org/dep/tarball/{SHA}", SHA, GITHUB),
        (f"https://mirror.bazel.build/github.com/org/dep/archive/{SHA}.zip", SHA, GITHUB),
        (f"{MIRROR}/github.com/org/dep/archive/{SHA}.zip", SHA, GITHUB),
        (f"https://gitlab.com/org/dep/-/archive/{SHA}/dep-{SHA}.tar.gz", SHA, "https://gitlab.com/org/dep"),
        (f"https://bitbucket.org/org/dep/get/{SHA}.tar.bz2", SHA, "https://bitbucket.org/org/dep"),
        (f"https://example.com/files/dep-{SHA}.tar.gz", SHA, ""),
    ],
)
def test_the_pin_in_an_archives_url(url, revision, remote):
    repository = Repository("http_archive", "", {"urls": [url], "strip_prefix": "top/sub/folder/"})
    assert repository.pin == Pin(revision, remote, "sub/folder")


def test_an_archive_of_gitiles_has_no_top_folder():
    attributes = {"url": f"https://example.com/dep/+archive/{SHA}.tar.gz", "strip_prefix": "sub"}
    assert Repository("http_archive", "", attributes).pin == Pin(SHA, "https://example.com/dep", "sub")


@pytest.mark.parametrize(
    "attributes",
    [
        {"urls": ["https://example.com/dist/dep-1.2.tar.gz"]},
        {"urls": [f"{GITHUB}/archive/refs/heads/main.zip"]},
        {"remote": GITHUB, "branch": "main"},
        {"path": f"third_party/{SHA}"},
    ],
)
def test_what_names_no_revision_has_no_pin(attributes):
    assert Repository("rule", "", attributes).pin is None


def test_each_versions_way_to_print_a_definition():
    text = """\
# /work/external/WORKSPACE:5:15
own_rule(
  name = "a",
  patches = [],
  build_file_content = "# Ã© \\"\\n)\\n",
)
# Rule a instantiated at (most recent call last):
#   /work/external/WORKSPACE:5:15 in <toplevel>
# Rule own_rule defined at (most recent call last):
#   /work/external/rules.bzl:204:33 in <toplevel>

## @b:
# <builtin>
_tf_http_archive(
  name = "+ext+b",
)
# Rule +ext+b instantiated at (most recent call last):
#   <builtin> in <toplevel>
# Rule _tf_http_archive defined at (most recent call last):
#   /base/external/xla+/third_party/repo.bzl:89:35 in <toplevel>

## @c:
load("@@xla+//third_party:repo.bzl", "_tf_http_archive")
_tf_http_archive(
  name = "c+",
  files = {"x": Label("//:x")},
)
"""
    assert list(from_build_output(text, Path("/work/external"))) == [
        Repository("own_rule", "", {"name": "a", "build_file_content": '# é "\n)\n'}),
        Repository("_tf_http_archive", "xla+", {"name": "+ext+b"}),
        Repository("_tf_http_archive", "xla+", {"name": "c+", "files": {"x": "//:x"}}),
    ]


def test_a_resolved_file_that_is_cut_short_has_no_repository():
    entry = (
        '{"original_rule_class": "@@xla~//:repo.bzl%rule", "original_attributes": {"name": "a", "b": None}}'
    )
    assert list(from_resolved_file(f"resolved = [\n{entry}\n]")) == [
        Repository("rule", "xla~", {"name": "a"})
    ]
    assert not list(from_resolved_file(f"resolved = [\n{entry}"))
