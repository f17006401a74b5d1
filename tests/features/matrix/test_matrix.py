import json
import re

import pytest

from support.project import NO_SQLITE

AXES = ["--axis", "py311,py312", "--axis", "red,blue"]


@pytest.fixture
def colours(project):
    project.write("tfci.toml", 'default_profiles = "py39,disk_cache"\n')
    project.append(
        "tfci.toml", '[profiles.red]\ndocker.image = "red"\n[profiles.blue]\ndocker.image = "blue"'
    )
    both = "$TFCI_PYTHON_VERSION$TFCI_DOCKER_IMAGE"
    project.job("job", f"echo {both} >>order; [ {both} != 3.12red ] || exit 6")
    return project


def test_list_is_one_line_for_github(colours):
    out = colours.tfci("matrix", "job", *AXES, "--exclude", "py312,blue", "--list").out
    assert out.count("\n") == 1
    lists = [row["tfci"] for row in json.loads(out)["include"]]
    assert lists == ["disk_cache,py311,red", "disk_cache,py311,blue", "disk_cache,py312,red"]


def test_list_gives_each_cell_its_shards(colours):
    cells = colours.tfci("matrix", "job", *AXES, "--list").json["include"]
    assert [set(cell) for cell in cells] == [{"tfci", "name", "axes"}] * 4
    rows = colours.tfci("matrix", "job", *AXES, "--list", "--shards=64").json["include"]
    assert [(row["tfci"], row["shard"]) for row in rows] == [
        (cell["tfci"], f"{index}/64") for cell in cells for index in range(1, 65)
    ]
    assert len({row["name"] for row in rows}) == 256
    assert rows[1]["name"] == "py311-red-shard-2-of-64"


def test_shards_need_no_axis(colours):
    assert colours.tfci("matrix", "job", "--list", "--shards=2").json["include"] == [
        {"tfci": "py39,disk_cache", "name": "shard-1-of-2", "shard": "1/2"},
        {"tfci": "py39,disk_cache", "name": "shard-2-of-2", "shard": "2/2"},
    ]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["job", *AXES, "--shards=2"], "--shards goes only with --list"),
        (["--failed", "--shards=2"], "--shards goes only with --list"),
        (["job", *AXES, "--list", "--shards=65"], "make 260 jobs"),
        (["job", "--list", "--shards=0"], "1<=x<=256"),
        (["--list", "--shards=2"], "Name a job"),
    ],
)
def test_shards_that_cannot_be_listed(colours, args, cause):
    assert cause in colours.tfci("matrix", *args, code=2).err
    assert not (colours.root / "order").exists()


def test_runs_are_grouped_by_container_and_end_with_a_grid(colours):
    out = colours.tfci("matrix", "job", *AXES, code=6).out
    assert colours.read("order").split() == ["3.11red", "3.12red", "3.11blue", "3.12blue"]
    head, _, second = (line.split() for line in out.splitlines()[-3:])
    assert (head, second[0], second[1::2]) == (["red", "blue"], "py312", ["failed", "passed"])
    assert json.loads(colours.read("build_output/py312-red/result.json"))["exit_code"] == 6


def test_two_cells_with_one_folder_are_refused(colours):
    for name in ("a-b", "a_b"):
        colours.write(f".tfci/{name}.toml", "")
    assert "would share the output folder a_b" in colours.tfci("matrix", "job", "--axis=a-b,a_b", code=2).err


def test_fail_fast(colours):
    runs = colours.tfci("matrix", "job", *AXES, "--fail-fast", "--format=json", code=6).json["runs"]
    assert [run["verdict"] for run in runs] == ["passed", "skipped", "failed", "skipped"]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--axis", "no_upload,absent"], "unknown profile 'absent'"),
        (["--exclude", "green"], "'green', which is on no axis"),
        (["--exclude=red", "--exclude=blue"], "No combination is left"),
    ],
)
def test_a_mistake_anywhere_stops_it_before_the_first_run(colours, more, cause):
    assert cause in colours.tfci("matrix", "job", *AXES, *more, code=2).err
    assert not (colours.root / "order").exists()


def test_no_earlier_pass_outlives_a_matrix_that_failed(colours):
    colours.tfci("run", "job")
    colours.tfci("matrix", "job", "--axis=py311", "--axis=blue")
    colours.tfci("matrix", "job", *AXES, "--fail-fast", code=6)
    assert colours.result["verdict"] == "failed"
    assert "py311,blue: never ran" in colours.tfci("run", "--failed", code=2).err
    assert not (colours.root / "build_output/py311-blue/result.json").exists()


