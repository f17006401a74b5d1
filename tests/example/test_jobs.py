"""The example, with real Bazel in a real container."""

import json
import signal
import tarfile

import pytest

from support.engines import derive, own_image
from support.project import docker, wait_for
from support.users import as_another_user

pytestmark = pytest.mark.docker
C_TEST = "//tensorflow/c:c_api_test"
SUITE = [C_TEST, "//tensorflow/python/eager:ops_test", "//tensorflow/tools:environment_test"]


def server_pid(example):
    return example.tfci("exec", "--", "bazel", "info", "server_pid").out


def test_pycpp_and_any_share_a_warm_server_in_a_path_with_a_space(example):
    example.tfci("run", "pycpp", env={"TFCI": "py311,linux_x86,disk_cache"})
    assert example.statuses == dict.fromkeys(SUITE, "passed")
    assert "Critical path" in example.read("build_output/script.log")
    assert example.result["commit"] == example.git("rev-parse", "HEAD")
    pid = server_pid(example)
    example.tfci("run", "any", "--", C_TEST)
    assert "100% of" in example.tfci("run", "any", env={"TF_ANY_TARGETS": C_TEST}).out
    assert server_pid(example) == pid
    assert example.git("status", "--porcelain") == ""


def test_numpy1_swaps_the_lock_file_for_the_build_and_puts_it_back(example):
    example.tfci("run", "pycpp", "-p", "py311,linux_x86,numpy1,enable_pycpp_build")
    assert example.result["tests"] == []
    assert "numpy==1.26.4" in example.read("bazel-bin/tensorflow/tools/requirements.txt")
    assert example.git("status", "--porcelain") == ""


def test_failed_runs_only_the_failure_although_the_config_holds_patterns(example):
    example.replace("tensorflow/c/c_api_test.c", "2), 3)", "2), 4)")
    example.tfci("run", "pycpp", "-p", "py312,linux_x86", code=3)
    example.tfci("run", "--failed", code=3)
    assert (example.statuses, example.result["profiles"]) == ({C_TEST: "failed"}, ["py312", "linux_x86"])
    example.git("checkout", ".")
    example.tfci("run", "--failed")
    assert example.statuses == {C_TEST: "passed"}
    assert "nothing to run again" in example.tfci("run", "--failed").err


def test_a_library_that_does_not_compile_is_named_with_its_error(example):
    example.append("tensorflow/c/c_api.c", "not C at all")
    out = example.tfci("run", "any", "--", "//tensorflow/python/eager:ops_test", code=1).out
    assert example.statuses == {"//tensorflow/python/eager:ops_test": "unbuilt"}
    assert [target["label"] for target in example.result["build_failures"]] == ["//tensorflow/c:library"]
    assert "  | tensorflow/c/c_api.c:4:1: error" in out


def test_failed_builds_a_target_that_is_no_test(example):
    example.append("tensorflow/c/BUILD", 'genrule(name = "notes", outs = ["notes.txt"], cmd = "exit 1")')
    example.tfci("run", "pycpp", "--", "--keep_going", code=1)
    assert example.result["rerun_mode"] == "build"
    example.replace("tensorflow/c/BUILD", "exit 1", "touch $@")
    example.tfci("run", "--failed")
    assert example.result["steps"][1]["argv"][1] == "build"


def test_a_target_that_does_not_exist_or_analyze_is_named(example):
    example.tfci("run", "any", "--", "//tensorflow/c:absent", code=1)
    assert [target["label"] for target in example.result["build_failures"]] == ["//tensorflow/c:absent"]
    example.replace("tensorflow/c/BUILD", '        ":c_api",\n', '        "//nowhere:dep",\n')
    assert "nowhere" in example.tfci("run", "any", "--", C_TEST, code=1).out.partition("UNBUILT")[2]
    assert example.result["rerun_targets"] == [C_TEST]


