"""Going into a bump: the search's answers, with a submodule and a shell command."""

import math
import random
import shlex

import pytest

from support.browser import opened
from support.bumping import CHECK_SUBMODULE, Upstream, add_submodule, pin_submodule
from support.planting import files_with


@pytest.fixture
def upstream(project):
    return Upstream(project)


def bump(project, upstream, old=0, new=-1, before=None, after=None):
    """Pin one of the dependency's commits and then another, and return the project's two commits."""
    add_submodule(project, upstream)
    good = pin_submodule(project, upstream.commits[old], {"apis": 1, "own.sh": "", **(before or {})})
    culprit = pin_submodule(project, upstream.commits[new], after)
    project.commit("later")
    return good, culprit


def bisect(project, good, *args, code=0, command=CHECK_SUBMODULE):
    return project.tfci("bisect", "--good", good, "--command", command, "--format=json", *args, code=code)


def resume(project, *args, code=0):
    return project.tfci("bisect", "--resume", "--format=json", *args, code=code)


def inner_of(done):
    [culprit] = done.json["culprits"]
    return culprit.get("inner")


def test_the_answer_names_the_bump_and_its_command_goes_on(project, upstream):
    planted = upstream.with_culprit(before=9, after=5)
    good, culprit = bump(project, upstream)
    status = project.git("submodule", "status")
    first = bisect(project, good)
    command = "tfci bisect --resume --into ext/dep"
    pins = {"name": "ext/dep", "old": upstream.commits[0], "new": upstream.commits[-1]}
    assert first.json["culprits"] == [
        {"commit": culprit, "tests": [], "bumps": [{**pins, "command": command}]}
    ]
    assert (
        f"Bumps      ext/dep from {pins['old'][:12]} to {pins['new'][:12]}\nNext       {command}" in first.err
    )

    done = project.tfci(*shlex.split(command)[1:], "--format=json")
    assert (done.json["verdict"], done.json["culprit"]) == ("culprit", culprit)
    assert inner_of(done) == {"name": "ext/dep", "commit": planted}
    assert done.json["probes"] - first.json["probes"] <= math.log2(15) + 4
    assert "together" not in done.text
    assert project.git("submodule", "status") == status
    with opened(project.root / "build_output/bisect/index.html") as page:
        assert f"Inside ext/dep: found the culprit\n\n{planted[:12]}" in page.inner_text("body")
    assert resume(project).json == done.json
    assert project.tfci("history", "--flaky", "--format=json").json["tests"] == []


@pytest.mark.parametrize("seed", range(6))
def test_only_the_planted_commit_is_named_across_a_change_of_api(project, upstream, seed):
    chance = random.Random(seed)
    count = chance.randint(4, 12)
    planted, new_api = chance.randint(1, count), chance.randint(1, count)
    for at in range(1, count + 1):
        upstream.add({"code": int(at >= planted), "api": 2 if at >= new_api else 1})
    good, _ = bump(project, upstream, after={"apis": 2})
    done = bisect(project, good, "--no-flaky", "--into", "dep", code=int(planted == new_api))
    if planted == new_api:
        assert (done.json["verdict"], done.json["culprit"], inner_of(done)) == ("ambiguous", None, None)
        assert "can only be tested together" in done.json["message"]
    else:
        assert inner_of(done) == {"name": "dep", "commit": upstream.commits[planted]}


def test_a_failure_at_the_change_of_api_blames_neither(project, upstream):
    upstream.add(count=2)
    change = upstream.add({"api": 2}, count=3)
    good, _ = bump(project, upstream, after={"apis": 2, "own.sh": "exit 1"})
    done = bisect(project, good, "--no-flaky", "--into", "dep", code=1)
    assert (done.json["verdict"], done.json["candidates"], inner_of(done)) == ("ambiguous", [change], None)
    assert "either may be the cause" in done.json["message"]


def test_a_part_that_builds_with_neither_is_named(project, upstream):
    upstream.add(count=2)
    first = upstream.add({"api": "between"})
    last = upstream.add({"code": 1})
    after = upstream.add({"api": 2}, count=2)
    good, culprit = bump(project, upstream, after={"apis": 2})
    done = bisect(project, good, "--no-flaky", "--into", "dep", code=1)
    assert (done.json["verdict"], done.json["candidates"]) == ("ambiguous", [first, last, after])
    assert f"neither {culprit[:12]} nor its parent: {first[:12]} to {last[:12]}" in done.json["message"]
    assert [one["commit"] for one in done.json["culprits"]] == [culprit]


