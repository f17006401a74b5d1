"""`tfci merge`, on parts that are written for it. `test_merge_with_bazel.py` has real ones."""

import json
import os
import random
import shutil
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from tfci.record import Invocation, StepRecord, Tree
from tfci.request import ALL_TARGETS, MatrixSpec, StepTargets
from tfci.result import AffectedSummary
from tfci.runs import artifact
from tfci.runs.record_file import read_record

from support import browser
from support.job_logs import commands_that_github_obeys
from support.parts import COMMIT, INPUTS, edit_json, write_part

A, B, RED = {"//:a": "passed"}, {"//:b": "passed"}, {"//:b": "failed"}


@pytest.fixture
def parts(tmp_path):
    return tmp_path / "parts"


def merge(project, *args, code=0, env=None):
    done = project.tfci("merge", *args, "--format=json", code=code, env=env)
    assert done.json == project.result
    assert done.json["schema"] == 1
    totals = junit_of(project).attrib
    is_red = totals["failures"] != "0" or totals["errors"] != "0"
    assert is_red == (done.json["verdict"] != "passed")
    return done.json


def junit_of(project):
    return ElementTree.parse(project.root / "build_output/junit.xml").getroot()


def record_of(project, cell=""):
    return read_record(project.root / "build_output" / cell)


def problems(result):
    return {(one["kind"], one["cell"], one["shard"]) for one in result["problems"]}


