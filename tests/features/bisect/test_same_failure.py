"""A bisection follows the bad end's failure, among others and through changes of its wording."""

import json
import random
import sys
from dataclasses import replace

import pytest

from tfci.features.bisect.search.model import Sample, Signature
from tfci.features.bisect.search.same_failure import FailureSearch
from tfci.features.bisect.search.signatures import TIMEOUT, alike, is_same

from support.bisecting import bisect
from support.failures import KINDS, METHOD, History, edit
from support.graphs import Graph, grow
from support.leaks import TOKEN, leaks
from support.suites import add_test

OLD, NEW = "echo 'FAIL: the table is missing'; exit 1", "echo 'FAIL: expected 1, got 2'; exit 1"


@pytest.mark.parametrize("steps_back", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_culprit_is_named_unless_another_failure_hides_it(kind, steps_back):
    for seed in range(8):
        history = History(kind, seed, 40)
        state, _ = history.search(replace(METHOD, is_good_end_given=not steps_back), steps_back=steps_back)
        expected = ("culprit", [str(history.culprit)])
        if kind == "the older one hides it":
            older = history.bugs[0]
            expected = ("ambiguous", list(history.line[older.start : older.end + 1]))
        assert (state.verdict, state.candidates, state.flaky) == (*expected, False), seed


@pytest.mark.parametrize(
    "kind",
    ["an older one was mended", "more cases were mended", "a later one hid it for a time", "reworded twice"],
)
def test_a_flaky_search_sees_how_the_bad_end_fails(kind):
    for seed in range(3):
        history = History(kind, seed, 40, percent=60)
        state, _ = history.search(replace(METHOD, flaky=True))
        assert (state.verdict, state.candidates) == ("culprit", [str(history.culprit)]), seed


@pytest.mark.parametrize("is_fix", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_among_merges_the_culprit_is_a_candidate_whatever_else_fails(project, seed, is_fix):
    chance, graph, named = random.Random(seed), Graph(project), 0
    old, new = grow(graph, chance)
    commits, suspects = graph.range(old, new), sorted(graph.ancestors[new] - graph.ancestors[old])
    method = replace(METHOD, is_fix=is_fix)
    for _ in range(40):
        change, start, end = (chance.choice(suspects) for _ in range(3))
        sought = graph.has(graph.root, change) if is_fix else graph.has(change)
        # The other failure comes first in the test, and stops it.
        bugs = [(graph.has(start, end), "error:\nno table"), (sought, "error:\nwrong sum")]
        samples = []
        while asked := (state := FailureSearch(commits, samples, method, {}).state()).next_commit:
            text, runs = next((text for has, text in bugs if has(asked)), ""), state.next_runs
            signature = Signature(((text, runs),), runs) if text else None
            samples.append((asked, Sample("bad" if text else "good", runs=runs, signature=signature)))
            assert len(samples) < 200
        assert change in state.candidates
        named += state.verdict == "culprit"
    assert named > 15


def signature(*symptoms, runs=1):
    return Signature(tuple((one if "\n" in one else f"error:\n{one}", runs) for one in symptoms), runs)


@pytest.mark.parametrize(
    ("old", "new", "removed", "added", "expected"),
    [
        (["a.sh:5: got 2"], ["a.sh:9: got 3"], "", "", True),
        (["bad shape"], ["bad shape for input"], "", "", True),
        (["FAIL: add is off"], ["FAIL: mul is off"], "", "", False),
        (["FAIL: add is off"], ["FAIL: sum is off"], "add", "sum", True),
        (["FAIL: no table here"], ["FAIL: the sum is off"], "no table here", "the sum is off", False),
        (["error: 'a' is undeclared"], ["error: 'b' is undeclared"], "a", "b", False),
        (["a.c§00000a: error: no x"], ["b.c§00000b: error: no x"], "", "", True),
        (["no table", "make: Error 1"], ["bad sum", "make: Error 1"], "", "", False),
        (["case:x\nu.cc§00000a is red"], ["case:x\nu.cc§00000a was blue"], "", "", True),
        (["case:x\nu.cc§00000a is false"], ["case:x\nu.cc§00000b is false"], "", "", False),
        (["case:x\nin x: is false"], ["case:y\nin y: is false"], "", "", False),
        (["case:x\nin x: is false"], ["case:y\nin y: is false"], "x", "y", True),
        (["case:x/1\nis false"], ["case:x/2\nis false"], "", "", False),
        ([TIMEOUT], ["case:x\n"], "", "", False),
    ],
)
def test_what_counts_as_the_same_failure_in_other_words(old, new, removed, added, expected):
    assert not is_same(signature(*old), signature(*new))
    assert bool(alike(signature(*old), signature(*new), edit(removed, added))) is expected


def test_a_bad_end_that_fails_in_two_ways_is_explained_by_either():
    both = signature("no table", "bad sum")
    assert is_same(signature("bad sum"), both)
    assert not is_same(signature("bad sum", "no disk"), both)


def scripts(project, *texts):
    """A commit for each text that check.sh is to have."""
    return [(project.write("check.sh", text), project.commit())[1] for text in texts]


def search(project, commits, *args, code=0, command="sh check.sh"):
    return bisect(project, commits, "--no-flaky", *args, command=command, code=code)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"), [(OLD, NEW), ("echo one; exit 1", "echo two; exit 1"), ("exit 1", "exit 2")]
)
def test_a_failure_that_was_mended_is_not_blamed(project, old, new):
    commits = scripts(project, "", old, old, old, old, "", new, new)
    done = search(project, commits)
    assert done.json["culprit"] == commits[6]
    assert (f"{commits[3][:12]}  1 other" in done.err) is (old == OLD)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("echo error: no GPU here; exit 1", f"echo error: no GPU here; {NEW}"),
        (f"echo error: no GPU here; {NEW}", NEW),
        ("echo step 1; exit 1", "echo step 1; echo step 2; exit 1"),
        ("echo checking; exit 1", "echo checking; exit 2"),
    ],
)
def test_a_mended_failure_is_not_blamed_for_the_lines_that_it_shares(project, old, new):
    commits = scripts(project, "", old, old, old, old, "", new, new)
    assert search(project, commits).json["culprit"] == commits[6]