def test_it_says_when_only_both_changes_fail(project, upstream):
    upstream.add(count=2)
    planted = upstream.add({"trap": ""}, count=3)
    good, _ = bump(project, upstream, after={"own.sh": "test ! -e ext/dep/trap || exit 1"})
    done = bisect(project, good, "--into", "dep")
    assert inner_of(done)["commit"] == planted
    assert "Only the two changes together fail" in done.json["message"]


def test_an_innocent_dependency_is_cleared(project, upstream):
    upstream.add(count=4)
    good, culprit = bump(project, upstream, after={"own.sh": "exit 1"})
    done = bisect(project, good, "--into", "dep")
    assert (done.json["culprit"], inner_of(done)) == (culprit, None)
    assert "So the cause is one of its other changes" in done.json["message"]
    assert "Inside dep: the cause is not here" in done.err


def test_a_bump_that_only_fits_the_project_to_the_new_pin_is_not_blamed(project, upstream):
    upstream.add({"renamed": ""})
    upstream.with_culprit(before=1, after=1)
    good, _ = bump(project, upstream, after={"own.sh": "test -e ext/dep/renamed || exit 1"})
    done = bisect(project, good, "--no-flaky", "--into", "dep", code=1)
    assert (done.json["verdict"], inner_of(done)) == ("undecided", None)
    assert "But its parent fails with the new commit" in done.json["message"]


def test_commits_that_fail_in_another_way_with_the_bump_are_tested_with_its_parent(project, upstream):
    planted = upstream.with_culprit(before=2, after=2)
    upstream.add({"renamed": ""}, count=2)
    needs_name = "test -e ext/dep/renamed || { echo 'ImportError: cannot import name renamed'; exit 1; }"
    good, _ = bump(project, upstream, after={"own.sh": needs_name})
    command = ". ./own.sh; grep -qx 0 ext/dep/code || { echo 'AssertionError: the sum is wrong'; exit 1; }"
    done = bisect(project, good, "--no-flaky", "--into", "dep", command=command)
    assert inner_of(done)["commit"] == planted


def test_a_copy_that_fails_in_another_way_than_the_bump_blames_nothing(project, upstream):
    upstream.with_culprit(before=2, after=2)
    good, _ = bump(project, upstream)
    project.write(error := project.home / "error", "AssertionError: the sum is wrong")
    command = f"grep -qx 0 ext/dep/code || {{ cat {error}; exit 1; }}"
    bisect(project, good, "--no-flaky", command=command)
    project.write(error, "OSError: a licence server refuses")
    done = resume(project, "--into", "dep", code=1)
    assert (done.json["verdict"], inner_of(done)) == ("undecided", None)
    assert "it fails in another way than it did" in done.json["message"]


def test_a_reworded_failure_is_followed_by_the_dependencys_diff(project, upstream):
    upstream.add({"says": "ValueError: the shapes of both operands differ"}, count=2)
    planted = upstream.add({"code": 1}, count=2)
    upstream.add({"says": "ValueError: the sizes of both operands mismatch"}, count=2)
    good, _ = bump(project, upstream, old=1)
    command = "grep -qx 0 ext/dep/code || { cat ext/dep/says; exit 1; }"
    done = bisect(project, good, "--no-flaky", "--into", "dep", command=command)
    assert inner_of(done)["commit"] == planted


def test_a_merge_is_not_blamed_for_a_branch_that_builds_only_with_the_parent(project, upstream):
    dependency = upstream.repository
    dependency.git("checkout", "-qb", "side")
    dependency.write("trap", "")
    dependency.commit("the cause")
    dependency.git("checkout", "-q", "main")
    upstream.add({"api": 2})
    dependency.git("merge", "-q", "--no-edit", "side")
    upstream.add()
    good, _ = bump(project, upstream, after={"apis": 2, "own.sh": "test ! -e ext/dep/trap || exit 1"})
    done = bisect(project, good, "--no-flaky", "--into", "dep", code=1)
    assert (done.json["verdict"], inner_of(done)) == ("ambiguous", None)


def test_a_command_that_updates_the_submodules_does_not_undo_a_probe(project, upstream):
    planted = upstream.with_culprit(before=1, after=1)
    good, _ = bump(project, upstream)
    command = f"git submodule update || exit 125; {CHECK_SUBMODULE}"
    done = bisect(project, good, "--no-flaky", "--into", "dep", command=command)
    assert inner_of(done)["commit"] == planted
    assert not project.git("status", "--porcelain")


