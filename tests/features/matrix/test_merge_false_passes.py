"""What `tfci merge` must not pass on: a lost cell, other code, or an earlier merge's verdict."""

import itertools
import json
import os
import shutil
import signal

import pytest

from support.parts import write_part

PASSED = {"//:a": "passed"}


@pytest.fixture
def work(project):
    project.write("tfci.toml", "".join(f"[profiles.{name}]\n" for name in "abxyz"))
    project.job("job", "echo it ran >>made.txt")
    project.write("source", "one")
    project.commit()
    return project


def run(project, name, *args, env=None):
    folder = project.home / "parts" / name
    project.tfci("run", "job", f"--set=output.dir={folder}", *args, env=env)
    return folder


def problems(project, *args, env=None):
    done = project.tfci("merge", *args, "--format=json", code=None, env=env)
    found = sorted((one["kind"], one["cell"]) for one in done.json["problems"])
    assert done.code == (1 if found else 0)
    return found


def run_listed(project, *args):
    """Run each job of `matrix --list` as the manual says. Return their folders by name."""
    folders = {}
    for row in project.tfci("matrix", "job", "--list", *args).json["include"]:
        shard = ["--shard", row["shard"]] if "shard" in row else []
        env = {"TFCI_AXES": row["axes"]}
        folders[row["name"]] = run(project, row["name"], "-p", row["tfci"], *shard, env=env)
    return folders


def test_any_of_the_listed_jobs_knows_which_cells_are_missing(work):
    folders = run_listed(work, "-p", "z", "--axis=a,b", "--axis", "x y", "--exclude=b,y")
    assert list(folders) == ["a-x", "a-y", "b-x"]
    for count in (1, 2, 3):
        for names in itertools.combinations(folders, count):
            lost = [("missing", name) for name in folders if name not in names]
            assert problems(work, *map(folders.get, names)) == lost
    assert problems(work, work.home / "parts") == []
    # Cells that were merged on purpose without the rest do not become the whole matrix.
    assert problems(work, folders["a-x"], folders["a-y"], "--axis=a", "--axis=x,y") == []
    assert problems(work, "build_output") == [("missing", "b-x")]


def test_the_shards_of_one_listed_cell_are_not_the_matrix(work):
    folders = run_listed(work, "--axis=a,b", "--shards=2")
    assert problems(work, folders["a-shard-1-of-2"], folders["a-shard-2-of-2"]) == [("missing", "b")]


def test_a_listed_job_that_runs_a_matrix_of_its_own_knows_the_outer_one(work):
    work.tfci("matrix", "job", "-p", "a", "--axis=x", env={"TFCI_AXES": "--axis=a,b"})
    assert problems(work, "build_output") == [("missing", "b")]


def test_the_axes_change_nothing_else_about_a_run(work):
    plain, listed = run(work, "plain", "-p", "a"), run(work, "a", "-p", "a", env={"TFCI_AXES": "--axis=a,b"})
    one, other = (json.loads((folder / "tfci-record.json").read_text()) for folder in (plain, listed))
    assert [one[key] == other[key] for key in ("invocation_key", "inputs", "matrix")] == [True] * 3
    work.tfci("run", "--failed")


@pytest.mark.parametrize("axes", ["a,b", "--axis='a", "--exclude=a", "--axis=", "--axis=a,b " * 40])
def test_axes_that_name_no_matrix_stop_the_merge(project, axes):
    write_part(project.home / "a", None, PASSED, profiles=("a",), axes=axes)
    assert "names no matrix" in project.tfci("merge", project.home / "a", code=2).err
    assert problems(project, project.home / "a", "--axis=a") == []


def test_plain_runs_are_the_cells_that_are_named(work):
    a, b = run(work, "a", "-p", "a"), run(work, "b", "-p", "b")
    assert problems(work, a, b) == []
    (work.home / "empty").mkdir()
    for name in ("absent", "empty"):
        assert problems(work, a, b, work.home / name) == [("missing", None)]


@pytest.mark.parametrize("left", ["a", "ab"])
def test_in_ci_the_cells_that_a_glob_finds_are_not_taken_for_all(work, left):
    in_ci = {"CI": "true"}
    parts = [run(work, name, "-p", name, env=in_ci) for name in left]
    assert "a lost one would go unnoticed" in work.tfci("merge", *parts, env=in_ci, code=2).err
    assert problems(work, *parts, f"--axis={','.join(left)},x", env=in_ci) == [("missing", "x")]
    assert problems(work, *parts, f"--axis={','.join(left)}", env=in_ci) == []


STALE = [("stale", "default")]


