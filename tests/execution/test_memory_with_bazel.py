"""Real kills, by the kernel, in containers with a real limit."""

import json
from collections import Counter

import pytest

from support import hungry
from support.hungry import TOO_LARGE, add_package, eat, killed_once, pair
from support.workers import two_workers

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    with hungry.in_tfcis_container(tmp_path_factory.mktemp("boxed")) as project:
        yield project


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with hungry.on_small_host(tmp_path_factory.mktemp("host")) as project:
        yield project


def run(project, verb, package, *words, code=0, own=()):
    """A variable that no action uses gives each package its own fingerprint, and so its own lessons."""
    own = [*own, f"--set=export.PACKAGE={package}"]
    return project.tfci("run", verb, *own, "--", f"//{package}/...", *words, code=code)


def starts(project):
    return Counter(project.tfci("exec", "--", "sh", "-c", "cat /tmp/starts; rm /tmp/starts").out.split())


def record(project):
    return json.loads(project.read("build_output/tfci-record.json"))


def test_a_build_is_finished_and_a_new_runner_is_not_killed(boxed, tmp_path):
    boxed.git("init", "-q", "--bare", str(tmp_path / "shared"))
    shared = [f"--set=history.remote={tmp_path / 'shared'}"]
    add_package(boxed, "few", [*pair("few"), *((f"small{n}", "true") for n in range(12))])
    done = run(boxed, "build", "few", own=shared)
    memory, first = boxed.result["memory"], record(boxed)
    assert {kill["label"] for kill in memory["kills"]} <= {"//few:one", "//few:two"}
    assert (memory["limit"], memory["retries"] > 0, memory["gave_up"]) == (700 << 20, True, False)
    for text in (done.out, boxed.read("build_output/index.html")):
        assert "700.0 MiB was too little, and the kernel killed //few:" in text
    assert (boxed.result["build_failures"], boxed.result["warnings"]) == ([], [])
    assert boxed.result["cache"]["executed"] == 14

    boxed.tfci("history", "--push", *shared)
    boxed.forget_runs()
    boxed.append("eat.py", "# Every action runs again.")
    run(boxed, "build", "few", own=shared)
    assert (boxed.result["memory"]["remembered"], boxed.result["memory"]["kills"]) == (True, [])
    assert boxed.result["cache"]["executed"] == 14
    assert record(boxed)["inputs"] == first["inputs"]

    add_package(boxed, "few", [("other", "true")])  # The large targets are gone.
    run(boxed, "build", "few")
    assert (boxed.result["build_failures"], boxed.result["cache"]["executed"]) == ([], 1)


def test_only_the_killed_test_runs_again(boxed):
    flaky = ("flaky", "[ -e /tmp/seen ] || { touch /tmp/seen; exit 1; }")
    add_package(boxed, "mixed", [("broken", "exit 1")], [*pair("mixed"), flaky, ("fine", "true")])
    boxed.tfci("exec", "--", "rm", "-f", "/tmp/starts")
    run(boxed, "test", "mixed", "--keep_going", "--nocache_test_results", code=1)
    passed = {f"//mixed:{name}": "passed" for name in ("one", "two", "fine")}
    assert (boxed.statuses, len(boxed.result["tests"])) == (passed | {"//mixed:flaky": "failed"}, 4)
    assert [target["label"] for target in boxed.result["build_failures"]] == ["//mixed:broken"]
    assert boxed.result["rerun_targets"] == ["//mixed:flaky", "//mixed:broken"]
    assert [record(boxed)["tests"][label][:3] for label in passed] == [["passed", 1, 0]] * 3
    assert not record(boxed)["steps"][-1]["is_cut_short"]
    assert "flakyFailure" not in boxed.read("build_output/junit.xml")
    counts = starts(boxed)
    assert (counts["flaky"], counts["broken"], counts["fine"]) == (1, 1, 1)
    assert counts["one"] + counts["two"] > 2


def test_a_test_that_bazel_retried_after_a_kill_is_no_flake(boxed):
    add_package(
        boxed, "again", tests=[("once", f"[ -e /tmp/ate ] || {{ touch /tmp/ate; {eat(TOO_LARGE)}; }}")]
    )
    run(boxed, "test", "again", "--flaky_test_attempts=2")
    assert record(boxed)["tests"]["//again:once"][:3] == ["passed", 1, 0]
    assert len(boxed.result["memory"]["kills"]) == 1


def test_the_only_test_is_killed_once(boxed):
    add_package(
        boxed, "only", tests=[("once", f"[ -e /tmp/only ] || {{ touch /tmp/only; {eat(TOO_LARGE)}; }}")]
    )
    run(boxed, "test", "only")
    assert (boxed.statuses, boxed.result["rerun_targets"]) == ({"//only:once": "passed"}, [])


def test_a_compile_that_does_not_fit_alone(boxed):
    boxed.write("huge/BUILD", 'cc_library(name = "huge", srcs = ["huge.cc"])')
    boxed.write("huge/huge.cc", '#include "/dev/zero"\n')
    done = run(boxed, "build", "huge", "--jobs=2", code=125)
    assert "CppCompile of //huge:huge does not fit in 700.0 MiB, even with one job" in done.text
    assert "--memory in docker.args" in done.text
    assert [kill["jobs"] for kill in boxed.result["memory"]["kills"]] == [2, 1]
    assert [target["killed"] for target in boxed.result["build_failures"]] == [True]


