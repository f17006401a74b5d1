"""Bisection on real git repositories, with a shell command as the test."""

import random
import signal
import subprocess

import pytest

from support.bisecting import CHECK, bisect, history, touch
from support.leaks import TOKEN, leaks
from support.project import wait_for

pytestmark = pytest.mark.slow


def test_it_names_the_culprit_and_confirms_both_sides(project):
    commits = history(project, [0] * 11 + [1] * 6)
    seen = project.home / "seen"
    done = bisect(project, commits, command=f'git rev-parse HEAD >>"{seen}"; {CHECK}')
    answer, probed = done.json, seen.read_text().split()
    assert (answer["verdict"], answer["culprit"], answer["confidence"]) == ("culprit", commits[11], None)
    assert (answer["probes"], answer["runs"], len(probed)) == (7, 18, 18)
    assert probed[:6] == [commits[-1]] * 4 + [commits[0]] * 2
    assert probed[-8:] == [commits[11]] * 4 + [commits[10]] * 4
    assert answer["culprits"] == [{"commit": commits[11], "tests": []}]
    assert bisect(project, commits, "--no-flaky").json["runs"] == 8
    for expected in (
        "commit 11",
        "test <test@example.com>",
        "Files      code",
        "assumed a steady test",
        "commits left",
    ):
        assert expected in done.err
    reproduce = done.err.partition("Reproduce  ")[2].partition("\n")[0]
    assert subprocess.run(reproduce, shell=True, cwd=project.root, capture_output=True).returncode == 1


def test_the_users_files_index_and_branch_are_untouched(project):
    commits = history(project, [0, 0, 0, 1, 1])
    project.write("code", "staged")
    project.git("add", "code")
    project.write("code", "0")
    project.write("untracked", "mine")
    project.write(".git/hooks/post-checkout", f'#!/bin/sh\ntouch "{project.root}/hooked"\n', executable=True)

    def state():
        return [
            project.git(*args.split())
            for args in ("status --porcelain --branch", "diff", "diff --cached", "reflog")
        ]

    before = state()
    assert (
        bisect(project, commits, command=f"[ ! -e litter ] || exit 1; touch litter; {CHECK}").json["culprit"]
        == commits[3]
    )
    assert state() == before
    project.tfci("clean")
    assert len(project.git("worktree", "list").splitlines()) == 1


@pytest.mark.parametrize(
    ("codes", "command", "expected"),
    [
        ([1, 1, 1, 1], CHECK, "good end"),
        ([0, 0, 0, 0], CHECK, "--flaky"),
        ([0, 0, 1, 1], "./chekc.sh", "cannot start"),
        ([0, 0, 1, 125], CHECK, "gives no result"),
        ([0, 137, 137, 1], CHECK, "code 137"),
        ([0, 0, 0, 139], CHECK, "code 139"),
    ],
)
def test_a_wrong_end_or_a_typo_blames_nobody(project, codes, command, expected):
    answer = bisect(project, history(project, codes), command=command, code=1).json
    assert answer["culprit"] is None
    assert expected in answer["message"]


def test_a_commit_that_crashes_is_skipped(project):
    commits = history(project, [0, 139, 255, 134, 0, 1])
    assert bisect(project, commits).json["culprit"] == commits[5]
    commits = history(project, [0, 139, 1])
    assert bisect(project, commits, code=1).json["candidates"] == commits[1:]


def test_unbuildable_commits_are_skipped_or_make_it_ambiguous(project):
    commits = history(project, [0, 0, 125, 125, 125, 0, 2, 2])
    assert bisect(project, commits).json["culprit"] == commits[6]
    commits = history(project, [0, 0, 125, 125, 127, 1])
    answer = bisect(project, commits, code=1).json
    assert (answer["verdict"], answer["culprit"], answer["candidates"]) == ("ambiguous", None, commits[2:5])


def test_revisions_that_cannot_be_searched(project):
    first, _, last = history(project, [0, 0, 1])
    project.git("checkout", "-q", "--orphan", "alone")
    alone = project.commit("alone")
    for ends, expected in [
        ((last, first), "swapped"),
        ((alone, last), "unrelated"),
        (("v9", last), "fetch it"),
        ((last, last), "same commit"),
    ]:
        assert expected in bisect(project, ends, code=2).err
    shallow = project.beside("shallow")
    shallow.git("clone", "-q", "--depth=2", "-b", "main", project.root.as_uri(), ".")
    assert "--unshallow" in bisect(shallow, ["HEAD~", "HEAD"], code=2).err


