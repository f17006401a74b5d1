"""Which repositories need no comparison with the base. The real ones with these names need a network."""

import pytest

from tfci.bazel.sources import Repositories

FETCHES = 'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")\n# A load of C++.'


@pytest.mark.parametrize(
    ("name", "workspace", "is_known"),
    [
        ("googletest", FETCHES, True),
        ("googletest", 'load(\n    "//:deps.bzl", "deps")', False),
        ("googletest+", "", True),
        ("rules_cc++cc_configure_extension+local_config_cc", "", True),
        ("bazel_tools~cc_configure_extension~local_config_cc", "", True),
        ("rules_python~~python~pythons_hub", "", True),
        ("rules_python~~pip~pypi", "", False),
        ("rules_java++toolchains+local_jdk", "", False),  # The checkout has its own copy of this module.
        ("+http_archive+zlib", "", False),
        ("_main~deps~zlib", "", False),
    ],
)
def test_only_bazels_own_rules_and_the_standard_toolchains_are_known(tmp_path, name, workspace, is_known):
    root, external = tmp_path / "project", tmp_path / "output/external"
    (root / "vendor").mkdir(parents=True)
    (root / "WORKSPACE").write_text(workspace)
    for folder in (name, "bazel_tools", "rules_cc+", "rules_python~"):
        (external / folder).mkdir(parents=True)
    (external / "rules_java+").symlink_to(root / "vendor")
    assert (name not in Repositories(root, root, external.parent).unknown()) == is_known
