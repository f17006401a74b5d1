"""A commit is not blamed for what a later commit's tfci.toml does to it."""

import random

import pytest

from support.bisecting import bisect
from support.engines import images_of_worktrees, own_image
from support.leaks import TOKEN, leaks
from support.project import BUSYBOX, docker

pytestmark = pytest.mark.slow
PASSES, FAILS, FAILS_IF_STRICT = "true", "false", '[ "$MODE" != strict ]'


def commit(project, script, mode, settings=""):
    project.write("check.sh", script)
    project.write("tfci.toml", f'export.MODE = "{mode}"\n{settings}\n')
    project.job("job", "sh check.sh")
    return project.commit()


def search(project, commits, *options, code=0):
    return bisect(project, commits, "job", *options, command=None, code=code)


@pytest.mark.parametrize("seed", range(8))
def test_a_culprit_is_the_first_commit_that_fails_as_it_was_committed(project, seed):
    chance = random.Random(seed)
    code_changes, mode_changes = chance.randrange(1, 6), chance.randrange(1, 6)
    script = chance.choice([FAILS, FAILS_IF_STRICT])
    commits, codes = [], []
    for at in range(6):
        mode = "strict" if at >= mode_changes else "usual"
        commits.append(commit(project, script if at >= code_changes else PASSES, mode))
        codes.append(project.tfci("run", "job", code=None).code)
    first_red = codes.index(1)
    answer = search(project, commits, code=None).json
    if first_red == code_changes:
        assert answer["culprit"] == commits[first_red]
    else:
        assert (answer["verdict"], answer["culprits"]) == ("undecided", [])
        assert f"the change of tfci.toml in {commits[first_red][:12]}." in answer["message"]


def test_todays_settings_count_alone_if_they_are_given_or_not_committed(project):
    commits = [commit(project, script, "usual") for script in (PASSES, FAILS_IF_STRICT, FAILS_IF_STRICT)]
    project.replace("tfci.toml", "usual", "strict")
    assert search(project, commits).json["culprit"] == commits[1]
    commits.append(project.commit())
    assert search(project, commits, code=1).json["verdict"] == "undecided"
    assert project.tfci("bisect", "--resume", "--format=json", code=1).json["verdict"] == "undecided"
    assert search(project, commits, "--with", "tfci.toml").json["culprit"] == commits[1]


def test_a_change_that_leaves_the_job_alone_costs_no_probe(project):
    commits = [commit(project, script, "usual") for script in (PASSES, FAILS, FAILS)]
    commits.append(commit(project, FAILS, "usual", "history.max_runs = 50"))
    done = search(project, commits)
    assert done.json["culprit"] == commits[1]
    assert "own settings" not in done.err


def test_a_fix_that_needed_later_settings(project):
    fixed_if_strict = '[ "$MODE" = strict ]'
    history = [(FAILS, "usual"), (fixed_if_strict, "usual"), (fixed_if_strict, "strict")]
    commits = [commit(project, *one) for one in history]
    answer = project.tfci("bisect", "job", "--fixed", f"--bad={commits[0]}", "--format=json", code=1).json
    assert (
        f"passes from {commits[1][:12]} on, but with that commit's own settings it fails" in answer["message"]
    )


def test_a_good_end_that_fails_only_with_todays_settings(project):
    commits = [commit(project, FAILS_IF_STRICT, mode) for mode in ("usual", "strict", "strict")]
    answer = search(project, commits, code=1).json
    assert answer["verdict"] == "no-culprit"
    assert f"the change of tfci.toml in {commits[1][:12]}." in answer["message"]


def test_a_secret_that_was_named_later_is_still_masked(project):
    commits = [commit(project, script, "usual") for script in (PASSES, 'echo "$PLAIN"; false')]
    commits.append(commit(project, 'echo "$PLAIN"; false', "strict", 'mask.variables = ["PLAIN"]'))
    project.env["PLAIN"] = TOKEN
    done = search(project, commits)
    assert "own settings" in done.err
    assert TOKEN not in done.err
    assert leaks(project.root / "build_output") == []


@pytest.mark.docker
def test_an_old_image_that_is_gone_ends_the_search_without_blame(project):
    gone = 'docker = { enable = true, pull = false, image = "tfci-no-such-image" }'
    commits = [commit(project, script, "usual", gone) for script in (PASSES, FAILS)]
    commits.append(commit(project, FAILS, "usual"))
    answer = search(project, commits, code=1).json
    assert "with that commit's own settings it gives no result" in answer["message"]


