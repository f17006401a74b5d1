"""What tfci adds to a fully cached test run, and to `--help`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from measuring import TFCI, command, container, holds, medians, workspace

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/mini_tensorflow"
RUN = [TFCI, "run", "any", "--", "//tensorflow/c:c_api_test", "//tensorflow/python/eager/..."]
RUNS = 30


def main() -> bool:
    with workspace() as root:
        shutil.copytree(
            EXAMPLE, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("bazel-*", "build_*put")
        )
        command("git", "init")()
        plan = json.loads(subprocess.check_output([*RUN[:3], "--dry-run", "--format=json", *RUN[3:]]))
        bazel = [word for word in plan["steps"][-1]["argv"] if not word.startswith("--build_event")]
        command(*RUN)()
        work = {
            "tfci": command(*RUN),
            "bare": command("docker", "exec", container(), *bazel),
            # pydantic and rich load next to nothing until a name is asked for.
            "imports": command(
                sys.executable, "-c", "import click, docker, rich.console; from pydantic import BaseModel"
            ),
            "top-level imports": command(sys.executable, "-c", "import click, docker, pydantic, rich"),
            "help": command(TFCI, "--help"),
            "click": command(sys.executable, "-c", "import click"),
        }
        medians(work, RUNS)  # Bazel's server gets quicker for a while.
        times = medians(work, RUNS)
    print(", ".join(f"{name} {1000 * seconds:.0f} ms" for name, seconds in times.items()))
    run, bare = times["tfci"], times["bare"]
    print(f"cached run, to the bare command alone: {run / bare:.2f} times")
    print(f"cached run, to it and top-level imports: {run / (bare + times['top-level imports']):.2f} times")
    return all(
        [
            holds("cached run, to the bare command and imports", run / (bare + times["imports"]), 1.2),
            holds("--help, to importing click", times["help"] / times["click"], 2),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
