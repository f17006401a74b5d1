"""Changes that break something in a way that looks like an old failure or a flake."""

import pytest

from support.engines import images_of_worktrees
from support.project import docker
from support.pull_requests import Case, reporting
from support.suites import FAILS, IMAGE, add_test, counting, triage

pytestmark = pytest.mark.docker
CI = {"CI": "true"}


def gate(suite, *args, env=None, code=1):
    suite.commit("change")
    suite.tfci("run", "test", code=3, env=env)
    return triage(suite, "--base=HEAD~", *args, code=code, env=env)


@pytest.mark.parametrize("log", ["compact", "binary"])
def test_a_new_crash_is_seen_beside_the_projects_own_execution_log(suite, log):
    old = Case("Login", "renders", "AssertionError: expected 1024")
    suite.append(".bazelrc", f"build --execution_log_{log}_file=/tmp/own.log")
    for name in ("same", "crash"):
        add_test(suite, name, reporting([old]))
    suite.commit("base")
    add_test(suite, "crash", reporting([old], then="kill -SEGV $$"))
    assert gate(suite).verdicts == {"//:same": "already-failing", "//:crash": "unknown"}


def test_failures_that_differ_in_their_case_their_error_or_their_report(suite):
    old = Case("Login", "renders", "AssertionError: expected 1024, got 1000 in $$")
    new = Case("Cart", "renders", old.failure)
    changed = {
        "same": reporting([old, Case("Menu", "opens")]),
        "error": reporting([Case("Login", "renders", old.failure.replace("Assertion", "Name"))]),
        "number": reporting([Case("Login", "renders", old.failure.replace("1000", "99999999"))]),
        "namesake": reporting([old, new]),
        "ampersand": reporting([old, Case("A", "a & b"), new]),
        "crash": reporting([old], then="kill -SEGV $$"),
    }
    for name in changed:
        add_test(suite, name, reporting([old]))
    suite.commit("base")
    for name, script in changed.items():
        add_test(suite, name, script)
    done = gate(suite)
    assert done.verdicts == {
        "//:same": "already-failing",
        **dict.fromkeys(["//:error", "//:number", "//:namesake"], "new"),
        **dict.fromkeys(["//:ampersand", "//:crash"], "unknown"),
    }
    assert "Cart.renders fails only here" in done.evidence["//:namesake"]


def test_the_repeats_are_ordinary_runs(suite):
    locked = "echo it is locked; exit 1"
    add_test(suite, "lock", f"mkdir /tmp/lock || {{ {locked}; }}; sleep 0.1; rmdir /tmp/lock")
    add_test(suite, "seed", "true")
    suite.commit("base")
    add_test(suite, "lock", locked)
    add_test(suite, "seed", '[ "${TEST_RANDOM_SEED:-301}" != 301 ]')
    assert gate(suite).verdicts == {"//:lock": "new", "//:seed": "new"}


@pytest.mark.parametrize("how", ["flag", "attribute"])
def test_a_triage_without_the_runs_variable_clears_nothing(suite, how):
    suite.replace("tfci.toml", "[docker]", '[docker]\npass_env = ["MODE"]')
    suite.write(".bazelrc", "test --test_env=MODE" if how == "flag" else "")
    add_test(suite, "strict", "true")
    if how == "attribute":
        suite.write("names.bzl", 'NAMES = ["MODE"]')
        suite.replace("BUILD", '["strict.sh"]', '["strict.sh"], env_inherit = NAMES')
        suite.write("BUILD", f'load(":names.bzl", "NAMES")\n{suite.read("BUILD")}')
    suite.commit("base")
    add_test(suite, "strict", '[ "$MODE" != strict ]')
    suite.commit("change")
    suite.tfci("run", "test", code=3, env={"MODE": "strict"})
    done = triage(suite, "--base=HEAD~", code=1)
    assert done.verdicts == {"//:strict": "unknown"}
    assert done.json["obstacles"] == ["The variable MODE was set in that run, and is not now."]
    assert "still open" in suite.tfci("run", "--failed", code=1).text
    assert "It flaked in 0 of" in suite.tfci("history", "strict").out
    suite.tfci("run", "--failed", code=3, env={"MODE": "strict"})