def history_with_a_file(project, name, text, settings):
    """Commit 1 begins to look at $MODE, and commit 2 makes a file set it to strict."""
    commits = []
    for script, mode in (PASSES, "usual"), (FAILS_IF_STRICT, "usual"), (FAILS_IF_STRICT, "strict"):
        project.write(name, text.format(mode))
        project.write("check.sh", f"[ ! -e $GIVEN/mode ] || . $GIVEN/mode; {script}")
        project.write("tfci.toml", f"{settings}\n")
        project.job("job", "sh check.sh")
        commits.append(project.commit())
    return commits


def test_a_file_that_an_absolute_path_gives_to_every_probe(project):
    commits = history_with_a_file(project, "given/mode", "MODE={}", f'export.GIVEN = "{project.root}/given"')
    answer = search(project, commits, code=1).json
    assert answer["culprits"] == []
    assert f"your checkout, with the change of given in {commits[2][:12]}." in answer["message"]
    assert search(project, commits, "--with", "given").json["culprit"] == commits[1]


@pytest.mark.docker
@pytest.mark.parametrize(
    "args",
    [
        "-v ./given:/given",
        "--volume=./given/mode:/given/mode:ro",
        "--mount type=bind,src=./given,dst=/given",
        "--env-file given/mode",
    ],
)
def test_a_relative_path_in_the_containers_arguments_follows_the_commit(project, args):
    table = f'enable = true, image = "{BUSYBOX}", args = "{args} -v ./ignored:/ignored"'
    settings = f'export.GIVEN = "/given"\ndocker = {{ {table} }}'
    project.write(".gitignore", "/ignored\n")
    project.write("ignored/data", "")
    commits = history_with_a_file(project, "given/mode", "MODE={}\n", settings)
    project.replace("tfci.toml", "sh check.sh", "ls /ignored/data && sh check.sh")
    assert search(project, commits).json["culprit"] == commits[2]


@pytest.mark.docker
def test_an_image_that_a_later_commit_changed(project):
    with own_image() as image:
        settings = f'[docker]\nenable = true\nimage = "{image}"\nrebuild = true\nrebuild_args = "ci"'
        commits = history_with_a_file(project, "ci/Dockerfile", f"FROM {BUSYBOX}\nENV MODE={{}}", settings)
        answer = search(project, commits, code=1).json
        [own] = images_of_worktrees(project)
        listing = project.tfci("clean", "--all", "--dry-run").out
        docker("rmi", own)
    assert own in listing
    assert f"settings it passes. The cause may be the change of ci in {commits[2][:12]}." in answer["message"]


def test_a_tfci_toml_that_is_a_link(project):
    (project.root / "tfci.toml").symlink_to(project.write("ci/real.toml", "").relative_to(project.root))
    history = [(PASSES, "usual"), (FAILS_IF_STRICT, "usual"), (FAILS_IF_STRICT, "strict")]
    commits = [commit(project, *one) for one in history]
    assert f"ci/real.toml in {commits[2][:12]}" in search(project, commits, code=1).json["message"]


@pytest.mark.docker
def test_probes_get_what_only_your_checkout_has_and_never_write_your_tracked_files(project):
    project.write(".gitignore", "*.local\n")
    project.write("data/README", "Download the data.")
    for name in ("data/words.local", "env.local", project.home / "shared/tool"):
        project.write(name, "")
    (project.root / "tools").symlink_to("../home/shared")
    (project.root / "ci.env").symlink_to("env.local")
    args = "-v ./data:/data -v ./tools:/tools:ro --env-file ci.env -v ./golden:/golden"
    settings = f'docker = {{ enable = true, image = "{BUSYBOX}", args = "{args}" }}'
    needs = "echo generated >/golden/file; ls /data/words.local /tools/tool &&"
    commits = [commit(project, f"{needs} {script}", "usual", settings) for script in (PASSES, FAILS)]
    project.write("golden/file", "committed")
    commits.append(project.commit())
    project.write("golden/file", "my edit")
    assert search(project, commits).json["culprit"] == commits[1]
    assert project.read("golden/file") == "my edit"
