"""Finding the programs that the wheel steps need: auditwheel, patchelf, Python and NVIDIA's driver."""

import os
import platform
import shlex
from pathlib import Path

import pytest

from support.project import docker
from support.wheels import build_wheel, compile_library

POLICY = f"manylinux_2_34_{platform.machine()}"
USES_LIBC = "#include <unistd.h>\nint PyInit_ext(void) { return getpid(); }"


def repair_job(project, tmp_path):
    files = {"demo/ext.so": compile_library(tmp_path / "ext.so", "int PyInit_ext(void) { return 0; }")}
    build_wheel(project.root, tag=f"cp311-cp311-linux_{platform.machine()}", files=files)
    project.job(
        "job", "cp *.whl build_output", '{ action = "collect-wheels" }', '{ action = "repair-wheels" }'
    )
    return "run", "job", f"--set=wheel.audit_platform={POLICY}"


def test_a_repair_on_the_host_needs_no_patchelf_on_the_path(project, tmp_path):
    (tools := tmp_path / "bin").mkdir()
    for program in ("sh", "cp", "git"):
        (tools / program).symlink_to(next(p for d in os.get_exec_path() if (p := Path(d, program)).exists()))
    project.tfci(*repair_job(project, tmp_path), env={"PATH": str(tools)})
    assert POLICY in project.result["artifacts"][0]["path"]


@pytest.mark.parametrize("tag", ["py3-none-any", f"py3-none-{POLICY}"])
def test_a_pure_wheel_passes_through_the_repair(project, tmp_path, tag):
    command = repair_job(project, tmp_path)
    pure = build_wheel(project.root, "front", tag=tag)
    project.tfci(*command)
    repaired, passed = sorted((project.root / "build_output").glob("*.whl"))
    assert (POLICY in repaired.name, passed.read_bytes()) == (True, pure.read_bytes())
    assert len(project.result["artifacts"]) == 2


BROKEN = "raise ImportError('it is broken')"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "args", "code"),
    [
        ({"demo/__init__.py": BROKEN}, [], 1),
        ({"demo-1.0.data/purelib/other.py": BROKEN, "fine.py": ""}, [], 1),
        ({"demo/__init__.py": "", "tests/__init__.py": BROKEN}, [], 0),
        ({"demo/__init__.py": BROKEN}, ["--set=wheel.import_test=0"], 0),
    ],
)
def test_without_import_checks_a_wheels_own_package_is_imported(project, files, args, code):
    build_wheel(project.root, files=files)
    project.job(
        "job", "cp *.whl build_output", '{ action = "collect-wheels" }', '{ action = "install-wheels" }'
    )
    done = project.tfci("run", "job", "--set=wheel.pip_args=--no-index", *args, code=code)
    assert ("it is broken" in done.text) == bool(code)


def test_a_compiled_wheel_with_a_pure_tag_is_still_repaired(project, tmp_path):
    command = repair_job(project, tmp_path)
    next(project.root.glob("*.whl")).unlink()
    build_wheel(project.root, files={"demo/ext.so": compile_library(tmp_path / "ext.so", USES_LIBC)})
    project.tfci(*command)
    assert POLICY in project.result["artifacts"][0]["path"]


@pytest.mark.docker
def test_an_image_may_have_auditwheel_as_a_program_only(project, tmp_path):
    command = repair_job(project, tmp_path)
    project.use_container("tfci-example:latest")
    # As in the manylinux images, the python3 on the PATH is not the one that has auditwheel.
    project.write("bin/python3", '#!/bin/sh\nexec /usr/bin/python3 -S "$@"\n', executable=True)
    path = f"--set=export.PATH={project.root}/bin:/usr/bin:/bin"
    assert "There is no auditwheel in the image" in project.tfci(*command, path, code=125).err
    project.tfci(*command, f"{path}:/usr/local/bin")
    assert POLICY in project.result["artifacts"][0]["path"]


@pytest.mark.parametrize(
    ("version", "program"),
    [
        ("3.14-freethreaded", "python3.14t"),
        ("3.14-ft", "python3.14t"),
        ("3.14t", "python3.14t"),
        ("3.11.4", "python3.11"),
    ],
)
def test_the_venv_is_made_by_the_program_that_a_version_has(tensorflow, version, program):
    steps = {
        step["name"]: step
        for step in tensorflow.plan("wheel", "-p", "linux_x86", f"--set=python.version={version}")
    }
    assert steps["install the wheel"]["inputs"]["interpreter"] == program
    assert f"--repo_env=HERMETIC_PYTHON_VERSION={version}" in steps["build the wheel"]["argv"]


