"""From a commit to an installed wheel, with real Bazel, auditwheel and servers on loopback."""

import hashlib
import re
import subprocess
import sys

import pytest

from support.servers import BUCKET, gcs_emulator, gcs_environment, pypi_server
from support.wheels import build_wheel

pytestmark = pytest.mark.docker


@pytest.fixture
def staging(example, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(example.env, "TFCI_ARTIFACT_STAGING_GCS_ENABLE", "1")
        patch.setitem(example.env, "TFCI_ARTIFACT_STAGING_GCS_URI", tmp_path.as_uri())
        yield lambda: sorted(path.name for path in tmp_path.iterdir())


def test_a_nightly_is_bumped_staged_and_uploaded_and_then_installs_from_the_index(example, tmp_path):
    with gcs_emulator() as storage, pypi_server(tmp_path / "packages", password="hunter2hunter2") as index:
        example.write(
            ".tfci/loopback.toml",
            f"""
            extends = "nightly_upload"
            staging.uri = "gs://{BUCKET}/staging/${{commit}}"

            [upload]
            key_file = ""
            uri = "gs://{BUCKET}/nightly"
            latest_uri = "{(tmp_path / "latest").as_uri()}"
            index_args = ["--repository-url", "{index}"]
            """,
        )
        env = gcs_environment(storage) | {"TFCI": "py311,linux_x86,loopback", "CI": "true"}
        env |= {"TWINE_USERNAME": "me", "TWINE_PASSWORD": "hunter2hunter2"}
        example.tfci("run", "wheel", env=env)
        [artifact] = example.result["artifacts"]
        assert [step["name"] for step in example.result["steps"]][-2:] == ["test the wheel", "stage"]
        example.tfci("run", "upload", env=env)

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
    assert example.git("status", "--porcelain") == "?? .tfci/\n?? site/"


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
