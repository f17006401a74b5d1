"""`tfci bisect --metric` with real Bazel."""

import pytest

from support.wheels import noise

pytestmark = pytest.mark.docker


def test_the_commit_that_grew_the_wheel_past_its_limit_and_the_symbol(example):
    good = example.git("rev-parse", "HEAD")
    commits = []
    for number in range(4):
        example.append("tensorflow/python/minitf/__init__.py", f"# {number}")
        if number == 2:
            table = ",".join(map(str, noise(200_000)))
            example.append("tensorflow/c/c_api.c", f"const unsigned char TF_LookupTable[] = {{{table}}};")
        commits.append(example.commit(f"change {number}"))
    done = example.tfci(
        "bisect", "--good", good, "--metric=wheel-size", "--set=wheel.size_limit=100k", "--format=json"
    )
    [culprit] = done.json["culprits"]
    assert (culprit["commit"], culprit["share"] > 0.99) == (commits[2], True)
    assert 200_000 < culprit["after"]["value"] - culprit["before"]["value"] < 210_000
    assert (done.json["probes"], done.json["runs"]) == (4, 4)
    assert f"+195.3 KiB  {'█' * 20}  TF_LookupTable" in done.err
    assert "TF_LookupTable" in example.read("build_output/bisect/index.html")
    assert "manylinux" in done.err  # The size is that of the repaired wheel.
    assert len(list(example.home.glob("cache/tfci/checkouts/*/bisect-wheels/*/*.whl"))) == 2


def test_a_tests_seconds_and_a_number_in_its_log(example):
    example.write("slow/BUILD", 'sh_test(name = "test", srcs = ["test.sh"])')
    commits = []
    for seconds in (0.01, 0.01, 1):
        example.write("slow/test.sh", f"#!/bin/sh\nsleep {seconds}\necho slept {seconds}", executable=True)
        commits.append(example.commit())
    for metric, options in (("seconds", ["--no-flaky"]), (r"slept (\S+)", [])):
        args = ("--good", commits[0], "--metric", metric, *options, "--format=json", "--", "//slow:test")
        [culprit] = example.tfci("bisect", *args).json["culprits"]
        assert culprit["commit"] == commits[2]
        assert culprit["before"]["value"] < 1 <= culprit["after"]["value"] < 2
