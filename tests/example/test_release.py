"""From a commit to an installed wheel, with real Bazel, auditwheel and servers on loopback."""

import hashlib
import json
import re
import subprocess
import sys

import pytest

from tfci.util.files import remove_tree

from support.later_bazels import use_for_mini_tensorflow
from support.project import REPOSITORY
from support.releases import names
from support.servers import BUCKET, gcs_emulator, gcs_environment, pypi_server
from support.wheels import build_wheel

pytestmark = pytest.mark.docker


@pytest.fixture
def staging(example, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(example.env, "TFCI_ARTIFACT_STAGING_GCS_ENABLE", "1")
        patch.setitem(example.env, "TFCI_ARTIFACT_STAGING_GCS_URI", tmp_path.as_uri())
        yield lambda: names(tmp_path)


def test_a_nightly_is_bumped_staged_and_uploaded_and_then_installs_from_the_index(example, tmp_path):
    with gcs_emulator() as storage, pypi_server(tmp_path / "packages", password="hunter2hunter2") as index:
        example.write(".tfci/release.toml", (REPOSITORY / "docs/workflows/release.toml").read_text())
        example.commit("a release is built from a clean checkout")
        env = gcs_environment(storage) | {"TFCI": "py311,linux_x86,release", "CI": "true"}
        env |= {"RELEASE_BUCKET": BUCKET, "TFCI_ARTIFACT_LATEST_GCS_URI": (tmp_path / "latest").as_uri()}
        env |= {"TWINE_REPOSITORY_URL": index, "TWINE_USERNAME": "me", "TWINE_PASSWORD": "hunter2hunter2"}
        example.tfci("run", "wheel", env=env)
        [artifact] = example.result["artifacts"]
        assert [step["name"] for step in example.result["steps"]][-2:] == ["test the wheel", "stage"]
        image = example.result["image"]
        example.tfci("run", "upload", "--set=upload.expect=*cp311*", env=env)
        [entry] = json.loads((tmp_path / "latest/tfci-manifest.json").read_text())["files"]
        assert (entry["image"], entry["profiles"]) == (image, ["py311", "linux_x86", "release"])

        assert re.match(r"tf_nightly_cpu-2\.21\.0\.dev\d{8}-cp311-cp311-.*manylinux_2_27", artifact["path"])
        assert (
            hashlib.sha256((tmp_path / "latest" / artifact["path"]).read_bytes()).hexdigest()
            == artifact["sha256"]
        )
        pip = [
            sys.executable,
            "-m",
            "pip",
            "--isolated",
            "install",
            "--pre",
            "--index-url",
            f"{index}/simple",
        ]
        subprocess.run(
            [*pip, "--python-version=3.11", "--no-deps", "--target", example.root / "site", "tf-nightly-cpu"],
            check=True,
        )
    program = "import sys; sys.path.insert(0, 'site'); import minitf; print(minitf.add(20, 22))"
    assert example.tfci("exec", "--", "python3", "-I", "-c", program).out == "42\n"
    assert list((example.root / "site").glob("*.libs/libbz2-*"))
    assert example.git("status", "--porcelain") == "?? site/"


def test_only_this_builds_wheels_are_checked_tested_and_staged(example, staging):
    example.tfci(
        "run",
        "any",
        "--mode=build",
        "--",
        "//tensorflow/tools/pip_package:wheel",
        "--repo_env=WHEEL_NAME=zzz",
    )
    (example.root / "dist").mkdir(exist_ok=True)
    strays = [
        build_wheel(example.root / folder, name="zzzz", version="99") for folder in ("dist", "build_output")
    ]
    example.tfci("run", "wheel", "--yes", "--set", "wheel.additional_names=tensorflow_extra")
    assert [name.partition("-")[0] for name in staging()] == ["tensorflow_cpu", "tensorflow_extra"]
    assert all("manylinux" in name for name in staging())
    assert example.statuses == {"//tensorflow/tools/pip_package:prebuilt_wheel_test": "passed"}
    assert list((example.root / "dist").iterdir()) == strays[:1]
    assert (example.root / "build_output/extra_wheels" / strays[1].name).exists()


def test_a_wheel_over_a_decimal_limit_fails_and_the_bump_is_undone(example, staging):
    done = example.tfci(
        "run", "wheel", "-y", "--set=version.nightly=1", env={"TFCI_WHL_SIZE_LIMIT": "0.01MB"}, code=1
    )
    assert "over the limit of 9.8 KiB" in done.err
    assert "comes from wheel.size_limit ($TFCI_WHL_SIZE_LIMIT)" in done.err
    assert example.result["artifacts"][0]["limit"] == 10_000
    assert (staging(), example.git("status", "--porcelain")) == ([], "")


@pytest.mark.parametrize(
    ("flags", "code", "step"),
    [
        (["-p", "py312,linux_x86"], 1, "check the wheel"),
        (["--set", "wheel.audit_platform=manylinux_2_27_aarch64"], None, "repair the wheel"),
        (["--set", "wheel.import_checks=import tensorflow"], 1, "install the wheel"),
        (["--set", "wheel.test_args=--run_under=/bin/false"], 3, "test the wheel"),
    ],
)
def test_nothing_is_staged_after_a_failure(example, staging, flags, code, step):
    example.tfci("run", "wheel", "--yes", *flags, code=code)
    assert [one["name"] for one in example.result["steps"] if one["status"] == "failed"] == [step]
    assert staging() == []


def test_installer_wheels(example, staging):
    sets = ["--set=docker.enable=1", "--set=version.nightly=1"]
    example.tfci("run", "installer_wheel", "--yes", "-p", "installer_wheel_tensorflow_cpu", *sets)
    assert len(staging()) == 4
    assert all(
        re.fullmatch(r"tf_nightly_cpu-2\.21\.0\.dev\d{8}-cp3\d+-cp3\d+-win_amd64\.whl", name)
        for name in staging()
    )


def test_dist_may_be_the_output_folder_and_a_wheel_set_aside_before_is_kept(example):
    kept = example.write("dist/.set-aside/mine.whl.1", "precious")
    example.write("dist/mine.whl", "newer")
    example.tfci("run", "wheel", "--set", "output.dir=dist")
    assert len(list(example.root.glob("dist/tensorflow_cpu-*.whl"))) == 1
    assert (kept.read_text(), example.read("dist/mine.whl")) == ("precious", "newer")


def break_what_only_the_wheel_test_sees(project):
    project.replace("tensorflow/python/core.c", "(BZ2_bzlibVersion())", "(BZ2_bzlibVersion() + 1)")


def test_a_plain_copy_in_dist_gets_a_stale_pass_and_the_wheel_job_does_not(example):
    """The first half is what TensorFlow's wheel.sh does, and shows that the example has its fault."""
    folder = "tensorflow/tools/pip_package"
    remove_tree(example.root / "dist")
    script = f"""
        mkdir -p dist && bazel build //{folder}:wheel && rm -f dist/*.whl
        cp bazel-bin/{folder}/wheel_house/tensorflow-*selfbuilt*.whl dist
        bazel test --repo_env=TF_PYTHON_VERSION=3.11 --config=linux_cpu_wheel_test; code=$?
        rm -r dist; exit $code
    """
    example.tfci("exec", "--", "sh", "-c", script)
    break_what_only_the_wheel_test_sees(example)
    assert "(cached) PASSED" in example.tfci("exec", "--", "sh", "-c", script).text

    example.git("checkout", "-q", ".")
    # Later branches give the build and the tests the same variables, so only dist/ tells Bazel to look again.
    command = ("run", "wheel", "--set=wheel.test_args=")
    example.tfci(*command)
    break_what_only_the_wheel_test_sees(example)
    example.tfci(*command, code=3)
    assert not (example.root / "dist").exists()


def test_a_bisection_tests_each_commits_own_wheel(project):
    project.copy_example("mini_tensorflow")
    good = project.git("rev-parse", "HEAD")
    break_what_only_the_wheel_test_sees(project)
    culprit = project.commit()
    sets = ("--set=wheel.audit=0", "--set=wheel.import_test=0")
    done = project.tfci("bisect", "--good", good, "--bad", project.commit(), "wheel", *sets, "--format=json")
    assert done.json["culprit"] == culprit


@pytest.mark.parametrize("version", [8, 9])
def test_a_wheel_is_built_and_tested_on_later_bazels(project, version):
    project.copy_example("mini_tensorflow")
    use_for_mini_tensorflow(project, version)
    project.tfci("run", "wheel")
    assert project.statuses == {"//tensorflow/tools/pip_package:prebuilt_wheel_test": "passed"}
