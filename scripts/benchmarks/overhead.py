"""What tfci adds to a fully cached test run, and to `--help`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from measuring import TFCI, command, container, holds, medians, workspace

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/mini_tensorflow"
RUN = [TFCI, "run", "any", "--", "//tensorflow/c:c_api_test", "//tensorflow/python/eager/..."]
REPORTING_FLAGS = ("--build_event", "--execution_log", "--experimental_profile")  # tfci adds these.
RUNS = 30
TARGET = 4  # About 0.4 s on top of a bare command of 0.15 s.


def add_shell_profiles(root: Path) -> None:
    """Write the example's list as shell files, as TensorFlow has it: every name declared, then some set."""

    def env(*options: str) -> str:
        return subprocess.check_output([TFCI, "env", *options], text=True)

    files = {
        "ci_default": "".join(f"{name}=\n" for name in json.loads(env("--format=json"))),
        "py311": "TFCI_PYTHON_VERSION=3.11\n",
        "linux_x86": env("-p", "py311", "--diff", "py311,linux_x86", "--format=dotenv"),
    }
    folder = root / "ci/official/envs"
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)


def cached_run(what: str) -> bool:
    plan = json.loads(subprocess.check_output([*RUN[:3], "--dry-run", "--format=json", *RUN[3:]]))
    bazel = [word for word in plan["steps"][-1]["argv"] if not word.startswith(REPORTING_FLAGS)]
    command(*RUN)()
    work = {"tfci": command(*RUN), "bare": command("docker", "exec", container(), *bazel)}
    medians(work, RUNS)  # Bazel's server gets quicker for a while.
    return compared(f"{what}, to the bare command", medians(work, RUNS), TARGET)


def compared(what: str, times: dict[str, float], target: float) -> bool:
    print(", ".join(f"{name} {1000 * seconds:.0f} ms" for name, seconds in times.items()))
    ours, baseline = times.values()
    return holds(what, ours / baseline, target)


def main() -> bool:
    with workspace() as root:
        shutil.copytree(
            EXAMPLE, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("bazel-*", "build_*put")
        )
        command("git", "init")()
        results = [cached_run("cached run")]
        add_shell_profiles(root)
        results.append(cached_run("cached run with shell profiles"))
    work = {"help": command(TFCI, "--help"), "click": command(sys.executable, "-c", "import click")}
    return all([*results, compared("--help, to importing click", medians(work, RUNS), 2)])


if __name__ == "__main__":
    sys.exit(not main())
