"""Shell profiles in this system's own bash: MSYS2's on Windows, and 3.2 on macOS."""

import shutil
from pathlib import Path

import pytest

from tfci.system.machine import HOST_OS

from support.any_system import step

ENVS = "ci/official/envs"
PLATFORM = f"{HOST_OS}_own"


@pytest.fixture
def branch(project):
    project.write(f"{ENVS}/ci_default", "TFCI_BAZEL_COMMON_ARGS=\nTFCI_LIB_SUFFIX=\nTFCI_DOCKER_ENABLE=\n")
    project.write(f"{ENVS}/{PLATFORM}", "TFCI_OUTPUT_DIR=build_output\n")
    return project


def test_a_profile_sources_others_by_any_path_and_in_any_line_ending(branch):
    more = b'source "${BASH_SOURCE%/*}/beside"\r\n. "$PWD/ci/official/envs/absolute"\r\n'
    branch.write(f"{ENVS}/outer", f"source {ENVS}/inner\n")
    branch.write(f"{ENVS}/inner", b"\xef\xbb\xbf" + more)
    branch.write(f"{ENVS}/beside", 'TFCI_LIB_SUFFIX="-é"\r\n'.encode())
    branch.write(f"{ENVS}/absolute", b'#\r\nTFCI_BAZEL_COMMON_ARGS="--copt=/O2 --repo_env=A=//b/c"\r\n')
    out = branch.tfci("env", "--explain", "-p", f"{PLATFORM},outer").out.replace("\\", "/")
    assert f" {ENVS}/beside:1 set -é" in out
    assert f" {ENVS}/absolute:2 set --copt=/O2 --repo_env=A=//b/c" in out


def test_paths_that_bash_spells_reach_other_programs(branch):
    branch.program("note", "import os; open('seen', 'w').write(os.environ['PLACE'])", branch.root / "tools")
    branch.write(f"{ENVS}/tools", 'export PATH="$PWD/tools:$PATH"\nexport PLACE="$PWD/tools"\n')
    branch.job("job", step("note"))
    branch.tfci("run", "job", "-p", f"{PLATFORM},tools")
    assert Path(branch.read("seen")) == branch.root / "tools"


def test_a_broken_profile_is_named_with_its_line(branch):
    branch.write(f"{ENVS}/broken", b"#\r\nexit 0\r\n")
    assert f"{ENVS}/broken:2: bash stopped" in branch.tfci("env", "-p", "broken", code=2).err


def test_a_failing_line_stops_a_sourced_file_but_its_last_status_may_be_excused(branch):
    branch.write(f"{ENVS}/maybe", '[[ -n "" ]] && TFCI_LIB_SUFFIX=-never\n')
    branch.write(f"{ENVS}/outer", f"source {ENVS}/maybe || true\nsource {ENVS}/inner\n")
    branch.write(f"{ENVS}/inner", "true\nfalse\nTFCI_LIB_SUFFIX=-late\n")
    assert f"{ENVS}/inner:2: bash stopped" in branch.tfci("env", "-p", "outer", code=2).err.replace("\\", "/")


def test_profiles_are_converted(branch):
    branch.write(f"{ENVS}/more", f"source {ENVS}/{PLATFORM}\r\nTFCI_LIB_SUFFIX=-é\r\n".encode())
    for script in ("pycpp.sh", "wheel.sh", "utilities/rename_and_verify_wheels.sh"):
        branch.write(f"ci/official/{script}", "true\n")
    branch.commit()
    before = branch.tfci("env", "-p", "more").out
    branch.tfci("init", "--from-shell")
    shutil.rmtree(branch.root / "ci")
    assert "TFCI_LIB_SUFFIX=-é" in before
    assert branch.tfci("env", "-p", "more").out == before


def test_a_bash_with_no_compgen_is_refused(branch):
    start_up = branch.write(branch.home / "bash_env", "enable -n compgen\n")
    done = branch.tfci("env", "-p", PLATFORM, env={"BASH_ENV": start_up.as_posix()}, code=2)
    assert "It lacks compgen" in done.err
