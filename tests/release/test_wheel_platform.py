"""The platform check, with real auditwheel on real binaries."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tfci.errors import CannotRun, UsageError
from tfci.release.wheels.check import Rules, check_wheel

from support.wheels import build_wheel, compile_library

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc"
)

TOOLS = Path(sys.executable).parent
MACHINE = platform.machine()
OLD, NEW = f"manylinux2014_{MACHINE}", f"manylinux_2_27_{MACHINE}"


@pytest.fixture(scope="module")
def extensions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    compile_library(folder / "libhelper.so", "int helper(void) { return 1; }")
    # getentropy came with glibc 2.25.
    source = (
        "#include <unistd.h>\nint helper(void); int PyInit_ext(char *p) { return getentropy(p, 1) + %s; }"
    )
    static = ["gcc", "-static", "-nostdlib", "-o", folder / "static", "-x", "c", "-"]
    subprocess.run(static, input="void _start(void) {}", text=True, check=True)
    return {
        "static": (folder / "static").read_bytes(),
        "helper": (folder / "libhelper.so").read_bytes(),
        "alone": compile_library(folder / "alone.so", source % "0"),
        "needy": compile_library(folder / "needy.so", source % "helper()", f"-L{folder}", "-lhelper"),
        "damaged": b"\x7fELF and no more",
        "none": b"",
    }


@pytest.fixture
def judge(tmp_path, extensions):
    def judge(extension, tag, **rules):
        wheel = build_wheel(tmp_path, tag=f"cp311-cp311-{tag}", files={"demo/ext.so": extensions[extension]})
        (finding,) = check_wheel(wheel, Rules(["platform"], **rules)).findings
        return "\n".join([f"{finding.status}: {finding.message}", *finding.details])

    return judge


def test_a_wheel_must_meet_its_own_tag(judge):
    assert judge("alone", NEW) == f"passed: meets {NEW}"
    found = judge("alone", f"{NEW}.{OLD}")
    assert found.startswith(f"failed: does not meet {OLD};")
    assert "needs GLIBC_2.25 of libc.so.6" in found


def test_a_wheel_must_meet_the_policy_asked_for(judge):
    assert judge("alone", NEW, platform=OLD).startswith(f"failed: does not meet {OLD};")
    with pytest.raises(UsageError, match="not a Linux platform policy"):
        judge("alone", NEW, platform="manylinux")


def test_a_library_outside_the_wheel_fails_unless_excluded(judge):
    assert "needs libhelper.so, which is not in the wheel" in judge("needy", NEW)
    assert judge("needy", NEW, excludes=["libhelper.so"]).startswith("passed")


@pytest.mark.skipif(
    not (TOOLS / "patchelf").exists(), reason="auditwheel repair needs `pip install patchelf`"
)
def test_a_repaired_wheel_passes_every_check(tmp_path, extensions):
    wheel = build_wheel(
        tmp_path, tag=f"cp311-cp311-linux_{MACHINE}", files={"demo/ext.so": extensions["needy"]}
    )
    (tmp_path / "libhelper.so").write_bytes(extensions["helper"])
    repair = [sys.executable, "-m", "auditwheel", "repair", "--plat", NEW, "-w", tmp_path / "out", wheel]
    subprocess.run(
        repair, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "PATH": str(TOOLS)}, check=True
    )
    (repaired,) = (tmp_path / "out").iterdir()
    report = check_wheel(repaired, Rules(size_limit=10**6, platform=NEW, python="3.11"))
    assert [finding.status for finding in report.findings] == ["passed"] * 5, report.lines()


def test_a_wheel_that_was_not_repaired_is_a_warning(judge):
    assert judge("alone", f"linux_{MACHINE}").startswith("warning: PyPI refuses")


@pytest.mark.parametrize(
    ("extension", "tag"),
    [("alone", "manylinux_2_27_s390x"), ("alone", f"musllinux_1_2_{MACHINE}"), ("damaged", NEW)],
)
def test_binaries_that_are_not_what_the_tag_says_fail(judge, extension, tag):
    assert judge(extension, tag).startswith("failed")


def test_only_static_binaries_suit_both_glibc_and_musl(judge, tmp_path, extensions):
    musl = f"musllinux_1_1_{MACHINE}"
    assert judge("static", f"{NEW}.{musl}") == f"passed: meets {NEW}, {musl}"
    assert judge("alone", f"{NEW}.{musl}").startswith("failed")
    files = {"demo/tool": extensions["static"], "demo/ext.so": extensions["alone"]}
    mixed = build_wheel(tmp_path, tag=f"cp311-cp311-{NEW}.{musl}", files=files)
    (failure,) = check_wheel(mixed, Rules(["platform"])).failures
    assert "another C library than musllinux has; drop that tag" in failure.message


def test_without_linux_binaries_there_is_nothing_to_judge(judge):
    assert judge("none", NEW, must_run=True) == "skipped: the wheel holds no Linux binaries"
    assert judge("none", "win_amd64", must_run=True) == "skipped: not a Linux wheel (win_amd64)"


def test_without_auditwheel_the_check_is_skipped_unless_it_was_asked_for(judge, monkeypatch):
    monkeypatch.setitem(sys.modules, "auditwheel", None)
    assert judge("alone", NEW).startswith("skipped: Cannot check the platform")
    for rules in ({"must_run": True}, {"platform": NEW}):
        with pytest.raises(CannotRun, match="auditwheel is not installed"):
            judge("alone", NEW, **rules)


def test_a_size_limit_on_the_command_line_keeps_the_excludes(project, extensions):
    wheel = build_wheel(project.root, tag=f"cp311-cp311-{NEW}", files={"demo/ext.so": extensions["needy"]})
    assert "libhelper.so" in project.tfci("wheel", "check", wheel, "--size-limit=1M", code=1).out
    project.write("tfci.toml", 'wheel.audit_excludes = ["libhelper.so"]')
    project.tfci("wheel", "check", wheel, "--size-limit=1M")
