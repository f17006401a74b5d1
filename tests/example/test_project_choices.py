"""tfci under a project's own choices: rc files, pattern files, caches, output folders and Bazel's version."""

import re
import zipfile

import pytest

from support.bazel9 import make_offline_for_bazel9
from support.engines import grpc_cache
from support.project import Project
from support.terminal import on_a_terminal
from support.wheels import build_wheel

pytestmark = pytest.mark.docker
ALL_TESTS = ["//:calendar_test", "//:days_test", "//:usage_test"]


@pytest.fixture(scope="module")
def warm_plain(tmp_path_factory):
    with Project.new(tmp_path_factory.mktemp("plain")) as project:
        project.copy_example("plain")
        project.env["TFCI_DOCKER_ARGS"] = "--network=host"  # For the cache on loopback.
        yield project


@pytest.fixture
def warm(warm_plain):
    """One checkout and one Bazel server for the whole file."""
    yield warm_plain
    warm_plain.git("reset", "-q", "--hard")
    warm_plain.git("clean", "-fdq")


def break_the_calendar(project):
    project.replace("calendar.cc", "% 400", "% 300")


def add_wheel_job(project):
    wheel = build_wheel(project.root / "source")
    project.append(
        "BUILD",
        f'genrule(name = "wheel", srcs = ["source/{wheel.name}"], outs = ["{wheel.name}"], cmd = "cp $< $@")',
    )
    project.job("wheel", '{ bazel = ["build", "//:wheel"] }', '{ action = "collect-wheels" }')
    return project.root / "build_output" / wheel.name


@pytest.mark.parametrize(
    "rc",
    [
        "test --config=suite\ntest:suite -- //...",
        "test --target_pattern_file=all.txt",
        "common --enable_platform_specific_config\ntest:linux //...",
    ],
)
def test_only_runs_one_target_whatever_patterns_the_rc_file_adds(warm, rc):
    warm.write("all.txt", "//...\n")
    warm.write(".bazelrc", f'build --test_arg="a\\.b"\n{rc}\n')
    warm.write("usage_test.sh", '#!/bin/sh\n[ "$*" = a.b ]')
    server = warm.tfci("bazel", "info", "server_pid").out
    done = warm.tfci("run", "any", "--only", "//:usage_test")
    assert warm.statuses == {"//:usage_test": "passed"}
    assert "Warning" not in done.err
    assert warm.tfci("bazel", "info", "server_pid").out == server


def test_failed_after_a_pattern_file_reruns_the_failures(warm):
    break_the_calendar(warm)
    warm.write("all.txt", "//...  # everything\n")
    warm.tfci("run", "any", "--", "--target_pattern_file=all.txt", code=3)
    warm.tfci("run", "--failed", code=3)
    assert list(warm.statuses) == ["//:calendar_test", "//:days_test"]


def test_a_bare_name_in_a_package_means_what_it_does_to_bazel(warm):
    warm.write("pkg/BUILD", 'sh_test(name = "my_test", srcs = ["t.sh"])')
    warm.write("pkg/t.sh", "#!/bin/sh", executable=True)
    warm.tfci("-C", "pkg", "run", "any", "--", "--subcommands", "my_test")
    assert warm.statuses == {"//pkg:my_test": "passed"}
    assert warm.tfci("-C", "pkg", "bazel", "query", ":all").out == "//pkg:my_test\n"
    assert not (warm.root / "pkg/build_output").exists()


def test_a_job_that_is_given_a_target_runs_everything_and_hints_at_only(warm):
    assert "pass --only //:days_test" in warm.tfci("run", "test", "--", "//:days_test").err
    assert list(warm.statuses) == ALL_TESTS


def test_each_run_warns_while_another_bazel_runs_than_bazelversion_names(warm):
    for text, warns in (("8.x", True), ("7.x", False), ("some-fork/5.0.0", True)):
        warm.write(".bazelversion", f"{text}\n")
        err = warm.tfci("run", "any", "//:usage_test").err
        assert (f"Bazel is 7.7.1, but .bazelversion asks for {text}" in err) is warns


def test_the_projects_repository_cache_wins(warm):
    assert "tfci/downloads" in warm.tfci("bazel", "info", "repository_cache").out
    warm.write(".bazelrc", f"common --repository_cache={warm.root}/vendored\n")
    assert warm.tfci("bazel", "info", "repository_cache").out == f"{warm.root}/vendored\n"


def test_coverage_leaves_its_report_as_an_artifact_until_the_next_run(warm):
    warm.tfci("run", "test", "--mode", "coverage")
    assert list(warm.statuses) == ALL_TESTS
    assert [artifact["path"] for artifact in warm.result["artifacts"]] == ["coverage.lcov"]
    assert re.search(r"SF:calendar.cc\nDA:3,[1-9]", warm.read("build_output/coverage.lcov"))
    assert 'href="./coverage.lcov"' in warm.read("build_output/index.html")
    warm.tfci("run", "any", "//:usage_test")
    assert not (warm.root / "build_output/coverage.lcov").exists()


