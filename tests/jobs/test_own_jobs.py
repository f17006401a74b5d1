"""The keys of the steps in a project's own jobs."""

import signal
import sys
import xml.etree.ElementTree as ET

import pytest

from support.project import wait_for

CLEAN_UP = '{ name = "clean up", run = "touch cleaned", always = true }'
PYTEST = (
    f'{{ name = "pytest", run = ["{sys.executable}", "-m", "pytest", "-p", "no:cacheprovider", '
    '"--junitxml=reports/junit.xml"], junit = "reports/*.xml", args = true }'
)
CASES = "def test_fine(): pass\ndef test_sum(): assert 1 + 1 == 3\n"


def statuses(project):
    return [step["status"] for step in project.result["steps"]]


def names(project, *args):
    return [step["name"] for step in project.plan(*args)]


def refusal(project, *args):
    return project.tfci("run", "--dry-run", *args, code=2).err


def test_a_steps_variables_are_its_own(project):
    project.job(
        "job",
        '{ run = "echo 7", capture = "N" }',
        '{ run = "echo first=$A,$B,$C", env = { A = "a b", B = 1, C = "{{N}}" } }',
        "echo second=$A",
    )
    out = project.tfci("run", "job").out
    assert "first=a b,1,7\n" in out
    assert "second=\n" in out


def test_an_unknown_key_in_the_only_step_gives_one_error(project):
    project.job("job", '{ run = "true", alwys = true }')
    [line] = refusal(project, "job").strip().splitlines()
    assert "unknown key 'alwys'. Did you mean 'always'" in line


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ('{ run = "true", env = { "A-B" = "1" } }', "'A-B' in env"),
        ('{ run = "true", env = "A=1" }', "is not a table"),
        ('{ run = "true", if = "linux" }', "is not a table"),
        ('{ run = "true", if = { platform = "linux" } }', "unknown key 'platform'"),
        ('{ run = "true", job = "wheel" }', "exactly one of"),
        ('{ run = "pytest", args = true }', 'write "$@"'),
        ('{ run = "pytest", junit = "a**b" }', "no pattern for JUnit files"),
        ('{ action = "stage", always = true }', "not for an action"),
        ('{ job = "whel" }', "Did you mean 'wheel'"),
        ('{ job = "any" }', "cannot be a step"),
        ('{ job = "job" }', "cycle: job -> job"),
        ('{ run = "true", if = { os = "windows" } }', "no step whose `if` holds"),
    ],
)
def test_a_wrong_step_is_refused_with_its_cause(project, step, cause):
    project.job("job", step)
    assert cause in refusal(project, "job")


def test_always_runs_after_a_failure_and_keeps_its_code(project):
    project.job("job", "exit 7", "touch built", CLEAN_UP, '{ run = "exit 9", always = true }', "true")
    project.tfci("run", "job", code=7)
    assert statuses(project) == ["failed", "skipped", "passed", "failed", "skipped"]
    assert (project.result["verdict"], project.result["exit_code"]) == ("failed", 7)
    assert "exit 7" in project.result["message"]
    assert (project.root / "cleaned").exists()
    assert not (project.root / "built").exists()


def test_an_always_step_that_fails_alone_fails_the_run(project):
    project.job("job", "true", '{ run = "exit 9", always = true }', "true")
    project.tfci("run", "job", code=9)
    assert statuses(project) == ["passed", "failed", "skipped"]


def test_always_does_not_run_without_a_value_that_it_needs(project):
    project.job("job", '{ run = "exit 7", capture = "DIR" }', '{ run = "touch {{DIR}}x", always = true }')
    assert "nothing has captured DIR" in project.tfci("run", "job", code=7).err
    assert statuses(project) == ["failed", "skipped"]


def test_a_signal_stops_the_always_steps_too(project):
    project.job("job", "touch begun; sleep 60", CLEAN_UP)
    process = project.start("run", "job")
    wait_for((project.root / "begun").exists)
    process.send_signal(signal.SIGTERM)
    project.finish(process, code=143)
    assert statuses(project) == ["stopped", "skipped"]


def test_an_always_job_still_stops_at_its_own_failure(project):
    project.job("report", "true", "exit 2", "touch sent", CLEAN_UP)
    project.job("job", "exit 7", '{ job = "report", always = true }')
    project.tfci("run", "job", code=7)
    assert statuses(project) == ["failed", "passed", "failed", "skipped", "passed"]


def test_an_always_job_cannot_publish_by_accident(project):
    project.job("push", '{ run = "touch pushed", publishes = true }')
    project.job("job", "exit 7", '{ job = "push", always = true }')
    assert "would publish after a failure" in refusal(project, "job")


def test_a_job_step_hands_on_its_variables(project):
    project.job("inner", "echo $A-$B", '{ run = "echo $A+$B", env = { B = "inner" } }')
    project.job("job", '{ job = "inner", env = { A = "1", B = "outer" } }')
    out = project.tfci("run", "job").out
    assert "1-outer\n" in out
    assert "1+inner\n" in out