def content(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def zipped(folder):
    archive = shutil.make_archive(folder, "zip", folder)
    shutil.rmtree(folder)
    return archive


def cut(path):
    path.write_bytes(path.read_bytes()[:-30])


def rewrite(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


# What each does to a whole part's folder.
DAMAGES = [
    lambda folder: cut(folder / "junit.xml"),
    lambda folder: cut(folder / "result.json"),
    lambda folder: (folder / "junit.xml").unlink(),
    lambda folder: (folder / "result.json").unlink(),
    lambda folder: edit_json(folder / "result.json", lambda result: result["tests"].pop()),
    lambda folder: edit_json(folder / "result.json", lambda result: result.update(id="12345678")),
    lambda folder: edit_json(folder / "result.json", lambda result: result.update(seconds=1e300)),
    lambda folder: rewrite(folder / "junit.xml", '<testsuite name="//', '<testsuite name="//other'),
    lambda folder: rewrite(folder / "junit.xml", "<testsuites", "<!DOCTYPE a>\n<testsuites"),
    lambda folder: rewrite(folder / "junit.xml", "  </testsuite>", "<testcase/></testsuite>"),
]
# The fields of a part that does not belong, with the kind of its problem.
FAULTS = [
    ("stale", {"tree": Tree("d" * 40)}),
    ("stale", {"tree": Tree(COMMIT, {"BUILD": "edited"})}),
    ("stale", {"tree": Tree(COMMIT, {}, {"new.txt": "1"})}),
    ("stale", {"project": "other:."}),
    ("stale", {"split": "another"}),
    ("stale", {"definition": "another"}),
    *(
        ("stale", {"inputs": replace(INPUTS, **{name: "x"})})
        for name in ("fingerprint", "image", "bazel_version")
    ),
    ("stale", {"inputs": replace(INPUTS, variables={})}),
    ("cancelled", {"verdict": "running"}),
    ("cancelled", {"verdict": "interrupted"}),
    ("refused", {"scope": "rest"}),
    ("refused", {"scope": "part"}),
]


class Pipeline:
    """Writes the parts of a random pipeline, and knows what their merge must say."""

    def __init__(self, rng, folder):
        self.rng, self.folder = rng, folder
        self.cells = rng.choice([["gcc"], ["gcc"], ["gcc", "clang"]])
        self.count, self.has_numbers = rng.randint(3, 4), rng.random() < 0.5
        self.problems, self.tests, self.is_red = set(), [], False
        faulty = (rng.choice(self.cells), rng.randint(1, self.count)) if rng.random() < 0.6 else None
        for cell in self.cells:
            for index in range(1, self.count + 1):
                (self.add_faulty if (cell, index) == faulty else self.add_sound)(cell, index)

    def write(self, cell, index, statuses=("passed",), attempt=2, **fields):
        tests = {f"//:t{index}_{n}": self.rng.choice(statuses) for n in range(2)}
        folder = self.folder / f"{self.rng.getrandbits(32):x}"
        fields = {"profiles": ("base", cell), "attempt": attempt * self.has_numbers} | fields
        return folder, tests, write_part(folder, f"{index}/{self.count}", tests, **fields)

    def add_sound(self, cell, index):
        rng = self.rng
        if rng.random() < 0.3:
            earlier = rng.choice([{}, {"verdict": "interrupted"}, {"split": "old"}])
            self.write(cell, index, ("passed", "failed"), attempt=1, **earlier)
        cleared = rng.choice([None, True, True, False])
        statuses = ("passed", "flaky", "failed") if rng.random() < 0.3 else ("passed",)
        folder, tests, _ = self.write(cell, index, statuses, cleared=cleared)
        self.tests += ((cell, *test) for test in tests.items())
        self.is_red |= "failed" in tests.values() and not cleared
        if rng.random() < 0.3:
            zipped(folder)

    def add_faulty(self, cell, index):
        rng = self.rng
        kind = rng.choice(["missing", "doubled", "damaged", "damaged", "other", "other", "other", "words"])
        if kind not in ("missing", "doubled") and rng.random() < 0.5:
            self.write(cell, index, attempt=1)  # A green attempt before it must not stand in.
        if kind == "doubled":
            folder, _, record = self.write(cell, index)
            if rng.random() < 0.5:
                shutil.copytree(folder, f"{folder}-again")
            else:
                self.write(cell, index, started_ns=record.started_ns + 10**9)
        elif kind == "damaged":
            rng.choice(DAMAGES)(self.write(cell, index)[0])
        elif kind == "other":
            kind, fields = rng.choice(FAULTS)
            self.write(cell, index, **fields)
        elif kind == "words":
            words = rng.choice([{"job": "lint"}, {"arguments": ("-c", "opt")}, {"overrides": ("a.b=1",)}])
            kind, invocation = "stale", replace(Invocation("test", profiles=("base", cell)), **words)
            self.write(cell, index, invocation=invocation)
        self.problems.add((kind, cell, index))


def test_random_pipelines_get_the_verdict_that_their_faults_call_for(project, tmp_path):
    codes = set()
    for seed in range(int(os.environ.get("MERGE_ROUNDS", "50"))):
        made = Pipeline(random.Random(seed), tmp_path / f"parts-{seed}")
        before = content(made.folder)
        code = 1 if made.problems else 3 if made.is_red else 0
        result = merge(project, made.folder, "--axis", ",".join(made.cells), code=code)
        assert problems(result) == made.problems, seed
        suites = [(one.get("package", "gcc"), one.get("name")) for one in junit_of(project)]
        assert sorted(one for one in suites if one[1] != "tfci") == sorted(one[:2] for one in made.tests)
        for cell in made.cells:
            record = record_of(project, cell if made.cells[1:] else "")
            statuses = {label: test.status for label, test in record.tests.items()}
            assert statuses == {label: status for own, label, status in made.tests if own == cell}
            if any(own == cell for _, own, _ in made.problems):
                assert (record.scope, record.left_open) == ("shard", {"main-1": ALL_TARGETS})
            else:
                failed = StepTargets(tuple(record.failing_tests))
                assert (record.scope, record.left_open) == ("whole", {"main-1": failed} if failed else {})
        assert content(made.folder) == before
        codes.add((code, result["verdict"]))
    assert codes == {(0, "passed"), (0, "failed"), (1, "failed"), (3, "failed")}


def test_every_damage_and_fault_is_named(project, parts):
    write_part(parts / "1", "1/3", A)
    write_part(parts / "3", "3/3", {})
    for kind, fault in [*FAULTS, *(("damaged", damage) for damage in DAMAGES)]:
        shutil.rmtree(parts / "2", ignore_errors=True)
        write_part(parts / "2", "2/3", B, **({} if callable(fault) else fault))
        if callable(fault):
            fault(parts / "2")
        result = merge(project, parts, code=1)
        assert problems(result) == {(kind, "default", 2)}
        assert result["message"].startswith(f"Shard 2/3, in {parts / '2'}, ")


def test_shards_become_one_run_with_the_same_id_each_time(project, parts):
    ids = [write_part(parts / "1", "1/2", A).id, write_part(parts / "2", "2/2", RED).id]
    result = merge(project, parts / "1", zipped(parts / "2"), code=3)
    record = record_of(project)
    assert (record.kind, record.shard, record.parts, record.repeat) == (
        "run",
        None,
        tuple(ids),
        "tfci run test",
    )
    assert project.statuses == A | RED
    assert project.read(f"build_output/{result['tests'][1]['log']}") == "the log of //:b\n"
    assert merge(project, parts, code=3)["id"] == result["id"] == record.id
    assert merge(project, "build_output", code=3)["id"] == record.id
    assert [run["id"] for run in project.history()] == [record.id]
    assert not list(project.home.glob("cache/tfci/checkouts/*/artifacts/*"))


def test_the_command_for_the_whole_job_publishes_no_more_than_its_shards_did(project, parts):
    project.job("job", "true")
    project.commit()
    sets = ["--set", "staging.enable=true", "--set", f"staging.uri=file://{project.home}/staged"]
    for index in (1, 2):
        project.tfci("run", "job", f"--shard={index}/2", *sets, f"--set=output.dir={parts}/{index}")
    assert merge(project, parts)["repeat"] == " ".join(["tfci run job", *sets, "-p no_upload"])


def test_a_test_that_ran_in_every_shard_counts_once_with_its_worst_outcome(project, parts):
    write_part(parts / "1", "1/2", A | B, split="")
    write_part(parts / "2", "2/2", A | RED, split="")
    tests = merge(project, parts, code=3)["tests"]
    assert [(test["label"], test["status"]) for test in tests] == list((A | RED).items())
    assert junit_of(project).get("tests") == "2"


def test_a_test_that_one_shard_never_reached_has_the_outcome_of_another(project, parts):
    write_part(parts / "1", "1/2", A | RED)
    write_part(parts / "2", "2/2", {"//:a": "skipped"} | RED)
    merge(project, parts, code=3)
    assert project.statuses["//:a"] == record_of(project).tests["//:a"].status == "passed"


def test_a_step_outside_bazel_gives_its_exit_code_and_its_output(project, parts):
    project.job("job", "echo it went $((1 + 1)) ways; exit 7")
    project.commit()
    for index, code in ((1, 7), (2, 0)):
        project.tfci("run", "job", f"--shard={index}/2", f"--set=output.dir={parts}/{index}", code=code)
    merge(project, parts, code=7)
    assert junit_of(project).find(".//error").text.endswith("it went 2 ways")


def test_a_passed_shard_must_have_a_result_for_each_of_its_tests(project, parts):
    step = StepRecord("main-1", "test", "test", StepTargets(("//:a", "//:lost")), split="s")
    write_part(parts / "1", "1/1", A, steps=[step])
    assert "no result for //:lost" in merge(project, parts, code=1)["message"]


def test_a_triage_clears_only_what_it_excuses(project, parts):
    write_part(parts / "1", "1/1", RED, cleared=False)
    edit_json(parts / "1/result.json", lambda result: result["triage"].update(cleared=True))
    assert "does not excuse all that failed" in merge(project, parts, code=1)["message"]


def test_the_hosts_numbers_order_attempts_whatever_the_clocks_say(project, parts):
    write_part(parts / "second", "1/1", RED, attempt=2)
    first = write_part(parts / "first", "1/1", B, attempt=1)
    assert merge(project, parts, code=3)["shards"][0]["replaced"] == [first.id]


@pytest.mark.parametrize("names", [["absent"], ["parts/*.zip"], [], ["empty"], ["../parts/1", "absent"]])
def test_a_name_that_holds_nothing_is_a_missing_part_and_no_pass_remains(project, parts, names):
    write_part(parts / "1", None, A)
    (project.root / "empty").mkdir()
    merge(project, parts)
    assert problems(merge(project, *names, code=1)) == {("missing", None, None)}
    if len(names) < 2:
        assert not list(project.root.glob("build_output/**/tfci-record.json"))


def test_failed_does_not_pass_after_a_merge_of_nothing(project):
    project.job("job", "true")
    project.tfci("run", "job")
    merge(project, "absent", code=1)
    assert "no part that it could use" in project.tfci("run", "--failed", code=2).err


def test_what_cannot_be_told_to_be_any_part_fails_the_merge(project, parts):
    write_part(parts / "1", "1/1", A)
    (parts / "retry.zip").write_bytes(b"PK half a download")
    assert "retry.zip is damaged" in merge(project, parts, code=1)["message"]
    assert record_of(project).scope == "shard"
    # Merging that again must not make it whole.
    assert "retry.zip is damaged" in merge(project, "build_output", code=1)["message"]
    (parts / "retry.zip").unlink()
    project.tfci("run", "no-such-job", code=2)
    shutil.copytree(project.root / "build_output", parts / "refused")
    assert problems(merge(project, parts, code=1)) == {("refused", None, None)}


def test_a_rerun_has_the_steps_that_only_a_missing_shard_had(project, parts):
    write_part(parts / "2", "2/2", B, steps=[StepRecord("main-2", "test", "test", split="s")])
    merge(project, parts, code=1)
    assert record_of(project).left_open == {"main-1": ALL_TARGETS, "main-2": ALL_TARGETS}


def test_files_that_an_earlier_shard_wrote_are_no_change(project, parts):
    write_part(parts / "1", "1/2", A, by_products=["made.txt"])
    write_part(parts / "2", "2/2", B, tree=Tree(COMMIT, {}, {"made.txt": "1"}))
    merge(project, parts)
    assert (record_of(project).tree, record_of(project).dirty) == (Tree(COMMIT), False)


def test_variables_on_which_failing_shards_differ_equal_no_runs(project, parts):
    each = [replace(INPUTS, mentioned_variables={"CC": cc, "SAME": "1"}) for cc in ("aaaa", "bbbb")]
    for index, inputs in enumerate(each, 1):
        write_part(parts / str(index), f"{index}/2", {f"//:{index}": "failed"}, inputs=inputs)
    merge(project, parts, code=3)
    for inputs in each:
        assert inputs.changes_since(record_of(project).inputs) == [
            "The variable CC had another value in that run."
        ]


def test_shards_may_differ_in_whether_they_were_narrowed_but_not_in_their_base(project, parts):
    def write(index, base, *, everything=False):
        affected, invocation = (
            AffectedSummary(base, everything, "why", 0),
            Invocation("test", affected_base=base),
        )
        write_part(parts / f"{index}-{base}", f"{index}/3", {}, affected=affected, invocation=invocation)
        return parts / f"{index}-{base}"

    first, second = write(1, "", everything=True), write(2, "b1")
    merge(project, first, second, write(3, "b1"))
    assert (record_of(project).scope, record_of(project).invocation.affected_base) == ("affected", "b1")
    assert "another base" in merge(project, first, second, write(3, "b2"), code=1)["message"]


def test_in_ci_the_parts_must_be_of_the_checkouts_commit(project, parts):
    write_part(parts / "1", "1/1", A)
    merge(project, parts)  # Outside CI, a repository with no project is only a place to merge in.
    assert problems(merge(project, parts, code=1, env={"CI": "true"})) == {("stale", "default", 1)}
    project.write("MODULE.bazel", 'module(name = "renamed")')
    merge(project, parts, code=1, env={"CI": "true"})
    empty = project.beside("empty")
    empty.git("init", "-q")
    merge(empty, parts, env={"CI": "true"})


@pytest.mark.parametrize(
    "other", [{"variables": {"PATH": "abcd"}}, {"image": "new"}, {"fingerprint": "more"}]
)
def test_a_pass_with_other_inputs_is_no_retry_unless_the_host_says_so(project, parts, other):
    for folder, attempts in ((parts / "unnumbered", (0, 0)), (parts / "numbered", (1, 2))):
        write_part(folder / "1", "1/1", {"//:a": "failed"}, attempt=attempts[0])
        write_part(folder / "2", "1/1", A, attempt=attempts[1], inputs=replace(INPUTS, **other))
    assert "is no retry" in merge(project, parts / "unnumbered", code=1)["message"]
    merge(project, parts / "numbered")


def test_an_old_run_does_not_hide_the_shards_in_its_folder(project, parts):
    write_part(parts / "left-over", None, RED, profiles=("cell",))
    write_part(parts, None, A)
    merge(project, parts)
    write_part(parts / "later/1", "1/1", {"//:a": "failed"})
    merge(project, parts, code=3)


def test_untracked_files_count_by_their_times_only_in_one_checkout(project, parts):
    def write(index, name, **fields):
        folder = parts / f"{index}-{name}-{len(fields)}"
        write_part(
            folder,
            f"{index}/2",
            {f"//:t{index}": "passed"},
            tree=Tree(COMMIT, {}, {name: str(index)}),
            **fields,
        )
        return folder

    first = write(1, "made.h")
    assert ": made.h." in merge(project, first, write(2, "made.h"), code=1)["message"]
    merge(project, first, write(2, "made.h", is_ci=True))
    assert "more.h" in merge(project, first, write(2, "more.h", origin="elsewhere"), code=1)["message"]


def test_a_secret_in_an_argument_is_masked(project, parts):
    token = "k3Jx9QmZ7pLw2VbN"
    write_part(parts / token, "1/2", A, verdict="interrupted")
    done = project.tfci(
        "merge", parts, f"https://u:{token}@host.invalid/a.zip", code=1, env={"MY_TOKEN": token}
    )
    assert "u:***@" in done.text
    assert token not in done.text + "".join(
        project.read(f"build_output/{name}") for name in ("result.json", "junit.xml", "script.log")
    )


def test_the_cells_that_must_be_there(project, parts):
    for cell in ("gcc", "clang"):
        write_part(parts / cell, None, A, profiles=("base", cell))
    assert "The whole matrix is taken to be" in project.tfci("merge", parts / "gcc", parts / "clang").err
    assert [cell["name"] for cell in project.result["cells"]] == ["gcc", "clang"]
    assert "--axis" in project.tfci("merge", parts, code=2).err
    assert project.result["verdict"] == "error"
    assert not list(project.root.glob("build_output/*/result.json"))
    assert problems(merge(project, parts, "--axis=gcc,clang,icc", code=1)) == {("missing", "icc", None)}
    assert record_of(project, "gcc").matrix.cells[2] == (("icc",), ("base", "icc"))
    assert problems(merge(project, "build_output", code=1)) == {("missing", "icc", None)}
    merge(project, parts, "--axis=gcc,clang,icc", "--exclude=icc")
    assert "those of no cell" in merge(project, parts, "--axis=gcc", code=1)["message"]


def test_the_output_folder_of_a_matrix_can_be_merged_in_place(project):
    project.write("tfci.toml", "[profiles.a]\n[profiles.b]\n")
    project.job("job", "echo it ran")
    project.commit()
    project.tfci("matrix", "job", "--axis=a,b")
    before = project.read("build_output/a/result.json")
    assert problems(merge(project, "build_output/a", "--axis=a,b", "--set=output.dir=build_output", code=1))
    assert project.read("build_output/a/shard-1/result.json") == before
    project.tfci("matrix", "job", "--axis=a,b")
    shutil.copytree(project.root / "build_output/a", project.home / "a")
    assert len(merge(project, "build_output")["shards"]) == 2
    assert problems(merge(project, project.home / "a", code=1)) == {("missing", "b", None)}


def test_parts_in_the_output_folder_are_kept(project):
    output = project.root / "build_output"
    write_part(output, "1/3", RED)
    first = content(output)
    write_part(output / "shard-3", "2/3", A)
    second = content(output / "shard-3")
    merge(project, output, output / "shard-3", code=1)
    write_part(project.home / "last", "3/3", {})
    write_part(project.home / "retry", "1/3", B)
    result = merge(project, output, project.home / "last", project.home / "retry")
    assert [shard["output"] for shard in result["shards"]] == ["shard-1-2", "shard-2", "shard-3-2"]
    assert (content(output / "shard-1"), content(output / "shard-3")) == (first, second)


def test_a_strangers_links_and_paths_lead_nowhere(project, parts, tmp_path):
    secret = project.write(tmp_path / "private/secret.log", "the secret")
    write_part(parts / "1", "1/1", {"//:a": "failed", "//:b": "failed"}, profiles=("..",))
    for name in ("logs/link.log", "index.html"):
        (parts / "1" / name).symlink_to(secret)
    (parts / "1/triage").symlink_to(secret.parent)

    def lead_out(result):
        result["tests"][0].update(log=str(secret), outputs=["../../private/secret.log"])
        result["tests"][1].update(log="logs/link.log")

    edit_json(parts / "1/result.json", lead_out)
    write_part(parts / "2", "1/1", A, profiles=("b",))
    with zipfile.ZipFile(archive := zipped(parts / "2"), "a") as opened:
        opened.writestr("logs/../../../../out.log", "out")
    merge(project, parts / "1", archive, code=3)
    assert not any(b"the secret" in data for data in content(project.root / "build_output").values())
    assert [path.is_relative_to(project.root) for path in tmp_path.rglob("out.log")] == [True]
    assert sorted(path.name for path in project.root.iterdir()) == [".git", "build_output"]
    (parts / "1/junit.xml").unlink()
    (parts / "1/junit.xml").symlink_to(secret)
    assert "junit.xml is a link" in merge(project, parts / "1", code=1)["message"]
    os.truncate(parts / "1/result.json", artifact.LARGEST_DOCUMENT + 1)
    assert "over the limit" in merge(project, parts / "1", code=1)["message"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["result.json"], "cannot have the folder"), (["A"], "would share"), (range(1000), "at most 1,000")],
)
def test_a_matrix_whose_cells_cannot_have_folders_is_refused(project, parts, names, cause):
    matrix = MatrixSpec(1, tuple(((str(name),),) * 2 for name in ("a", *names)), ())
    write_part(parts / "a", None, A, profiles=("a",), matrix=matrix)
    assert cause in project.tfci("merge", parts, code=2).err


