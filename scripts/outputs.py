"""Renews the output that the manual shows, by running the commands on its pages.

    python scripts/outputs.py [PAGE...]

It needs g++, and the image that scripts/demo builds. A page asks for the output of an `sh` block
with two comments below it:

    <!-- output in SCENE from PATTERN -->
    <!-- end of output -->

SCENE is a key of SCENES. Each page gets its scenes anew, and its blocks run there in order. The optional
PATTERN is a regular expression for the start of the first line to show. `<!-- run in SCENE -->`
alone runs a block and shows nothing. Paths are shown as they would be for a clone in /home/you/tfci.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHOWN_HOME = "/home/you"
BLOCK = re.compile(
    r"(?P<head>```sh\n(?P<commands>(?:(?!```).*\n)+)```\n\n"
    r"<!-- (?P<verb>output|run) in (?P<scene>\S+)(?: from (?P<start>.+))? -->\n)"
    r"(?:```text\n(?s:.*?)```\n)?"
)
# The shell commands that prepare each scene, in a new copy of the example.
SCENES = {
    "demo": "make_tutorial_history; tfci run pycpp",
    "unbuilt-demo": "make_tutorial_history",
    "triage": "make_triage_history",
    "wheels": "make_two_wheels",
}
# A failed check, build or test is what some pages show. Any other code means that the page is wrong.
EXPECTED_CODES = (0, 1, 3)


class Stage:
    """A copy of the example, with a home folder of its own for tfci."""

    def __init__(self, home: Path) -> None:
        self.home, self.folder = home, home / "tfci/.demo/mini_tensorflow"
        self.scene = ""

    def enter(self, scene: str) -> None:
        if scene != self.scene:
            self.leave()
            self.scene = scene
            self.folder.mkdir(parents=True, exist_ok=True)
            self.run(f'source "$0"; enter_a_copy "$PWD"; {SCENES[scene]}', codes=(0,))

    def leave(self) -> None:
        if self.scene:
            self.scene = ""
            self.run("tfci clean --history", codes=(0,))

    def run(self, commands: str, codes: tuple[int, ...] = EXPECTED_CODES) -> str:
        env = {name: value for name, value in os.environ.items() if name.startswith(("DOCKER_", "HOME"))} | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "GIT_CONFIG_GLOBAL": os.devnull,
            **{f"GIT_{role}_NAME": "demo" for role in ("AUTHOR", "COMMITTER")},
            "EMAIL": "demo@example.com",
            "XDG_CACHE_HOME": f"{self.home}/.cache",
            "XDG_CONFIG_HOME": f"{self.home}/.config",
            "XDG_STATE_HOME": f"{self.home}/.local/state",
        }
        done = subprocess.run(
            ["bash", "-ec", commands, ROOT / "scripts/lib/demo.sh"],
            cwd=self.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode not in codes:
            sys.exit(f"{done.stdout}\nThis ended with code {done.returncode}:\n{commands}")
        return done.stdout.replace(str(self.home), SHOWN_HOME).replace(str(ROOT), f"{SHOWN_HOME}/tfci")

    def renew(self, block: re.Match[str]) -> str:
        print(block["commands"], end="", flush=True)
        self.enter(block["scene"])
        output = self.run(block["commands"])
        if block["verb"] == "run":
            return block["head"]
        start = re.search(f"(?m)^(?:{block['start'] or ''})", output)
        if not start:
            sys.exit(f"{output}\nNo line of this starts with {block['start']}")
        lines = ["..."] if output[: start.start()].strip() else []
        lines += (line.rstrip() for line in output[start.start() :].rstrip().splitlines())
        return "\n".join([f"{block['head']}```text", *lines, "```\n"])


def main() -> None:
    pages = [Path(name) for name in sys.argv[1:]] or sorted(ROOT.glob("docs/*.md"))
    with tempfile.TemporaryDirectory() as home:
        stage = Stage(Path(home).resolve())
        for page in pages:
            try:
                page.write_text(BLOCK.sub(stage.renew, page.read_text()))
            finally:
                stage.leave()


if __name__ == "__main__":
    main()