def merged(project, side_files, main_file):
    good = project.commit("good")
    project.git("checkout", "-q", "-b", "side")
    side = [(project.write(name, ""), project.commit(name))[1] for name in side_files]
    project.git("checkout", "-q", "main")
    project.write(main_file, "")
    project.commit(main_file)
    project.git("merge", "-q", "--no-edit", "side")
    return good, side, project.git("rev-parse", "HEAD"), project.commit("bad")


@pytest.mark.parametrize("flags", [[], ["--flaky"]])
def test_it_goes_into_the_merge_that_broke_it(project, flags):
    good, side, _, bad = merged(project, ["a", "bug", "b"], "c")
    assert bisect(project, [good, bad], *flags, command="[ ! -e bug ]").json["culprit"] == side[1]


def test_a_merge_of_two_sound_branches_can_itself_be_the_culprit(project):
    good, _, merge, bad = merged(project, ["a", "left"], "right")
    assert bisect(project, [good, bad], command="[ ! -e left ] || [ ! -e right ]").json["culprit"] == merge


def test_a_good_end_that_came_in_as_a_second_parent(project):
    _, side, _, _ = merged(project, ["a", "b"], "c")
    project.write("bug", "")
    culprit = project.commit("bug")
    assert bisect(project, [side[0], project.commit()], command="[ ! -e bug ]").json["culprit"] == culprit


def flaky_command(project, percent_before, percent_after):
    """Seeded: each probe takes the next of these numbers."""
    chance = random.Random(1)
    project.write(project.home / "dice", "".join(f"{chance.randrange(100)}\n" for _ in range(500)))
    roll = f'n=$(cd "{project.home}"; echo >>rolls; sed -n "$(wc -l <rolls)p" dice)'
    return f'{roll}; [ "$n" -ge $(($(cat code) ? {percent_after} : {percent_before})) ]'


def test_flaky_finds_the_commit_after_which_a_test_fails_30_percent_of_the_time(project):
    commits = history(project, [0] * 13 + [1] * 7)
    answer = bisect(project, commits, "--flaky", command=flaky_command(project, 0, 30)).json
    assert answer["culprit"] == commits[13]
    assert answer["confidence"] >= 0.98


def test_a_test_that_always_was_flaky_has_no_culprit(project):
    commits = history(project, [0] * 8)
    assert (
        bisect(project, commits, "--flaky", command=flaky_command(project, 50, 50), code=1).json["verdict"]
        == "no-culprit"
    )


def test_a_contradiction_turns_on_the_flaky_search(project):
    commits = history(project, [0] * 6 + [1] * 3)
    lies_once = (
        f'[ "$(git rev-parse HEAD)" = {commits[4]} ] && mkdir "{project.home}/lied" && exit 1; {CHECK}'
    )
    done = bisect(project, commits, command=lies_once)
    assert "flaky search takes over" in done.err
    assert done.json["culprit"] == commits[6]
    assert done.json["confidence"] >= 0.98


def test_max_probes_stops_it_and_resume_goes_on(project):
    commits = history(project, [0] * 5 + [1] * 5)
    answer = bisect(project, commits, "--max-probes=3", code=1).json
    assert (answer["verdict"], answer["probes"]) == ("undecided", 3)
    assert "differs in: arguments" in bisect(project, commits, "--resume", command="true", code=2).err
    assert bisect(project, commits, "--resume", "--max-probes=20").json["culprit"] == commits[5]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_resume_repeats_no_finished_probe(project, number):
    commits = history(project, [0] * 11 + [1] * 6)
    seen = project.home / "seen"
    stalls = f'echo >>"{seen}"; [ $(wc -l <"{seen}") != 4 ] || sleep 600; {CHECK}'
    process = project.start(
        "bisect", "--good", commits[0], "--bad", "HEAD", "--no-flaky", "--command", stalls
    )
    wait_for(lambda: seen.exists() and len(seen.read_text()) == 4)
    assert "Another bisection" in project.tfci("bisect", "--resume", code=2).err
    process.send_signal(number)
    assert process.wait() in (130, -9)
    with project.state("bisect/journal.jsonl").open("a") as journal:
        journal.write('{"probe": {"commit": "cut off by the ki')
    project.commit("HEAD moves on")
    answer = project.tfci("bisect", "--resume", "--format", "json").json
    assert (answer["culprit"], answer["probes"], len(seen.read_text())) == (commits[11], 7, 9)
    assert project.tfci("bisect", "--resume", "--format", "json").json == answer