@pytest.mark.slow
@pytest.mark.parametrize(
    "outputs",
    [
        ("failed: load", "failed: load sum", "failed: sum"),
        ("no table", "no table; echo it is 3", "it is 3"),
        ("checking", "checking; echo error: it is 3", "checking; echo error: it is 3"),
    ],
)
def test_an_older_failure_that_only_merges_into_the_sought_one_is_not_blamed(project, outputs):
    commits = scripts(project, "", *(f"echo {output}; exit 1" for output in outputs))
    answer = search(project, commits, code=1).json
    assert (answer["verdict"], answer["candidates"]) == ("ambiguous", commits[1:3])


@pytest.mark.slow
@pytest.mark.parametrize("flaky", [[], ["--flaky"]])
def test_a_resume_repeats_the_failures_that_an_older_release_has_probed(project, flaky):
    commits = scripts(project, "", OLD, OLD, OLD, OLD, "", NEW, NEW)
    bisect(project, commits, "--max-probes=4", *flaky, command="sh check.sh", code=1)
    path = project.state("bisect/journal.jsonl")
    records = list(map(json.loads, path.read_text().splitlines()))
    for record in records:
        record.get("probe", {}).pop("signature", None)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    answer = project.tfci("bisect", "--resume", "--max-probes=400", "--format=json").json
    again = project.tfci("bisect", "--resume", "--format=json").json
    assert answer["culprit"] == again["culprit"] == commits[6]
    assert answer["probes"] == again["probes"]


@pytest.mark.slow
def test_a_failure_that_may_hide_the_sought_one_is_shown_and_match_overrides(project):
    both = f"{OLD}\n{NEW}"
    commits = scripts(project, "", "", OLD, both, both, NEW, NEW)
    answer = search(project, commits, code=1).json
    assert (answer["verdict"], answer["candidates"]) == ("ambiguous", commits[2:6])
    assert all(text in answer["message"] for text in ("the table is missing", "expected 1, got 2", "--match"))
    assert search(project, commits, "--match=.").json["culprit"] == commits[2]


@pytest.mark.slow
@pytest.mark.parametrize("is_fix", [False, True])
def test_a_rewording_is_told_by_its_diff(project, is_fix):
    reworded = "echo 'FAIL: wanted 1 but found 2'; exit 1"
    if is_fix:
        commits = scripts(project, NEW, NEW, reworded, reworded, "", "")
        done = search(project, commits[::-1], "--fixed")
    else:
        commits = scripts(project, "", "", NEW, NEW, reworded, reworded)
        done = search(project, commits)
    assert done.json["culprit"] == commits[4 if is_fix else 2]
    assert f"reads differently from {commits[2 if is_fix else 4][:12]} on" in done.json["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "noise", ["git rev-parse HEAD | tr 0-9 g-p", "echo error: cannot write $(mktemp -u) after $$ ms"]
)
def test_output_that_always_differs_is_no_other_failure(project, noise):
    commits = scripts(project, "", "", *["exit 1"] * 6)
    assert search(project, commits, command=f"{noise}; sh check.sh").json["culprit"] == commits[2]