def test_a_file_that_only_the_users_checkout_has(suite):
    suite.append(".gitignore", "*.cfg\nbin/")
    suite.write("bin/tool", "")
    suite.append("BUILD", 'filegroup(name = "local", srcs = glob(["data/*"], allow_empty = True))')
    add_test(suite, "declared", f"grep -qs good data/* || {{ {FAILS}; }}", data=[":local"])
    add_test(suite, "beside", f'grep -qs good "$(dirname "$(realpath "$0")")/b.cfg" || {{ {FAILS}; }}')
    add_test(suite, "old", FAILS)
    suite.commit("base")
    for name, file in (("declared", "data/a.cfg"), ("beside", "b.cfg")):
        suite.write(file, "good")
        suite.replace(f"{name}.sh", "good", "best")
    done = gate(suite)
    assert done.verdicts == {"//:declared": "unknown", "//:beside": "unknown", "//:old": "already-failing"}
    assert "b.cfg" in done.evidence["//:beside"]


@pytest.mark.parametrize("how", ["suite", "step", "job"])
def test_a_failure_that_the_bases_job_does_not_have_is_new(suite, how):
    add_test(suite, "idle", FAILS, tags=["manual"])
    suite.append("BUILD", 'test_suite(name = "chosen", tests = ["fine"])')
    suite.replace("tfci.toml", '"//..."', '"//:chosen"')
    suite.replace("tfci.toml", "jobs.test", "jobs.other" if how == "job" else "jobs.test")
    suite.commit("base")
    step = '{ bazel = ["test", "--test_env=ASAN=1", "//:idle"] }'
    if how == "suite":
        suite.replace("BUILD", '["fine"]', '["fine", "idle"]')
    elif how == "step":
        suite.replace("tfci.toml", '"//:chosen"] }', f'"//:chosen"] }}, {step}')
    else:
        suite.job("test", step)
    assert gate(suite).verdicts == {"//:idle": "new"}


def test_a_change_does_not_vouch_for_its_own_flake(suite):
    add_test(suite, "fine", f"{counting()}; case $run in 1 | 22) {FAILS};; esac")
    for pushes in (1, 2):
        suite.commit("a push")
        suite.tfci("run", "test", "--", "--nocache_test_results", code=3)
        assert triage(suite, f"--base=HEAD~{pushes}", code=1).verdicts == {"//:fine": "unknown"}


def test_a_rare_flake_that_an_ancestor_has_shown_is_excused(suite):
    # Only this checkout's container has the file, so the base never fails.
    mark = "/tmp/fail-once"
    suite.job("mark", f"touch {mark}")
    add_test(suite, "rare", f"! rm {mark} 2>/dev/null || {{ {FAILS}; }}")
    suite.write(".bazelrc", "test --nocache_test_results")
    suite.commit("an ancestor")
    suite.tfci("run", "mark")
    suite.tfci("run", "test", code=3)
    suite.tfci("run", "test")
    suite.commit("base")
    suite.tfci("run", "mark")
    assert gate(suite, code=0).verdicts == {"//:rare": "flaky"}


@pytest.mark.parametrize("args", [[], ["--base=origin/main"]])
@pytest.mark.parametrize("env", [{}, CI])
def test_a_commit_is_not_compared_with_itself(suite, args, env):
    add_test(suite, "fine", FAILS)
    suite.commit("it breaks main")
    suite.git("update-ref", "refs/remotes/origin/main", "HEAD")
    suite.git("config", "remote.origin.url", str(suite.root))
    suite.write("coverage.out", "left by an earlier step")
    suite.tfci("run", "test", code=3, env=env)
    done = triage(suite, *args, code=1, env=env)
    assert done.verdicts == {"//:fine": "unknown"}
    assert "HEAD is the base itself" in done.json["obstacles"][0]


@pytest.mark.parametrize(
    ("file", "doubt"),
    [
        ("data/expected", "by an absolute path"),
        ("ci/Dockerfile", "an image that was built from it"),
        (".github/workflows/test.yml", "set up this machine"),
        ("requirements.txt", "set up this machine"),
        ("configure.py", "written an rc file"),
        ("README.md", ""),
    ],
)
def test_a_change_that_reaches_the_base_from_outside(suite, file, doubt):
    add_test(suite, "old", FAILS)
    suite.write(".bazelrc", f"test --test_env=DATA={suite.root}/data\ntry-import %workspace%/made.bazelrc")
    suite.append(".gitignore", "made.bazelrc")
    suite.write("made.bazelrc", "")
    pipeline = "paths-ignore:\n  - README.md\nsteps:\n  - run: pip install -r requirements.txt\n"
    suite.write(".github/workflows/test.yml", pipeline)
    suite.commit("base")
    suite.write(file, "made.bazelrc" if file == "configure.py" else "changed")
    assert doubt in gate(suite, env=CI, code=1 if doubt else 0).evidence["//:old"]


