"""A first look at any system. This file alone also runs under qemu."""

import os
import platform

from support.any_system import python
from support.wheels import build_wheel


def test_this_is_the_machine_that_was_meant():
    assert platform.machine() == os.environ.get("EXPECTED_MACHINE", platform.machine())


def test_a_run_is_masked_recorded_and_repeated(project):
    code = """
        import os, sys
        sys.stdout.buffer.write(f"naïve ✓ {os.environ['MY_TOKEN']}".encode())
        sys.exit(0 if os.path.exists("build_output/mended") else 5)
    """
    project.job("job", python(code))
    project.env["MY_TOKEN"] = "k3J9x7Qp2LmZ8vB4"
    done = project.tfci("run", "job", code=5)
    assert "naïve ✓ ***" in done.out
    assert "naïve ✓ ***" in project.read("build_output/script.log")
    project.write("build_output/mended", "")
    project.tfci("run", "job")
    assert [run["verdict"] for run in project.history()] == ["passed", "failed"]


def test_a_wheel_is_checked(project):
    assert "demo-1.0" in project.tfci("wheel", "check", build_wheel(project.root)).out
