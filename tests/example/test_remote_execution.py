"""A containerized job whose actions run on two remote workers."""

import zipfile

import pytest

from support.project import wait_for
from support.suites import add_test, new_suite
from support.wheels import build_wheel
from support.workers import two_workers

pytestmark = pytest.mark.docker

FAILING_CASE = """\
echo "the answer was 41 on $(cat /worker/name)"
exec >$XML_OUTPUT_FILE
echo '<testsuite><testcase name="answer"><failure message="41 is not 42"/></testcase></testsuite>'
exit 1"""


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    with new_suite(tmp_path_factory.mktemp("remote")) as project:
        project.env["TFCI_DOCKER_ARGS"] = "--network=host"
        yield project


@pytest.fixture
def remote(warm, tmp_path):
    with two_workers(tmp_path) as warm.workers:
        warm.env["TFCI_REMOTE_EXECUTOR"] = f"grpc://127.0.0.1:{warm.workers[0].port}"
        warm.env["TFCI_BAZEL_COMMON_ARGS"] = "--spawn_strategy=remote --jobs=4 --remote_retries=1"
        warm.env["TFCI_BAZEL_RETRIES"] = "1"
        warm.git("checkout", "-qf", "-B", "main", "clean")
        warm.git("clean", "-fdq")
        yield warm


def runs_on_workers(tmp_path, name):
    return {file.parent.parent.name: file.read_text().split() for file in tmp_path.glob(f"*/shared/{name}")}


def test_both_workers_run_tests_and_a_failures_log_and_cases_reach_the_summary(remote, tmp_path):
    add_test(remote, "broken", FAILING_CASE)
    for number in range(4):
        add_test(remote, f"slow{number}", f"echo {number} >>/worker/ran; sleep 1")
    out = remote.tfci("run", "test", code=3).out
    assert runs_on_workers(tmp_path, "ran").keys() == {"front", "back"}
    [broken] = [test for test in remote.result["tests"] if test["status"] == "failed"]
    assert "the answer was 41 on " in remote.read(f"build_output/{broken['log']}")
    assert [case["message"] for case in broken["failed_cases"]] == ["41 is not 42"]
    assert "41 is not 42" in out.rpartition("Executed ")[2]
    cache = remote.result["cache"]
    assert (cache["remote_runs"] >= 6, cache["remote_hits"]) == (True, 0)
    assert f"Remote   {cache['remote_runs']} actions ran on remote workers" in out

    remote.tfci("bazel", "clean")
    out = remote.tfci("run", "any", "//:slow0").out
    assert (remote.result["cache"]["remote_runs"], remote.result["cache"]["remote_hits"] > 0) == (0, True)
    assert ("remote)" in out, "remote workers" in out) == (True, False)


def test_a_wheel_that_a_worker_built_is_collected(remote):
    wheel = build_wheel(remote.root / "source")
    rule = f'name = "wheel", srcs = ["source/{wheel.name}"], outs = ["{wheel.name}"]'
    remote.append("BUILD", f'genrule({rule}, cmd = "test -e /worker/name && cp $< $@")')
    remote.job("wheel", '{ bazel = ["build", "//:wheel"] }', '{ action = "collect-wheels" }')
    remote.tfci("run", "wheel", "--", "--remote_download_minimal")
    assert zipfile.is_zipfile(remote.root / "build_output" / wheel.name)
    assert remote.result["cache"]["remote_runs"] == 1


def test_a_flaky_bisections_repeats_really_run(remote, tmp_path):
    commits = []
    for script in ("", "", "[ $(( ${TEST_RUN_NUMBER:-1} % 2 )) = 0 ]"):
        add_test(remote, "flaky", f"echo run >>/worker/ran\n{script}")
        commits.append(remote.commit())
    answer = remote.tfci("bisect", "--good", commits[0], "--flaky", "--format=json", "--", "//:flaky").json
    assert (answer["culprit"], answer["runs"] > answer["probes"]) == (commits[2], True)
    assert sum(map(len, runs_on_workers(tmp_path, "ran").values())) == answer["runs"]


def start_and_kill_the_worker(remote, *args):
    process = remote.start(*args)
    front, _ = remote.workers
    wait_for(lambda: any(worker.is_running("61.5") for worker in remote.workers), seconds=120)
    front.kill()
    return remote.finish(process, code=None)


def test_a_worker_that_dies_is_an_error_and_no_pass(remote):
    add_test(remote, "long", "sleep 61.5")
    done = start_and_kill_the_worker(remote, "run", "any", "//:long")
    assert "Trying again (1 of 1)" in done.text
    assert (done.code in (32, 34), "remote" in remote.result["message"]) == (True, True)
    assert "passed" not in remote.statuses.values()


def test_a_worker_that_dies_blames_no_commit(remote):
    commits = []
    for script in ("exit 0", "sleep 61.5", "exit 1"):
        add_test(remote, "long", script)
        commits.append(remote.commit())
    done = start_and_kill_the_worker(remote, "bisect", "--good", commits[0], "--format=json", "--", "//:long")
    assert (done.code, done.json["verdict"], done.json["culprits"]) == (125, "undecided", [])
    assert "says nothing of the commit" in done.err


def test_a_script_that_asks_for_the_workers_is_not_given_the_images_salt(remote, tmp_path):
    """Bazel runs no salted action remotely."""
    address = remote.env["TFCI_REMOTE_EXECUTOR"]
    remote.write(".bazelrc", f"build --remote_cache={address}\nbuild:rbe --remote_executor={address}\n")
    add_test(remote, "scripted", "echo run >>/worker/ran")
    remote.write("ci.sh", "bazel test --config=rbe --spawn_strategy=remote //:scripted\n")
    remote.job("script", "sh ci.sh")
    remote.tfci("run", "script", "--set", "remote.executor=")
    assert list(runs_on_workers(tmp_path, "ran").values()) == [["run"]]