def test_ctrl_c_stops_bazel_and_frees_its_lock(example):
    pid = server_pid(example)
    process = example.start("run", "any", "--", "//showcase:timeout_test", "--test_timeout=3000")
    [container] = example.containers()
    wait_for(lambda: "run_unittest" in docker("top", container))
    process.send_signal(signal.SIGINT)
    example.finish(process, 130)
    wait_for(lambda: "run_unittest" not in docker("top", container), seconds=10)
    assert example.tfci("exec", "--", "bazel", "--noblock_for_lock", "info", "server_pid").out == pid


def test_requirements_passes_arguments_to_the_updater(example):
    example.tfci("run", "requirements", "--", "--upgrade")
    assert "numpy==2.2.6" in example.read("requirements_lock_3_11.txt")


def test_the_code_checks_run_real_bats(example):
    assert "ok 2 lock files" in example.tfci("run", "ci/official/code_check_full.sh").out
    example.append("tensorflow/tools/environment_test.py", "def (")
    assert (
        "not ok 2 changed Python files parse" in example.tfci("run", "code_check_changed_files", code=1).out
    )
    [test] = example.result["tests"]
    assert [case["name"] for case in test["failed_cases"]] == ["changed Python files parse"]
    # The traceback in the failure names the broken file, which helps more than the line in the bats file.
    assert test["failed_cases"][0]["file"] == "tensorflow/tools/environment_test.py"
    assert 'tests="2" failures="1"' in example.read("build_output/junit.xml")


def test_libtensorflow_stages_only_its_own_archive(example, tmp_path):
    example.write("build_output/stale.tar.gz", "old")
    example.tfci(
        "run", "libtensorflow", "--yes", "--set=staging.enable=1", f"--set=staging.uri={tmp_path.as_uri()}"
    )
    [archive] = tmp_path.glob("[!.]*")  # The records are in .tfci.
    assert archive.name == "libtensorflow-cpu-linux-x86_64.tar.gz"
    with tarfile.open(archive) as opened:
        assert any(name.endswith("libminitf.so") for name in opened.getnames())


def test_a_matrix_shares_one_disk_cache_and_container(example):
    axes = [
        "--axis",
        "py311,py312",
        "--axis",
        "linux_x86,linux_x86_cuda",
        "--exclude",
        "py312,linux_x86_cuda",
    ]
    before = example.containers()
    done = example.tfci("matrix", "pycpp", "-p", "disk_cache", *axes, "--format", "json")
    assert [run["verdict"] for run in done.json["runs"]] == ["passed"] * 3
    result = json.loads(example.read("build_output/py312-linux_x86/result.json"))
    assert result["settings"]["TFCI_PYTHON_VERSION"] == "3.12"
    [blobs] = (example.root / "build_output").glob("**/cas")
    assert blobs.parent.parent == example.root / "build_output/cache"
    assert before in ([], example.containers())


def test_doctor_passes(example):
    assert "ok       bazel   Bazel 7" in example.tfci("doctor").out


def test_a_broken_tool_in_a_new_image_fails_a_test_that_had_passed(project):
    project.copy_example("mini_tensorflow")
    uid = as_another_user(project)
    run = ["run", "any", "--", "//tensorflow/tools:environment_test"]
    with own_image() as image:
        project.env["TFCI_DOCKER_IMAGE"] = image
        docker("tag", "tfci-example:latest", image)
        project.tfci("-p", "py311,linux_x86,disk_cache", *run)
        derive(image, "tfci-example:latest", "ln -sf /bin/false /usr/bin/git")
        project.tfci(*run, code=3)
        assert "FAILED" in project.read("bazel-testlogs/tensorflow/tools/environment_test/test.log")
        assert {path.lstat().st_uid for path in project.root.rglob("*")} == {uid}
        project.tfci("-p", "py311,linux_x86,disk_cache", *run, code=3)
        project.tfci("container", "remove")