@pytest.fixture
def driver_step(tensorflow):
    tensorflow.write("ci/official/utilities/rename_and_verify_wheels.sh", "cuda-compat")
    tensorflow.append(
        ".bazelrc",
        """
        test:cuda12_filters --repo_env=HERMETIC_CUDA_UMD_VERSION=12.9.1
        test:cuda13_filters --repo_env=HERMETIC_CUDA_UMD_VERSION="13.0.2"
        test:linux_cuda_12_wheel_test --config=cuda12_filters
        test:linux_cuda_13_wheel_test --config=cuda13_filters
        """,
    )

    def driver_step(prefix):
        sets = ("--set=bazel.hermetic_cuda_umd=1", f"--set=bazel.config_prefix={prefix}")
        steps = tensorflow.plan("wheel", "-p", "py311,linux_x86_cuda", *sets)
        return next(step["argv"] for step in steps if "CUDA" in step["name"])

    return driver_step


def test_the_cuda_driver_is_that_of_the_jobs_own_config(driver_step):
    found = [driver_step(prefix)[-1] for prefix in ("linux_cuda_12", "linux_cuda_13", "linux_cpu")]
    assert found == ["12.9.1", "13.0.2", ""]


@pytest.mark.docker
@pytest.mark.parametrize("has_source", [True, False])
def test_nvidias_apt_source_is_added_if_no_other_has_the_driver(driver_step, has_source):
    """The container has no network, and the programs that would use one only say how they were called."""
    fakes = "".join(
        f"printf '#!/bin/sh\\necho {name} \"$@\"; exit {code}' >/usr/local/bin/{name}; "
        for name, code in (("apt-get", 0), ("apt-cache", int(not has_source)), ("curl", 0), ("dpkg", 0))
    )
    step = shlex.join(driver_step("linux_cuda_13"))
    script = f"{fakes} chmod +x /usr/local/bin/*; {step}; cat /etc/ld.so.conf.d/cuda*"
    lines = docker("run", "--rm", "--network=none", "tfci-example:latest", "sh", "-ec", script).splitlines()
    assert lines[-2:] == [
        "apt-get install -y --no-install-recommends --allow-downgrades cuda-compat-13-0",
        "/usr/local/cuda-13.0/compat",
    ]
    assert any("/repos/debian12/" in line for line in lines) != has_source


@pytest.mark.docker
@pytest.mark.parametrize(
    ("script", "kernel", "version", "folder"),
    [
        ("/redist/redistrib_; rm -f /etc/ld.so.conf.d/cuda-compat.conf", "580.65.06", "580.95.05-1", "none"),
        ("--query-gpu=driver_version", "580.65.06", "580.65.06-1", "/usr/local/cuda-13.0/compat"),
        (
            '--query-gpu=driver_version; echo "/usr/local/cuda/compat" > /etc/ld.so.conf.d/x',
            *("535.1", "580.105.08-1", "/usr/local/cuda/compat"),
        ),
    ],
)
def test_the_cuda_driver_is_pinned_and_registered_as_the_script_does(
    tensorflow, driver_step, script, kernel, version, folder
):
    tensorflow.write("ci/official/utilities/rename_and_verify_wheels.sh", f"cuda-compat; {script}")
    fakes = {
        "apt-get": 'echo "$@"',
        "apt-cache": "printf 'cuda-compat-13-0 | %s | url\\n' 590.1-1 580.105.08-1 580.95.05-1 580.65.06-1",
        "curl": """echo '{"nvidia_driver": {"version": "580.95.05"}}' >"$3\"""",
        "nvidia-smi": f"echo {kernel}",
    }
    conf = "/etc/ld.so.conf.d/cuda-compat.conf"
    commands = [
        *(
            f"printf '#!/bin/sh\\n%s' {shlex.quote(code)} >/usr/local/bin/{name}"
            for name, code in fakes.items()
        ),
        f"chmod +x /usr/local/bin/*; echo earlier >{conf}",
        shlex.join(driver_step("linux_cuda_13")),
        f"cat {conf} || echo none",
    ]
    out = docker("run", "--rm", "--network=none", "tfci-example:latest", "sh", "-ec", "\n".join(commands))
    assert [line.split()[-1] for line in out.splitlines()[-2:]] == [f"cuda-compat-13-0={version}", folder]