def test_a_job_can_wrap_the_built_in_one_of_its_name(tensorflow):
    profiles = ["-p", "py311,linux_x86,no_docker"]
    built_in = tensorflow.plan("wheel", *profiles)
    tensorflow.job("wheel", '{ job = "wheel" }', CLEAN_UP)
    assert tensorflow.plan("wheel", *profiles)[:-1] == built_in


def test_jobs_that_multiply_are_refused(project):
    project.job("j0", "true")
    for level in range(1, 25):
        project.job(f"j{level}", *[f'{{ job = "j{level - 1}" }}'] * 2)
    assert "limit of 1,000 steps" in refusal(project, "j24")


@pytest.mark.parametrize("run", ["""'printf "<%s>" "$@"'""", '["printf", "<%s>"]'])
def test_a_run_step_takes_the_arguments_as_text(project, run):
    project.job("job", f"{{ run = {run}, args = true }}")
    assert "<-k><a b><$(touch x)>" in project.tfci("run", "job", "--", "-k", "a b", "$(touch x)").out


def test_bazel_gets_no_argument_that_is_for_another_step(project):
    project.job("build", '{ bazel = ["build", "//:wheel"] }')
    project.job("job", '{ job = "build" }', '{ run = ["pytest"], args = true }')
    build, test = project.plan("job", "--", "-x")
    assert "-x" not in build["argv"]
    assert test["argv"] == ["pytest", "-x"]
    assert "-k" in project.plan("build", "--", "-k")[0]["argv"]


def test_arguments_that_no_step_takes_are_refused(project):
    project.job("job", "true")
    assert "`args = true`" in refusal(project, "job", "--", "-x")


def test_mode_build_neither_tests_nor_publishes(project):
    project.job(
        "job",
        '{ bazel = ["test", "--verbose_test_summary", "//..."] }',
        PYTEST,
        '{ run = "push", publishes = true }',
        CLEAN_UP,
    )
    build, clean_up = project.plan("job", "--mode=build")
    assert (build["argv"][1], build["argv"][-1], clean_up["name"]) == ("build", "//...", "clean up")
    assert "--verbose_test_summary" not in build["argv"]


def test_mode_build_is_refused_where_it_would_build_nothing(project):
    project.job("job", PYTEST)
    project.job("bare", '{ bazel = ["test"] }')
    assert "no Bazel build or test" in refusal(project, "job", "--mode=build")
    assert "cannot tell the targets" in refusal(project, "bare", "--mode=build")


def test_pytests_cases_reach_the_summary_the_report_and_the_history(project):
    project.write("test_sums.py", CASES)
    project.job("job", PYTEST)
    summary = project.tfci("run", "job", code=1).text.partition("short test summary")[2]
    assert "test_sums.test_sum" in summary
    assert "assert (1 + 1) == 3" in summary
    report = ET.parse(project.root / "build_output/junit.xml")
    failures = {case.get("name"): case.find("failure") is not None for case in report.iter("testcase")}
    assert failures == {"test_fine": False, "test_sum": True}

    project.tfci("run", "job", "--", "-k", "fine")
    assert project.statuses == {"pytest": "passed"}
    assert [run["status"] for run in project.history("pytest")] == ["passed", "failed"]


def test_a_failed_case_fails_a_step_that_ends_with_zero(project):
    project.write("test_sums.py", CASES)
    project.job("job", f'{{ run = "{sys.executable} -m pytest --junitxml=j.xml || true", junit = "j.xml" }}')
    assert "some of its test cases failed" in project.tfci("run", "job", code=1).err


def test_an_earlier_runs_file_is_not_read(project):
    project.write("j.xml", '<testsuite><testcase name="old"><failure/></testcase></testsuite>')
    project.job("job", '{ run = "true", junit = "j.xml" }')
    assert "wrote no report to j.xml" in project.tfci("run", "job", code=1).err
    assert project.statuses == {}


def test_a_step_that_crashes_after_passing_cases_is_a_failed_test(project):
    project.write("a.xml", '<testsuite><testcase name="fine"/></testsuite>')
    project.job("job", '{ name = "suite", run = "cp a.xml j.xml; echo crashed; exit 4", junit = "j.xml" }')
    project.tfci("run", "job", code=4)
    assert project.statuses == {"suite": "failed"}


def test_a_file_that_is_cut_short_fails_the_step(project):
    project.write("a.xml", '<testsuite><testcase name="fine"/><testcase name="cut"><fail')
    project.job("job", '{ run = "cp a.xml j.xml", junit = "j.xml" }')
    assert "j.xml is damaged" in project.tfci("run", "job", code=1).err


def test_each_glob_needs_a_report(project):
    project.write("a.xml", '<testsuite><testcase name="fine"/></testsuite>')
    project.job("job", '{ run = "cp a.xml j.xml; missing-runner | tee log", junit = ["j.xml", "k*.xml"] }')
    assert "wrote no report to k*.xml" in project.tfci("run", "job", code=1).err


@pytest.mark.docker
def test_a_steps_path_extends_the_images(boxed):
    boxed.write("my bin/tool", "#!/bin/sh\necho found in $(basename $(dirname /a/b/c))\n", executable=True)
    boxed.job("job", '{ run = "tool", env = { PATH = "$PATH:${host.checkout}/my bin" } }')
    assert "found in b\n" in boxed.tfci("run", "job").out