@pytest.mark.parametrize("args", ["-v ./given:/given", "--env-file given/mode"])
def test_the_base_has_its_own_copy_of_what_the_container_is_given(suite, args):
    script = f'[ ! -e /given ] || . /given/mode; if [ "$MODE" = bad ]; then {FAILS}; fi'
    add_test(suite, "old", script, tags=["external"])
    suite.write(".bazelrc", "test --test_env=MODE")
    suite.write("given/mode", "MODE=good\n")
    suite.commit("base")
    suite.write("given/mode", "MODE=bad\n")
    assert gate(suite, env={"TFCI_DOCKER_ARGS": args}, code=1).verdicts == {"//:old": "new"}


@pytest.mark.parametrize(("readme", "verdict"), [("the same", "new"), ("edited", "unknown")])
def test_the_base_does_not_fail_for_lack_of_a_mounted_folders_ignored_files(suite, readme, verdict):
    suite.append(".gitignore", "*.local")
    suite.write("data/README", "the same")
    suite.write("data/words.local", "hello")
    add_test(suite, "old", f"grep -rq hello /data || {{ {FAILS}; }}", tags=["external"])
    suite.commit("base")
    suite.write("data/README", readme)
    add_test(suite, "old", f"grep -rq helo /data || {{ {FAILS}; }}", tags=["external"])
    assert gate(suite, env={"TFCI_DOCKER_ARGS": "-v ./data:/data:ro"}).verdicts == {"//:old": verdict}


def test_the_base_builds_its_own_image(project):
    image = f"tfci-test-{project.home.parent.name.lower()}"
    project.write(".gitignore", "bazel-*\n")
    project.write("WORKSPACE", "")
    project.write("BUILD", "")
    project.write("image/Dockerfile", f"FROM {IMAGE}\nRUN touch /needed")
    project.use_container(image)
    project.append("tfci.toml", 'rebuild = true\nrebuild_args = ["image"]')
    project.job("test", '{ bazel = ["test", "//..."] }')
    add_test(project, "needs", "[ -e /needed ]")
    project.commit("base")
    project.replace("image/Dockerfile", "needed", "other")
    try:
        assert gate(project).verdicts == {"//:needs": "new"}
    finally:
        docker("rm", "-f", *project.containers())
        docker("rmi", image, *images_of_worktrees(project))


def test_each_failed_action_of_a_target_counts(suite):
    suite.append("BUILD", 'cc_library(name = "library", srcs = ["a.cc", "b.cc"])')
    suite.write("a.cc", "int a = missing;\n")
    suite.write("b.cc", "int b;\n")
    suite.write(".bazelrc", "build --keep_going")
    suite.commit("base")
    suite.write("b.cc", "#include <map>\nint b = absent;\n")
    suite.tfci("run", "test", code=1)
    assert triage(suite, "--base=HEAD", code=1).verdicts == {"//:library": "new"}


def test_a_lint_error_hides_no_test_and_a_failed_download_is_no_excuse(suite):
    suite.write(
        "lint.bzl",
        """
        def _lint(target, ctx):
            if ctx.label.name != "fine":
                return []
            out = ctx.actions.declare_file("lint.out")
            ctx.actions.run_shell(outputs = [out], command = "echo too long; exit 1")
            return [OutputGroupInfo(lint = [out])]

        lint = aspect(_lint)
        """,
    )
    suite.write(".bazelrc", "test --keep_going --aspects=//:lint.bzl%lint --output_groups=+lint")
    suite.write("down.bzl", 'down = repository_rule(lambda ctx: ctx.download("file:///absent", "a"))')
    suite.write("WORKSPACE", 'load("//:down.bzl", "down")\ndown(name = "down")')
    add_test(suite, "blocked", "true", data=["@down//:a"])
    suite.commit("base")
    add_test(suite, "fine", FAILS)
    suite.tfci("run", "test", code=1)
    verdicts = triage(suite, "--base=HEAD", code=1).verdicts
    assert {"//:fine", "//:blocked"} <= verdicts.keys()
    assert verdicts["//:fine"] != "already-failing"
    assert "unknown" in {verdict for label, verdict in verdicts.items() if label != "//:fine"}


def test_repeated_names_and_retried_cases_are_reported(suite):
    twice = [Case("A", "x", "one"), Case("A", "x", "two")]
    add_test(suite, "twice", reporting(twice))
    retried = "<testsuite><testcase name='x'><flakyFailure message='once'/></testcase></testsuite>"
    add_test(suite, "retried", reporting([retried], then="true"))
    suite.tfci("run", "test", "--", "--runs_per_test=2", code=3)
    tests = {test["label"]: test for test in suite.result["tests"]}
    assert (tests["//:twice"]["failed_case_count"], tests["//:retried"]["status"]) == (2, "flaky")
    report = suite.read("build_output/junit.xml")
    assert (report.count("<failure "), report.count("<flakyFailure ")) == (2, 1)