@pytest.mark.parametrize(("verb", "code"), [("test", 3), ("build", 1)])
def test_a_kill_of_something_else_causes_no_retry(boxed, verb, code):
    package = f"stray-{verb}"
    fails = f"{eat(TOO_LARGE)} || true; echo 41 is not 42; exit 1"
    scripts = [("flaky", f"[ -e /tmp/{package} ] || {{ touch /tmp/{package}; {fails}; }}")]
    add_package(boxed, package, **{"tests" if verb == "test" else "actions": scripts})
    assert "is not retried" in run(boxed, verb, package, code=code).text
    [failure] = boxed.result["tests" if verb == "test" else "build_failures"]
    # Nothing tells it from a failure that the kill has caused, so it is no evidence either.
    assert (failure["killed"], boxed.result["memory"]["retries"]) == (True, 0)


def test_a_killed_server(boxed):
    offer = "echo 1000 >/proc/$$(cat ../../server/server.pid.txt)/oom_score_adj"
    once = f"[ -e /tmp/offered ] || {{ touch /tmp/offered; {offer}; python3 -c 'b\"x\" * (600 << 20)'; }}"
    add_package(boxed, "server", [("once", once)], [("fine", "true")])
    run(boxed, "test", "server")
    assert boxed.result["memory"]["kills"][0]["action"] == "Bazel itself"
    assert boxed.statuses == {"//server:fine": "passed"}


def test_on_the_host(host):
    add_package(host, "pair", pair("host"))
    done = run(host, "build", "pair", own=["--set=bazel.fit_memory=false"], code=125)
    assert ("(Killed)" in host.result["build_failures"][0]["error"], host.result["memory"]["retries"]) == (
        True,
        0,
    )
    assert "Raise the limit of the CI job" in done.text
    host.append("eat.py", "# Every action runs again.")
    host.launcher.insert(2, "--env=CI=true")
    run(host, "build", "pair")
    host.launcher.pop(2)
    assert (host.result["memory"]["limit"], host.result["memory"]["retries"] > 0) == (700 << 20, True)


def test_a_signal_alone_proves_nothing(host):
    add_package(host, "signal", [("signal", "echo the last words; kill -9 $$$$")])
    done = run(host, "build", "signal", code=1)
    assert host.result["memory"] is None
    assert "| Executing genrule //signal:signal failed: (Killed)\n  | the last words" in done.out


def test_a_killed_test_blames_no_commit_and_is_not_excused(boxed):
    boxed.append(".bazelrc", "build --jobs=1")
    commits = []
    loses_a_child = f"exec 2>/dev/null; {eat(TOO_LARGE)} || exit 1"
    for script in ("true", eat(TOO_LARGE), loses_a_child, "exit 1"):
        add_package(boxed, "search", tests=[("test", script)])
        commits.append(boxed.commit())
    words = ["test", "--good", commits[0], "--bad", commits[3], "--format=json", "--", "//search/..."]
    answer = boxed.tfci("bisect", *words, code=None).json
    assert (answer["culprit"], set(answer["candidates"])) == (None, set(commits[1:]))

    boxed.git("checkout", "-q", commits[1])
    boxed.commit("a change that does not matter")
    run(boxed, "test", "search", code=125)
    assert record(boxed)["tests"]["//search:test"][:3] == ["failed", 0, 0]
    triage = boxed.tfci("triage", "--base", commits[1], "--format=json", code=None).json
    assert (triage["cleared"], [test["verdict"] for test in triage["tests"]]) == (False, ["unknown"])

    # The base fails in just the same way as the change, but only for lack of memory.
    boxed.git("checkout", "-q", commits[3])
    run(boxed, "test", "search", code=3)
    triage = boxed.tfci("triage", "--base", commits[2], "--format=json", code=None).json
    assert (triage["cleared"], [test["verdict"] for test in triage["tests"]]) == (False, ["unknown"])


def test_with_remote_execution_only_a_local_kill_is_retried(tmp_path):
    with hungry.in_tfcis_container(tmp_path) as boxed, two_workers(tmp_path) as (worker, _):
        boxed.replace("tfci.toml", "--network=none", "--network=host")
        far = "[ -e /worker/seen ] || { touch /worker/seen; kill -9 $$; }"
        add_package(boxed, "remote", tests=[("near", killed_once("near")), ("far", far)])
        boxed.replace("remote/BUILD", 'name = "near"', 'name = "near", tags = ["no-remote-exec"]')
        flags = [f"--remote_executor=grpc://127.0.0.1:{worker.port}", "--spawn_strategy=remote,local"]
        run(boxed, "test", "remote", *flags, code=3)
        assert boxed.statuses == {"//remote:near": "passed", "//remote:far": "failed"}
        assert [kill["label"] for kill in boxed.result["memory"]["kills"]] == ["//remote:near"]
