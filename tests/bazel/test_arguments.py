"""Telling flags from target patterns."""

import pytest

from tfci.bazel import arguments


@pytest.mark.parametrize(
    ("line", "flags", "patterns"),
    [
        ("//a --jobs=4 :b", "--jobs=4", "//a :b"),
        ("-c opt //a", "-c opt", "//a"),
        ("--config asan pkg/...", "--config asan", "pkg/..."),
        ("--platforms //p:linux //a", "--platforms //p:linux", "//a"),
        ("--copt -I/usr/include //a", "--copt -I/usr/include", "//a"),
        ("--test_tag_filters -gpu //a", "--test_tag_filters -gpu", "//a"),
        ("--keep_going pkg:t", "--keep_going", "pkg:t"),
        ("--nocache_test_results pkg:t", "--nocache_test_results", "pkg:t"),
        ("//a/... -//a/slow -@repo//x", "", "//a/... -//a/slow -@repo//x"),
        ("--host_crosstool_top //tc:tc //a", "--host_crosstool_top //tc:tc", "//a"),
        ("--subcommands my_test -s other", "--subcommands -s", "my_test other"),
        ("--test_arg -- //a --test_arg --config=x", "--test_arg -- --test_arg --config=x", "//a"),
        ("--//flags:on my_test", "--//flags:on", "my_test"),
        ("--from_the_future 7 --from_the_future pkg:t", "--from_the_future 7 --from_the_future", "pkg:t"),
        ("//a -k -- -:b --odd", "-k", "//a -:b --odd"),
    ],
)
def test_split_keeps_a_value_with_its_flag(line, flags, patterns):
    assert arguments.split(line.split()) == (flags.split(), patterns.split())


def test_values_are_found_in_both_spellings_and_in_order():
    flags = ["--config=a", "--config", "b", "--config_other=c", "--config=d=e", "--config"]
    assert arguments.values(flags, "--config") == ["a", "b", "d=e", ""]


def test_added_flags_come_last_but_before_the_separator():
    assert arguments.add_flags(["-k", "//a"], ["--x"]) == ("-k", "//a", "--x")
    assert arguments.add_flags(["-k", "--", "//a", "--"], ["--x"]) == ("-k", "--x", "--", "//a", "--")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (":a", "//pkg:a"),
        ("sub/...", "//pkg/sub/..."),
        ("-sub/slow:all", "-//pkg/sub/slow:all"),
        ("my_test", "pkg/my_test"),
        ("//x", "//x"),
        ("@repo//y", "@repo//y"),
    ],
)
def test_a_relative_pattern_means_the_same_at_the_root(pattern, expected):
    assert arguments.from_package(pattern, "pkg") == expected
    assert arguments.from_package(pattern, "") == pattern


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("//a/... -//a/b -k", "-k -- //a/... -//a/b"),
        ("//a -k", "//a -k"),
        ("//a/... -- -//a/b", "//a/... -- -//a/b"),
        ("//a --test_arg -o/x", "//a --test_arg -o/x"),
    ],
)
def test_patterns_move_behind_a_separator_only_if_bazel_would_take_one_for_a_flag(line, expected):
    assert arguments.protect_negatives(line.split()) == tuple(expected.split())