def test_tfci_bazel_and_the_shells_bazel_keep_the_jobs_analysis_cache(warm):
    warm.write(".bazelrc", "build:mine --copt=-DMINE\ntest:checks --test_env=A=1\n")
    warm.write(".tfci/mine.toml", 'append.bazel.args = ["--config=mine", "--define=where=a b"]')
    warm.env["TFCI"] = "mine"
    try:
        warm.tfci("run", "build")
        typed = b"bazel build //:days && bazel query //:days && bazel --version"
        for done in (warm.tfci("bazel", "build", "//:days"), warm.tfci("shell", stdin=typed)):
            assert "(0 packages loaded, 0 targets configured)" in done.err
        assert warm.tfci("bazel", "run", "//:days", "--", "2000").out == "366\n"
        assert "discarding analysis cache" in warm.tfci("exec", "--", "bazel", "build", "//:days").err
    finally:
        del warm.env["TFCI"]


def test_in_a_terminal_bazel_has_colours_and_progress_and_the_log_has_neither(warm):
    warm.write("usage_test.sh", "#!/bin/sh\nsleep 2; printf 'hunter2\\033[0mhunter2\\n'; exit 1")
    shown = on_a_terminal(warm, "run", "test", env={"MY_TOKEN": "hunter2hunter2"}, code=3)
    assert "\x1b[32mINFO: " in shown
    assert "\x1b[1A\x1b[K" in shown
    log = warm.read("build_output/script.log")
    assert "Executed " in log
    assert not re.search(r"[\x1b\r]|\[\d+ / \d+\]|hunter2", log)


@pytest.mark.parametrize(
    "flags", ["--remote_download_minimal", "--build_event_json_file=mine.json --remote_download_minimal"]
)
def test_wheels_logs_and_cases_are_found_under_a_grpc_cache(warm, flags, tmp_path):
    wheel = add_wheel_job(warm)
    break_the_calendar(warm)
    warm.write("usage_test.sh", "#!/bin/sh\necho kept >$TEST_UNDECLARED_OUTPUTS_DIR/note; exit 1")
    with grpc_cache(tmp_path / "casd") as address:
        warm.write(".bazelrc", f"build --remote_cache=grpc://{address} {flags}\n")
        for _ in range(2):  # The second build finds everything in the cache.
            warm.tfci("bazel", "clean")
            wheel.unlink(missing_ok=True)
            warm.tfci("run", "wheel", "-p", "no_upload")
        assert (warm.result["cache"]["remote_hits"], zipfile.is_zipfile(wheel)) == (1, True)

        warm.tfci(
            "run", "test", "-p", "no_upload", "--", "--runs_per_test=2", "--flaky_test_attempts=2", code=3
        )
        calendar, _, usage = warm.result["tests"]
        assert len(calendar["failed_cases"]) == 2
        assert "Value of: IsLeapYear(2000)" in warm.read(f"build_output/{calendar['log']}")
        assert len(usage["outputs"]) == 2
        assert 'name="EveryFourthYear"' in warm.read("build_output/junit.xml")

        warm.append("calendar.cc", "oops")
        assert "  | calendar.cc:6:1: error" in warm.tfci("run", "build", "-p", "no_upload", code=1).out


@pytest.mark.parametrize("flag", ["--output_base", "--output_user_root"])
def test_an_output_folder_of_the_projects_own_is_used_and_mounted(plain, flag):
    folder = plain.home / "cache/elsewhere"
    plain.write(".bazelrc", f"startup {flag}={folder}\n")
    wheel = add_wheel_job(plain)
    plain.tfci("run", "wheel")
    assert zipfile.is_zipfile(wheel)
    assert list(folder.rglob(wheel.name))


def test_init_makes_jobs_that_work_with_a_test_only_config_and_a_root_glob(plain):
    (plain.root / "tfci.toml").unlink()
    plain.write(".bazelrc", "test:ci --test_env=FROM_CI=1\n")
    plain.write(".bazelignore", b"node_modules\r\nother")
    plain.append("BUILD", 'filegroup(name = "everything", srcs = glob(["**"], exclude = ["bazel-*/**"]))')
    plain.tfci("init", "--image", "tfci-example:latest")
    assert (plain.root / ".bazelignore").read_bytes() == b"node_modules\r\nother\r\nbuild_output\r\n"
    plain.tfci("run", "build")
    assert "--config=ci" in plain.plan("test")[-1]["argv"]
    assert "build_output" not in plain.tfci("bazel", "query", "labels(srcs, //:everything)").out
    out = plain.tfci("doctor", "--set", "bazel.args=--config=ci", code=1).out
    assert "No rc file defines 'ci' for `bazel build`" in out


def test_a_module_that_does_not_resolve_is_quoted(project):
    project.copy_example("mini_tensorflow")
    project.replace("tfci.toml", "latest", "bazel9")
    make_offline_for_bazel9(project.root)
    project.append("MODULE.bazel", 'bazel_dep(name = "absent_module", version = "1.0")')
    done = project.tfci("run", "any", "//tensorflow/c:c_api_test", code=48)
    assert "an external dependency could not be resolved" in done.err
    assert "absent_module" in project.result["message"]