def test_of_two_pins_neither_an_innocent_one_nor_a_refused_one_holds_up_the_other(project, upstream):
    planted = upstream.with_culprit(before=1, after=1)
    other = Upstream(project, "other")
    other.add(count=2)
    add_submodule(project, other, "other")
    project.git("-C", "other", "checkout", "-q", other.commits[0])
    add_submodule(project, upstream)
    good = pin_submodule(project, upstream.commits[0], {"apis": 1, "own.sh": ""})
    project.git("-C", "other", "checkout", "-q", other.commits[-1])
    pin_submodule(project, upstream.commits[-1])
    # `deeper` might have been a dependency of `other`.
    cleared = bisect(project, good, "--no-flaky", "--into", "other", "--into", "deeper")
    assert "Inside other: the cause is not here" in cleared.err
    assert "Next       tfci bisect --resume --into ext/dep" in cleared.err
    assert "does not have" in resume(project, "--into", f"other={upstream.path}", code=2).err
    assert inner_of(resume(project, "--into", "dep")) == {"name": "dep", "commit": planted}


def test_a_culprit_with_no_parent_bumps_nothing(project):
    good = project.commit()
    project.git("checkout", "-q", "--orphan", "imported")
    project.write("broken", "")
    first = project.commit("the first of another history")
    project.git("checkout", "-q", "main")
    project.git("merge", "-q", "--no-edit", "--allow-unrelated-histories", "imported")
    assert bisect(project, good, "--no-flaky", command="test ! -e broken").json["culprit"] == first


def test_a_bump_that_goes_back_loses_a_fix(project, upstream):
    upstream.add({"code": 1}, count=3)
    fix = upstream.add({"code": 0}, count=3)
    good, _ = bump(project, upstream, old=-1, new=1)
    done = bisect(project, good, "--into", "dep")
    assert inner_of(done)["commit"] == fix
    assert "back to an older commit" in done.json["message"]
    assert "together" not in done.text


def test_the_fix_inside_a_bump(project, upstream):
    upstream.add({"code": 1}, count=3)
    fix = upstream.add({"code": 0}, count=3)
    bad, _ = bump(project, upstream, old=1)
    done = bisect(project, "HEAD", "--fixed", "--bad", bad, "--into", "dep")
    assert inner_of(done)["commit"] == fix


def test_a_fix_beside_a_bump_clears_the_dependency(project, upstream):
    upstream.add(count=2)
    bad, fix = bump(project, upstream, before={"own.sh": "exit 1"}, after={"own.sh": ""})
    done = bisect(project, "HEAD", "--no-flaky", "--fixed", "--bad", bad, "--into", "dep")
    assert (done.json["culprit"], inner_of(done)) == (fix, None)


def test_a_flaky_failure_is_followed_inside(project, upstream):
    planted = upstream.with_culprit()
    good, _ = bump(project, upstream)
    runs = project.home / "runs"
    every_third = f'echo >>{runs}; test "$(cat ext/dep/code)" = 0 || test $(($(wc -l <{runs}) % 3)) != 0'
    project.write(runs, "")
    done = bisect(project, good, "--into", "dep", command=every_third)
    assert inner_of(done)["commit"] == planted
    assert 0.9 < done.json["confidence"] < 1


def test_a_number_is_followed_inside(project, upstream):
    upstream.add({"size": 10}, count=4)
    planted = upstream.add({"size": 20}, count=3)
    good, _ = bump(project, upstream, old=1)
    done = bisect(
        project, good, "--metric", r"(\d+)", "--no-flaky", "--into", "dep", command="cat ext/dep/size"
    )
    assert inner_of(done)["commit"] == planted


def test_a_small_step_inside_does_not_explain_a_large_one(project, upstream):
    upstream.add({"size": 10})
    upstream.add({"size": 12}, count=2)
    good, _ = bump(project, upstream, old=1, before={"size": 0}, after={"size": 18})
    words = ("--metric", r"(\d+)", "--no-flaky", "--into", "dep")
    done = bisect(project, good, *words, command="echo $(($(cat size) + $(cat ext/dep/size)))", code=1)
    assert inner_of(done) is None
    assert "makes only 10% of the jump" in done.json["message"]


