"""Reading a workspace's rc files."""

import textwrap

import pytest

from tfci.bazel.narrowing import flags_without_targets
from tfci.bazel.rc import BazelRc
from tfci.errors import UsageError


def rc_of(root, text, *startup):
    (root / ".bazelrc").write_text(textwrap.dedent(text))
    return BazelRc(root, startup)


def test_a_command_inherits_from_the_general_to_the_specific(tmp_path):
    rc = rc_of(tmp_path, "test --t=1\nrun --r=1\nbuild --b=1\ncommon --c=1 --color=no\nquery --q=1\n")
    assert rc.flags_in_force("test", ["--mine=1", "//x"]) == [
        "--c=1",
        "--color=no",
        "--b=1",
        "--t=1",
        "--mine=1",
    ]
    assert rc.flags_in_force("query", []) == ["--color=no", "--q=1"]


def test_a_config_expands_where_it_stands_and_an_unknown_one_is_kept(tmp_path):
    rc = rc_of(tmp_path, "build:outer --a=1 --config=inner --c=1\nbuild:inner --b=1\n")
    words = ["--first=1", "--config=outer", "--config=from_home"]
    assert rc.flags_in_force("build", words) == ["--first=1", "--a=1", "--b=1", "--c=1", "--config=from_home"]
    assert rc.configs == {"outer", "inner"}


def test_imports_and_extra_files_are_read_in_order_and_missing_ones_are_listed(tmp_path):
    (tmp_path / "imported.rc").write_text("build --second=1\nimport %workspace%/.bazelrc\n")
    (tmp_path / "extra.rc").write_text("build --fourth=1\n")
    text = """
        build --first=1
        import %workspace%/imported.rc
        try-import %workspace%/absent.rc
        build --third=1
    """
    rc = rc_of(tmp_path, text, "--bazelrc", "extra.rc")
    assert rc.flags_in_force("build", []) == ["--first=1", "--second=1", "--third=1", "--fourth=1"]
    assert [path.name for path in rc.files.paths] == [".bazelrc", "imported.rc", "absent.rc", "extra.rc"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_quotes_comments_and_continued_lines(tmp_path, newline):
    lines = ["build --copt='a b' \\", "  --jobs=2  # why", "# build --no=1", ""]
    (tmp_path / ".bazelrc").write_bytes(newline.join(lines).encode())
    assert BazelRc(tmp_path).flags_in_force("build", []) == ["--copt=a b", "--jobs=2"]


def test_only_a_config_that_holds_patterns_is_replaced_by_its_flags(tmp_path):
    rc = rc_of(tmp_path, "test:suite --config=fast -k -- //a/... -//a/slow\nbuild:fast --jobs=9\n")
    words = ["--config=fast", "--config", "suite", "//b"]
    assert rc.patterns("test", words) == ["//b", "//a/...", "-//a/slow"]
    assert flags_without_targets(rc, "test", words, new_verb="test") == ["--config=fast", "--jobs=9", "-k"]
    assert rc.patterns("build", words) == ["//b"]


@pytest.mark.parametrize("flags", [0, 50_000])
def test_a_cycle_of_configs_is_refused(tmp_path, flags):
    rc = rc_of(tmp_path, f"build:a --config=b{' -k' * flags}\nbuild:b --config=a\n")
    with pytest.raises(UsageError, match=r"\.bazelrc: the config '[ab]' expands without end"):
        rc.flags_in_force("build", ["--config=a"])


def test_a_workspace_needs_no_rc_file(tmp_path):
    assert BazelRc(tmp_path).flags_in_force("test", ["-k", "//x"]) == ["-k"]


def test_a_narrowed_build_gets_the_flags_that_only_tests_had(tmp_path):
    rc = rc_of(tmp_path, "build --copt=-a\ntest --copt=-b\ntest:ci --copt=-c\nbuild:both --copt=-d\n")
    words = flags_without_targets(rc, "test", ["--config=ci", "--config=both", "//..."], new_verb="build")
    assert rc.flags_in_force("build", words) == ["--copt=-a", "--copt=-b", "--copt=-c", "--copt=-d"]


@pytest.mark.parametrize(
    ("condition", "imported"), [(">=9.0.0", False), ("<9.0.0", True), ("~7.7", True), ("~8", False)]
)
def test_an_import_for_some_versions_follows_bazelversion(tmp_path, condition, imported):
    (tmp_path / ".bazelversion").write_text("7.7.1\n")
    (tmp_path / "more.rc").write_text("build -k\n")
    rc = rc_of(tmp_path, f"try-import-if-bazel-version {condition} %workspace%/more.rc\n")
    assert rc.flags_in_force("build", []) == (["-k"] if imported else [])


def test_imports_that_double_at_each_level_are_refused(tmp_path):
    for level in range(40):
        (tmp_path / f"{level}.rc").write_text(f"import {level + 1}.rc\n" * 2)
    with pytest.raises(UsageError, match="import each other without end"):
        rc_of(tmp_path, "import 0.rc")