def test_github_gets_a_summary_and_outputs_and_no_command_from_a_part(project, parts, tmp_path):
    label, tree = "//:x<img src=x>\n::error::forged", Tree(project.git("rev-parse", "HEAD"))
    write_part(parts / "1", "1/2", {label: "failed"}, cleared=True, tree=tree)
    write_part(parts / "2", "2/2", B, tree=tree)
    files = {name: tmp_path / name for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
    env = {"GITHUB_ACTIONS": "true", **{name: str(path) for name, path in files.items()}}
    out = project.tfci("merge", parts, env=env).out
    assert "forged" in out
    assert list(commands_that_github_obeys(out)) == []
    assert "verdict=cleared\nexit-code=0\n" in files["GITHUB_OUTPUT"].read_text()
    summary = files["GITHUB_STEP_SUMMARY"].read_text()
    assert ("Cleared" in summary, "Shard 2/2" in summary, "<img" in summary) == (True, True, False)
    assert (
        "::error title=tfci merge%3A missing::Shard 2/2"
        in project.tfci("merge", parts / "1", env=env, code=1).out
    )
    assert "verdict=not-cleared\nexit-code=1\n" in files["GITHUB_OUTPUT"].read_text()
    assert json.loads(project.read("build_output/result.json"))["triage"]["cleared"] is False


@pytest.mark.slow
def test_the_page_has_each_shards_time_and_the_failures_with_their_logs(project, parts):
    write_part(parts / "0", "1/3", A)
    write_part(parts / "1", "1/3", {"//:<script>alert(1)</script>": "failed"})
    write_part(parts / "2", "2/3", B)
    merge(project, parts, code=1)
    with browser.opened(project.root / "build_output/index.html") as page:
        rows = [" ".join(row.split()) for row in page.locator("#shards tr").all_inner_texts()]
        assert rows == [
            "Shard 1/3 replaces 1 earlier attempt failed 1 test 5.0s",
            "Shard 2/3 passed 1 test 5.0s",
            "Shard 3/3 missing",
        ]
        assert "the log of //:<script>" in page.locator(".failure").inner_text()
        for link in page.locator("a").all():
            assert (project.root / "build_output" / link.get_attribute("href")).is_file()


def test_each_shard_keeps_its_trace_and_the_merged_run_has_no_timing(project, parts):
    for name, tests in (("1", A), ("2", B)):
        write_part(parts / name, f"{name}/2", tests)
        (parts / name / "tfci-trace.json.gz").write_text(name)
        edit_json(parts / name / "result.json", lambda result: result.update(timing={"phases": []}))
    assert merge(project, parts / "1", zipped(parts / "2"))["timing"] is None
    kept = project.root.glob("build_output/**/tfci-trace.json.gz")
    assert sorted(path.read_text() for path in kept) == ["1", "2"]