def test_a_bump_inside_a_bump(project, upstream):
    deepest = Upstream(project, "deepest")
    planted = deepest.with_culprit()
    add_submodule(upstream.repository, deepest, "sub")
    upstream.commits.append(pin_submodule(upstream.repository, deepest.commits[0], path="sub"))
    upstream.add(count=2)
    upstream.commits.append(middle := pin_submodule(upstream.repository, deepest.commits[-1], path="sub"))
    upstream.add(count=2)
    good, _ = bump(project, upstream, old=1)
    project.git("-c", "protocol.file.allow=always", "submodule", "update", "-q", "--init", "--recursive")
    done = bisect(project, good, "--no-flaky", "--into", "dep", command="exit $(cat ext/dep/sub/code)")
    assert "Next       tfci bisect --resume --into sub\n" in done.err
    deeper = {"name": "sub", "commit": planted}
    assert inner_of(resume(project, "--into", "sub")) == {"name": "dep", "commit": middle, "inner": deeper}


def test_a_search_that_stops_inside_goes_on_there(project, upstream):
    planted = upstream.with_culprit(before=20, after=20)
    good, _ = bump(project, upstream)
    stopped = bisect(project, good, "--no-flaky", "--max-probes=6", "--into", "dep", code=1)
    assert (stopped.json["verdict"], stopped.json["culprit"], inner_of(stopped)) == ("undecided", None, None)
    done = resume(project, "--max-probes=20")
    assert inner_of(done)["commit"] == planted
    assert "The journal has 6 probes" in done.err


def test_a_wrong_name_is_refused_and_loses_nothing(project, upstream):
    planted = upstream.with_culprit()
    good, _ = bump(project, upstream)
    refused = bisect(project, good, "--no-flaky", "--into", "dpe", code=2)
    assert "--into dpe: the culprit has no dependency of that name" in refused.err
    assert "It changes the pin of: ext/dep" in refused.err
    assert resume(project).json["probes"] == refused.json["probes"]
    assert inner_of(resume(project, "--into", "@dep"))["commit"] == planted


def test_a_culprit_that_bumps_nothing_stands(project, upstream):
    good, culprit = bump(project, upstream, new=0, after={"own.sh": "exit 1"})
    done = bisect(project, good, "--no-flaky", "--into", "dep")
    assert done.json["culprits"] == [{"commit": culprit, "tests": []}]
    assert "does not change the pin of dep" in done.json["message"]


def test_a_users_clone_is_only_read_and_must_have_the_commits(project, upstream):
    stale = project.root.with_name("stale")
    project.git("clone", "-q", str(upstream.path), str(stale))
    planted = upstream.with_culprit()
    good, _ = bump(project, upstream)
    refused = bisect(project, good, "--no-flaky", "--into", f"dep={stale}", code=2)
    assert f"{stale} does not have {upstream.commits[-1][:12]}" in refused.err
    before = upstream.state()
    assert inner_of(resume(project, "--into", "dep=../dep"))["commit"] == planted
    assert upstream.state() == before


def test_the_login_of_a_users_clone_without_blobs_is_not_kept(project, upstream):
    planted = upstream.with_culprit(before=1, after=1)
    url = "https://me:hunter22@127.0.0.1/dep"
    project.git("clone", "-q", "--filter=blob:none", f"file://{upstream.path}", "../my clone")
    project.git("-C", "../my clone", "remote", "set-url", "origin", url)
    project.env["GIT_CONFIG_PARAMETERS"] = f"'url.file://{upstream.path}.insteadOf'='{url}'"
    good, _ = bump(project, upstream)
    done = bisect(project, good, "--no-flaky", "--into", "dep=../my clone")
    assert inner_of(done)["commit"] == planted
    assert "hunter22" not in done.text
    assert not files_with([b"hunter22"], [*project.home.rglob("*"), *project.root.rglob("*")])


@pytest.mark.parametrize(
    ("into", "cause"),
    [
        ("=x", "write NAME or NAME=CLONE"),
        ("dep=", "write NAME or NAME=CLONE"),
        ("dep=nowhere", "is not the top of a git clone"),
        ("dep=folder", "is not the top of a git clone"),
        ("dep=../shallow", "is a shallow clone"),
        ("dep=https://me:hunter22@127.0.0.1/dep", "no URL with a login"),
    ],
)
def test_a_bad_clone_is_refused_before_any_probe(project, upstream, into, cause):
    upstream.add()
    project.git("clone", "-q", "--depth=1", f"file://{upstream.path}", "../shallow")
    project.write("folder/file", "")
    project.commit()
    done = bisect(project, "HEAD~", "--into", into, code=2)
    assert cause in done.err
    assert "hunter22" not in done.text
    assert not project.state("bisect/journal.jsonl")
