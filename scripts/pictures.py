"""Takes the README's pictures from a real run of the example. It needs what scripts/test installs."""

import io
import os
import pty
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

ROOT = Path(__file__).resolve().parent.parent
IMAGES = ROOT / "docs/images"
COMMAND = ["run", "any", "--", "--config=showcase", "//showcase/..."]
SUMMARY_START = "FAILED   //showcase:failing_test"
FRAME = (
    '<pre style="margin:0; padding:20px; font:14px/1.35 monospace; '
    'background:{background}; color:{foreground}">'
)


def summary_as_html() -> str:
    chunks: list[bytes] = []

    def keep(fd: int) -> bytes:
        chunks.append(os.read(fd, 4096))
        return chunks[-1]

    os.environ["TERM"] = "xterm"
    pty.spawn([str(Path(sys.executable).with_name("tfci")), *COMMAND], keep)
    output = Text.from_ansi(b"".join(chunks).decode().replace("\r\n", "\n").replace("\r\x1b[2K", "").strip())
    console = Console(record=True, file=io.StringIO(), width=125)
    console.print(output[output.plain.rindex(SUMMARY_START) :])
    return console.export_html(theme=MONOKAI, inline_styles=True, code_format=FRAME + "{code}</pre>")


def main() -> None:
    os.chdir(ROOT / "examples/mini_tensorflow")
    html = summary_as_html()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 800})
        page.set_content(html)
        page.locator("pre").screenshot(path=IMAGES / "summary.png")
        page.goto(Path("build_output/index.html").resolve().as_uri())
        page.screenshot(path=IMAGES / "page.png", full_page=True)


if __name__ == "__main__":
    main()
