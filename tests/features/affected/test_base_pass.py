"""What must be known of the base before its tests are taken to pass, in CI and outside."""

import pytest

from support.engines import derive, own_image
from support.oracle import LOAD, labels, new_workspace
from support.project import docker

CI = {"CI": "true"}
PASSES_MODE = ("--", "--test_env=MODE")


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    with new_workspace(tmp_path_factory.mktemp("base")) as project:
        project.write(
            "BUILD", LOAD + '[check_test(name = name, data = [name + ".txt"]) for name in ["a", "b"]]'
        )
        for name in ("a.txt", "b.txt", "packages.txt"):
            project.write(name, "")
        project.git("tag", "base", project.commit())
        yield project


@pytest.fixture
def new_runner(workspace):
    workspace.forget_runs()
    return workspace


def select(project, *args, base="base", **variables):
    """Commit an edit, and return the tests that CI selects, or why it runs everything."""
    project.append("a.txt", "more")
    project.commit()
    answer = project.tfci(
        "affected", "test", f"--base={base}", "--format=json", *args, env=CI | variables
    ).json
    return answer["reason"] if answer["everything"] else labels(answer)


@pytest.mark.docker
class TestInCi:
    def test_with_no_record_only_a_pinned_image_is_the_bases(self, new_runner):
        assert "pin docker.image as NAME@sha256:DIGEST" in select(new_runner)
        pinned = "--set=docker.image=" + docker("image", "inspect", "--format={{.Id}}", "tfci-example:latest")
        assert select(new_runner, pinned) == {"//:a"}
        assert "built here" in select(new_runner, pinned, "--set=docker.packages=packages.txt")
        passed = (pinned, "--set=docker.pass_env=MODE", *PASSES_MODE)
        assert "MODE may have had another value" in select(new_runner, *passed, MODE="strict")

    def test_a_generated_rc_file_may_have_had_other_flags_at_the_base(self, new_runner):
        pinned = "--set=docker.image=" + docker("image", "inspect", "--format={{.Id}}", "tfci-example:latest")
        new_runner.append(".bazelrc", "try-import %workspace%/made.bazelrc")
        new_runner.append(".gitignore", "made.bazelrc")
        base = new_runner.commit()
        made = new_runner.write("made.bazelrc", "test --test_env=MODE=bad")
        assert "made.bazelrc, which git does not track" in select(new_runner, pinned, base=base)
        new_runner.write("configure.py", "write('made.bazelrc')")
        assert "configure.py changed, which may write" in select(new_runner, pinned, base=base)
        made.unlink()

    def test_a_clean_pass_at_the_base_or_an_ancestor_is_a_record(self, new_runner):
        new_runner.tfci("run", "test")
        assert select(new_runner) == {"//:a"}
        assert select(new_runner, base="HEAD~") == {"//:a"}

    def test_a_pass_with_edits_or_of_the_change_itself_is_no_record(self, new_runner):
        new_runner.append("b.txt", "uncommitted")
        new_runner.tfci("run", "test")
        new_runner.commit()
        new_runner.tfci("run", "test")
        assert "The history has no pass" in select(new_runner)

    def test_a_record_counts_only_with_the_same_variables(self, new_runner):
        args = ("--set=docker.pass_env=MODE", *PASSES_MODE)
        new_runner.tfci("run", "test", *args, env={"MODE": "usual"})
        assert select(new_runner, *args, MODE="usual") == {"//:a"}
        assert "A variable that Bazel passes on has changed" in select(new_runner, *args, MODE="strict")

    def test_a_pass_of_the_change_in_a_new_image_does_not_vouch_for_it(self, new_runner):
        with own_image() as image:
            setting = f"--set=docker.image={image}"
            derive(image, "tfci-example:latest", "true")
            new_runner.tfci("run", "test", setting)
            derive(image, "tfci-example:latest", "touch /new")
            new_runner.commit()
            new_runner.tfci("run", "test", setting)
            assert "The image has changed" in select(new_runner, setting)
            new_runner.tfci("container", "remove")


@pytest.mark.docker
@pytest.mark.parametrize(("base", "warns"), [("main", True), ("HEAD", False)])
def test_outside_ci_an_uncommitted_edit_is_a_change(new_runner, base, warns):
    new_runner.append("a.txt", "more")
    done = new_runner.tfci("affected", "test", f"--base={base}", "--format=json")
    assert ("HEAD is the base itself" in done.err, labels(done.json)) == (warns, {"//:a"})


@pytest.mark.docker
def test_the_shared_history_is_asked_for_once_for_all_steps(new_runner):
    new_runner.job("twice", '{ bazel = ["test", "//:a"] }', '{ bazel = ["test", "//:b"] }')
    new_runner.commit()
    new_runner.append("a.txt", "more")
    done = new_runner.tfci("affected", "twice", "--base=HEAD", f"--set=history.remote={new_runner.home}/none")
    assert done.err.count("Asking Bazel") == 2
    assert done.err.count("The shared history is not used") == 1


@pytest.mark.docker
def test_a_commit_that_is_its_own_base_runs_whole_until_it_has_passed(new_runner):
    asking = ("affected", "test", "--base=main", "--format=json")
    stray = new_runner.write("left-by-an-earlier-step.txt", "")
    assert new_runner.tfci(*asking).json["everything"]
    stray.unlink()
    new_runner.tfci("run", "test", "--affected", "--base=main")
    assert len(new_runner.statuses) == 2
    answer = new_runner.tfci(*asking).json
    assert (answer["everything"], answer["tests"]) == (False, [])


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        (["--base=main"], "HEAD is the base itself"),
        (["--base=HEAD"], "HEAD is the base itself"),
        (["--base=nowhere"], "is no commit"),
        ([], "base"),
    ],
)
def test_in_ci_everything_runs_with_nothing_to_compare_with(project, args, reason):
    project.job("test", '{ bazel = ["test", "//..."] }')
    project.commit()
    project.write("untracked.txt", "left by an earlier step")
    project.fake("bazel", "exit 3")
    project.tfci("run", "test", "--affected", *args, env=CI, code=3)
    selection = project.result["affected"]
    assert (selection["everything"], reason in selection["reason"]) == (True, True), selection


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".github/workflows/test.yml", ""),
        (".gitlab-ci.yml", ""),
        ("requirements.txt", "numpy"),
        ("Dockerfile", "FROM scratch"),
        ("scripts/gate.sh", "tfci run test -- -c opt"),
    ],
)
def test_in_ci_everything_runs_after_a_change_to_the_pipeline(project, file, text):
    project.job("test", '{ bazel = ["test", "//..."] }')
    project.write(".github/workflows/test.yml", "run: pip install -r ./requirements.txt")
    base = project.commit()
    project.write(file, text)
    assert select(project, base=base).startswith(f"{file} changed, which may decide the pipeline's")