def test_parts_of_another_commit_are_stale_in_any_checkout_of_a_project(work):
    part = run(work, "part")
    work.git("clean", "-f")
    work.write("MODULE.bazel", 'module(name = "renamed")')
    work.commit()
    assert problems(work, part) == STALE
    for name, options in {"clone": [], "shallow": ["--depth=1"]}.items():
        other = work.beside(name)
        other.git("clone", "-q", *options, f"file://{work.root}", ".")
        assert problems(other, part) == STALE
    unrelated = work.beside("unrelated")
    unrelated.git("init", "-q")
    unrelated.write("README", "")
    assert problems(unrelated, part) == []
    unrelated.commit()
    assert problems(unrelated, part) == []
    unrelated.write("deep/MODULE.bazel", "")
    assert problems(unrelated, part) == STALE
    assert problems(work.beside("no-git"), part) == []


def test_parts_are_stale_once_the_checkout_is_edited(work):
    part = run(work, "part")
    work.write("merged.json", "as a shell makes it, before the merge starts")
    assert problems(work, part) == []
    work.write("source", "changed")
    assert problems(work, part) == STALE
    assert "what it ran on: source." in work.result["message"]
    assert work.result["job"] == "job"
    assert problems(work, part, env={"CI": "true"}) == STALE


def test_parts_are_stale_once_their_edit_is_undone(work):
    work.write("source", "changed")
    part = run(work, "part")
    work.git("stash", "-u")
    assert problems(work, part) == STALE


def test_downloads_and_a_runners_own_files_are_no_edit(work):
    work.write("credentials", "the runner's")
    parts = [run(work, str(index), f"--shard={index}/2", env={"CI": "true"}) for index in (1, 2)]
    clone = work.beside("clone")
    clone.git("clone", "-q", str(work.root), ".")
    shutil.copytree(parts[0], clone.root / "downloads/1", ignore=shutil.ignore_patterns(".*"))
    shutil.make_archive(clone.root / "downloads/2", "zip", parts[1])
    assert problems(clone, "downloads") == []


def passes_in(project):
    results = (project.root / "build_output").rglob("result.json")
    return [path for path in results if json.loads(path.read_text())["verdict"] == "passed"]


@pytest.mark.parametrize(
    "words",
    [
        ["merge", "--axsi=a,b"],
        ["merge", "--format=yaml"],
        ["merge", "--exclude=c"],
        ["merge", "--axis"],
        ["--verbos", "merge"],
    ],
)
def test_a_refused_merge_leaves_no_pass(work, words):
    a, b = run(work, "a", "-p", "a"), run(work, "b", "-p", "b")
    work.tfci("merge", a, b)
    work.tfci("merge", "--help")
    assert work.result["verdict"] == "passed"
    at = words.index("merge") + 1
    work.tfci(*words[:at], a, b, *words[at:], code=2)
    assert (work.result["verdict"], work.result["exit_code"], passes_in(work)) == ("error", 2, [])
    assert 'errors="1"' in work.read("build_output/junit.xml")


def test_a_merge_with_unreadable_settings_leaves_no_pass(work):
    part = run(work, "part")
    work.tfci("merge", part)
    work.write("tfci.toml", "[broken")
    work.tfci("merge", part, code=2)
    assert (work.result["verdict"], passes_in(work)) == ("error", [])
    assert json.loads((part / "result.json").read_text())["verdict"] == "passed"


@pytest.mark.parametrize("earlier", [["run", "job"], ["matrix", "job", "--axis=a,b"]])
@pytest.mark.parametrize("is_merged", [False, True])
def test_a_refused_merge_keeps_the_parts_in_its_output_folder(work, earlier, is_merged):
    work.tfci(*earlier)
    ids = {json.loads(path.read_text())["id"] for path in work.root.glob("build_output/**/tfci-record.json")}
    if is_merged:
        work.tfci("merge", "build_output")
    work.tfci("merge", "build_output", "--axsi=a", code=2)
    assert work.result["verdict"] == "error"
    work.tfci("merge", "build_output")
    assert {shard["id"] for shard in work.result["shards"]} == ids


def test_a_refusal_does_not_erase_an_earlier_merges_problem(work):
    assert problems(work, run(work, "part"), "absent") == [("missing", None)]
    work.tfci("merge", "build_output", "--exclude=c", code=2)
    assert problems(work, "build_output") == [("missing", None)]


@pytest.mark.parametrize(("number", "verdict"), [(signal.SIGKILL, "running"), (signal.SIGTERM, "error")])
def test_a_merge_that_is_stopped_early_leaves_no_pass(work, number, verdict):
    part = run(work, "part")
    work.tfci("merge", part)
    # The merge asks for the checkout's state before it writes anything of its own.
    script = f'case "$*" in *--porcelain*) kill -{int(number)} $PPID;; esac\nexec {shutil.which("git")} "$@"'
    git = work.write(work.home / "bin/git", f"#!/bin/sh\n{script}\n")
    git.chmod(0o755)
    process = work.start("merge", part, env={"PATH": f"{git.parent}:{os.environ['PATH']}"})
    assert work.finish(process, code=None).code != 0
    assert (work.result["verdict"], passes_in(work)) == (verdict, [])