def test_no_earlier_pass_outlives_a_matrix_that_was_refused(colours):
    colours.tfci("matrix", "job", "--axis=py311")
    colours.tfci("matrix", "job", "--axis=py311,absent", code=2)
    assert list(colours.root.glob("build_output/*/result.json")) == []


def test_a_dry_run_shows_each_cells_plan_and_changes_nothing(colours):
    assert colours.tfci("matrix", "job", *AXES, "--dry-run").out.count("### ") == 4
    runs = colours.tfci("matrix", "job", *AXES, "--dry-run", "--format=json").json["runs"]
    assert [(run["tfci"], len(run["steps"])) for run in runs][:2] == [
        ("disk_cache,py311,red", 1),
        ("disk_cache,py312,red", 1),
    ]
    assert [path.name for path in colours.root.glob("[!.]*")] == ["tfci.toml"]


def test_failed_runs_the_cells_that_failed_or_never_ran_and_publishes_nothing(colours):
    colours.replace("tfci.toml", "}]", '}, { run = "echo >>published", publishes = true }]')
    colours.replace("tfci.toml", "|| exit 6", "|| [ -e fixed ] || exit 6")
    colours.tfci("matrix", "job", *AXES, "--fail-fast", "--yes", code=6)
    colours.tfci("matrix", "job", "--axis=py311", "--axis=blue", "-p", "no_upload")
    assert "had other cells" in colours.tfci("matrix", "--failed", "--axis=py311", code=2).err
    (colours.root / "order").unlink()
    colours.tfci("matrix", "job", *AXES, "--failed", code=6)
    colours.write("fixed", "")
    runs = colours.tfci("matrix", "--failed", "--format=json").json["runs"]
    assert [run["verdict"] for run in runs] == ["passed"] * 4
    assert colours.read("order").split() == ["3.11blue", "3.12blue", "3.12red", "3.12red"]
    assert colours.read("published") == "\n"


def test_a_cell_has_the_commit_that_it_built(colours):
    colours.job("commit", "git commit -q --allow-empty -m $TFCI_PYTHON_VERSION")
    assert "The commit has changed" in colours.tfci("matrix", "commit", "--axis=py311,py312").err
    assert [run["commit"] for run in colours.history()] == colours.git("rev-parse", "HEAD~", "HEAD~2").split()


def test_failed_prints_a_document_when_nothing_is_left(colours):
    colours.tfci("matrix", "job", "--axis=py311")
    for more in ([], ["--dry-run"]):
        assert colours.tfci("matrix", "--failed", "--format=json", *more).json == {"schema": 1, "runs": []}
    assert colours.tfci("run", "--failed", "--format=json", "--dry-run").json == {"schema": 1, "steps": []}
    result = colours.tfci("run", "--failed", "--format=json").json
    assert (result["verdict"], result["exit_code"], result["steps"]) == ("passed", 0, [])
    assert result.keys() == json.loads(colours.read("build_output/py311/result.json")).keys()


def test_failed_names_the_variables_that_it_does_not_apply(colours):
    then = {"TFCI_BAZEL_COMMON_ARGS": "--then", "TFCI_PYCPP_ARGS": "--same"}
    colours.tfci("matrix", "job", "--axis=py312", "--axis=red", env=then, code=6)
    now = then | {"TFCI_BAZEL_COMMON_ARGS": "--now", "TFCI_OUR_OWN": "1", "TFCI_PYTHON_VERSION": "3.12"}
    err = colours.tfci("matrix", "--failed", env=now | {"TFCI_HISTORY_MAX_RUNS": "9"}, code=6).err
    assert re.findall(r"(\w+) is not applied", err) == ["TFCI_BAZEL_COMMON_ARGS", "TFCI_OUR_OWN"]


def test_without_sqlite_the_history_works_and_another_python_misses_no_run(colours):
    usual = colours.launcher
    colours.tfci("matrix", "job", "--axis=py311")
    colours.inject(NO_SQLITE)
    assert "history" not in colours.tfci("matrix", "job", *AXES, code=6).err
    colours.tfci("run", "job", "--set=history.max_runs=5")
    colours.tfci("matrix", "--failed", code=6)
    runs = colours.history()
    assert [run["verdict"] for run in runs] == ["failed", *["passed"] * 3, "failed", "passed"]
    colours.launcher = usual
    assert colours.history() == runs


def test_a_pass_in_a_folder_that_is_no_cells_hides_no_other_jobs_failure(colours):
    colours.job("lint", "false")
    colours.tfci("matrix", "job", "--axis=py311", "-p", "red")
    colours.tfci("run", "lint", "--set=output.dir=out", code=1)
    colours.tfci("run", "job", "-p", "red,py311", "--set=output.dir=out")
    assert (
        "Run it whole: tfci run lint" in colours.tfci("run", "--failed", "--set=output.dir=out", code=2).err
    )