def test_match_counts_only_failures_with_that_text(project):
    commits = history(project, ["ok", "ok", "other", "other", "ok", "ok", "boom", "other", "boom"])
    command = "cat code; grep -q ok code # boom"
    assert bisect(project, commits, "--match", "bo+m", command=command).json["culprit"] == commits[6]
    commits = history(project, ["other", "other", "other", "boom", "boom"])
    assert bisect(project, commits, "--match", "boom", command=command).json["culprit"] == commits[3]


def test_profiles_stay_as_they_were_and_shell_profiles_follow_the_commit(project):
    commits = []
    for limit in "1M", "1M", "2M", "2M":
        project.write("tfci.toml", "not even = TOML")
        project.write("ci/official/envs/size", f"TFCI_WHL_SIZE_LIMIT={limit}")
        commits.append(project.commit())
    project.write("tfci.toml", 'export.MINE = "kept"\n')
    project.write(".bazelrc", "try-import %workspace%/.bazelrc.user")
    project.write(".bazelrc.user", "# untracked")
    project.job(
        "job",
        f'echo broken >"{project.root}/tfci.toml"; ls .*.user && [ $MINE$TFCI_WHL_SIZE_LIMIT = kept1M ]',
    )
    assert bisect(project, commits, "job", "-p", "size", command=None).json["culprit"] == commits[2]


def test_the_copies_of_an_ignored_rc_file_go_with_the_search(project):
    project.write(".gitignore", "user.bazelrc")
    project.write(".bazelrc", "try-import %workspace%/user.bazelrc")
    project.write("user.bazelrc", f"build --remote_header=x-key={TOKEN}")
    commits, command = history(project, [0, 0, 0, 1, 1]), f"[ -e user.bazelrc ] && {CHECK}"
    bisect(project, commits, "--max-probes=3", command=command, code=1)
    assert [name.rpartition("/bisect/")[2] for name in leaks(project.home)] == ["untracked/user.bazelrc"]
    assert "copies of your files" in project.tfci("clean", "--history").out
    assert leaks(project.home) == []
    done = project.tfci("bisect", "--resume", "--max-probes=99", "--format=json")
    assert (done.json["culprit"], leaks(project.home)) == (commits[3], [])


def test_a_probe_never_publishes(project):
    project.job("job", f'{{ run = "touch {project.home}/published", publishes = true }}', CHECK)
    commits = history(project, [0, 0, 1])
    env = {"TF_BISECT_GOOD": commits[0], "TF_BISECT_BAD": "HEAD", "TF_BISECT_SCRIPT": "job", "CI": "true"}
    assert project.tfci("bisect", "--format", "json", env=env).json["culprit"] == commits[2]
    assert not (project.home / "published").exists()


def test_submodules_follow(project):
    library = project.beside("library")
    library.git("init", "-q")
    versions = history(library, [0, 1])
    project.git("-c", "protocol.file.allow=always", "submodule", "add", library.root, "library")
    commits = []
    for version in (0, 0, 0, 1, 1):
        project.git("-C", "library", "checkout", "-q", versions[version])
        commits.append(project.commit())
    config = project.read(".git/config")
    assert bisect(project, commits, command=f"cd library && {CHECK}").json["culprit"] == commits[3]
    assert (project.read(".git/config"), project.git("status", "--porcelain")) == (config, "")


@pytest.mark.parametrize(
    ("codes", "flags", "code", "culprit"),
    [
        ([0, 1, 2, 4, 33, 36, 37, 0, 3], [], 0, 8),
        ([0, 37, 3], [], 1, None),
        ([2, 0, 3], [], 1, None),
        ([0, 8, 3], [], 125, None),
        ([0, 34, 3], ["--set", "bazel.retries=0"], 125, None),
        ([0, 3, 3, 1, 1], ["--symptom", "build"], 0, 3),
        ([0, 0, 48, 48], ["--symptom", "build"], 0, 2),
    ],
)
def test_bazels_exit_codes(project, codes, flags, code, culprit):
    project.fake("bazel", CHECK)
    commits = history(project, codes)
    answer = bisect(project, commits, *flags, "--", "//x", command=None, code=code).json
    assert answer["culprit"] == (culprit and commits[culprit])