@pytest.mark.slow
def test_a_commands_cases_are_told_apart_while_their_lines_move(project):
    commits = []
    for number, (load, total) in enumerate([(1, 1), (2, 1), (2, 1), (2, 2), (1, 2), (1, 3)]):
        cases = "".join(
            f"    def test_{name}(self): self.assertEqual(1, v.{name})\n" for name in ("load", "sum")
        )
        project.write("t.py", "\n" * number + f"import unittest, v\nclass T(unittest.TestCase):\n{cases}")
        project.write("v.py", f"load, sum = {load}, {total}")
        commits.append(project.commit())
    assert search(project, commits, command=f"{sys.executable} -Bm unittest t").json["culprit"] == commits[3]


@pytest.mark.slow
def test_a_bad_end_that_hangs_is_not_explained_by_a_failure(project):
    commits = scripts(project, "", OLD, OLD, OLD, "", "sleep 600")
    assert search(project, commits, "--probe-timeout=1s").json["culprit"] == commits[5]


@pytest.mark.slow
def test_a_signature_holds_no_secret_of_the_output_or_of_a_diff(project):
    fails = 'echo "error: $MY_TOKEN is refused"; exit 1'
    commits = scripts(project, f"# {TOKEN}", fails)
    done = bisect(project, commits, "--no-flaky", command="sh check.sh", env={"MY_TOKEN": TOKEN})
    assert done.json["culprit"] == commits[1]
    assert "error: *** is refused" in project.state("bisect/journal.jsonl").read_text()
    assert leaks(project.state("bisect")) == []


def with_cases(*failing):
    """A test that reports the cases `load` and `sum`."""
    cases = "".join(
        f'<testcase name="{name}">{f"<failure>{name} is wrong</failure>" * (name in failing)}</testcase>'
        for name in ("load", "sum")
    )
    return f"echo '<testsuite>{cases}</testsuite>' >$XML_OUTPUT_FILE; exit {len(failing)}"


def versions(suite, *texts):
    return [(add_test(suite, "t", text), suite.commit())[1] for text in texts]


@pytest.mark.docker
def test_failed_names_the_commit_that_broke_the_case_of_the_red_run(suite):
    passes, load, total = with_cases(), with_cases("load"), with_cases("sum")
    commits = versions(suite, *[passes] * 4, *[load] * 6, *[passes] * 2, *[total] * 3)
    suite.tfci("run", "test", code=3)
    done = suite.tfci("bisect", "--failed", "--format=json")
    assert done.json["culprits"] == [{"commit": commits[12], "tests": ["//:t"]}]


@pytest.mark.docker
def test_a_case_that_is_seen_to_pass_is_good_even_at_a_good_end_that_fails(suite):
    load, both = with_cases("load"), with_cases("load", "sum")
    commits = versions(suite, load, load, both, both)
    assert search(suite, commits, "test", command=None).json["culprit"] == commits[2]


@pytest.mark.docker
def test_a_crash_may_hide_a_case(suite):
    commits = versions(suite, with_cases(), "kill -SEGV $$", with_cases("sum"))
    answer = search(suite, commits, "test", command=None, code=1).json
    assert (answer["verdict"], answer["candidates"]) == ("ambiguous", commits[1:])


@pytest.mark.docker
def test_a_compile_error_that_was_mended_is_not_blamed(suite):
    suite.append("BUILD", 'cc_library(name = "lib", srcs = ["lib.c"])')
    suite.append("BUILD", 'cc_binary(name = "app", srcs = ["app.c"], deps = [":lib"])')
    suite.write("app.c", "int main() {}")
    fine, old, new = "int a;", "int a = table;", "int a = sum;"
    commits = [
        (suite.write("lib.c", text), suite.commit())[1]
        for text in (fine, old, old, old, old, fine, new, f"\n\n{new}")
    ]
    done = search(suite, commits, "--symptom=build", "--", "//:app", command=None)
    assert (done.json["culprit"], done.json["message"]) == (commits[6], "")