@pytest.mark.parametrize("flags", [[], ["--flaky"]])
def test_a_branch_that_forked_before_the_test_existed(project, flags):
    project.git("branch", "feature")
    project.write("check.sh", "#!/bin/sh\n[ ! -e bug ]", executable=True)
    good = project.commit()
    project.git("checkout", "-q", "feature")
    touch(project, "a")
    project.git("merge", "-q", "--no-edit", "main")
    culprit = [touch(project, name) for name in ("b", "bug", "c")][1]
    project.git("checkout", "-q", "main")
    project.git("merge", "-q", "--no-ff", "--no-edit", "feature")
    assert bisect(project, [good, "HEAD"], *flags, command="./check.sh").json["culprit"] == culprit


def test_nothing_that_the_good_end_contains_is_ever_blamed(project):
    project.git("branch", "feature")
    old = touch(project, "old-bug")
    project.git("checkout", "-q", "feature")
    touch(project, "a")
    project.git("merge", "-q", "--no-edit", "main")
    touch(project, "bug")
    project.git("checkout", "-q", "main")
    project.git("rm", "-q", "old-bug")
    good = project.commit()
    project.git("merge", "-q", "--no-edit", "feature")
    answer = bisect(project, [good, "HEAD"], command="[ ! -e bug ] && [ ! -e old-bug ]", code=None).json
    assert answer["candidates"]
    assert old not in answer["candidates"]


@pytest.mark.parametrize(
    ("at_start", "found"), [("[ -e a ] || [ -e c ] || exit 125", True), ("[ -e c ] || exit 1", False)]
)
def test_a_branch_whose_start_does_not_pass(project, at_start, found):
    _, side, merge, bad = merged(project, ["a", "b", "bug"], "c")
    answer = bisect(project, [f"{merge}^", bad], command=f"{at_start}; [ ! -e bug ]", code=None).json
    assert answer["candidates"] == (side[2:] if found else [*side, merge])


@pytest.mark.parametrize("flags", [[], ["--flaky"]])
def test_an_end_that_gave_no_result_is_tried_again_on_resume(project, flags):
    commits = history(project, [0] * 9 + [1] * 9)
    command = f'[ -e "{project.home}/fixed" ] || exit 125; {CHECK} # ***'
    answer = bisect(project, commits, *flags, command=command, code=1).json
    assert (answer["verdict"], answer["confidence"]) == ("undecided", None)
    assert answer["probes"] <= 5
    project.write(project.home / "fixed", "")
    assert project.tfci("bisect", "--resume", "--format=json").json["culprit"] == commits[9]


def test_odd_subjects_colours_secrets_and_the_users_own_folders(project):
    project.write("code", "0")
    good = project.commit()
    project.write("code", "1")
    bad = project.commit("a\rb [red]")
    project.write("build_output/bisect/2025-notes/mine", "")
    command = f"true --token hunter2hunter2; printf '\\033[31merror:\\033[0m boom'; {CHECK}"
    done = bisect(project, [good, bad], "--match", "error: boom", "--set=export.A=b", command=command)
    assert "tfci exec --set export.A=b -- sh -c" in done.err
    assert "hunter2" not in done.text + project.state("bisect/journal.jsonl").read_text()
    assert "left out a secret" in project.tfci("bisect", "--resume", code=2).err
    assert (project.root / "build_output/bisect/2025-notes/mine").exists()


@pytest.mark.parametrize("where", ["host", pytest.param("container", marks=pytest.mark.docker)])
def test_a_probes_background_work_ends_with_it(project, where):
    commits = history(project, [0, 0, 1, 1])
    if where == "container":
        project.use_container()
    server = "(while :; do echo >old-server; sleep 0.05; done) >/dev/null 2>&1 &"
    command = f"sleep 0.3; [ ! -e old-server ] || exit 1; {server} {CHECK}"
    # Each probe takes seconds, as the server ignores the first signal.
    assert bisect(project, commits, "--no-flaky", command=command).json["culprit"] == commits[2]


def test_an_error_at_an_end_still_gives_the_document(project):
    good = project.commit()
    project.write("check.sh", "exit 1")
    done = bisect(project, [good, project.commit()], "./check.sh", command=None, code=2)
    assert done.json["verdict"] == "undecided"
    assert "There is no script" in done.err


@pytest.mark.parametrize("rates", [(0, 50), (10, 100)])
def test_a_flaky_test_needs_no_flag_and_no_ends(project, rates):
    commits = history(project, [0] * 20 + [1] * 12)
    command = f"[ -e code ] || exit 125; {flaky_command(project, *rates)}"
    done = project.tfci("bisect", "--format=json", "--command", command)
    assert done.json["culprit"] == commits[20]
    assert done.json["runs"] < 150
