"""Which files `tfci init` writes, and writing either all of them or none."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from tfci.errors import UsageError
from tfci.features.maintenance import pipeline, project_file
from tfci.features.maintenance.pipeline_hosts import Host
from tfci.profiles.catalog import Catalog
from tfci.util.files import NameTaken, atomic_writer, write_atomically
from tfci.workspace.checkout import PROJECT_FILE, SHELL_CI, Checkout


@dataclass
class FirstFiles:
    """The files that a project gets, and what is then left for its user."""

    texts: dict[Path, str] = field(default_factory=dict)
    edit: tuple[Path, bytes] | None = None  # A file that was there before, and its new content.
    ignores_output: bool = False  # .bazelignore lists the output folder.
    to_do: list[str] = field(default_factory=list)


def create(checkout: Checkout, image: str | None, host: Host | None, shards: int | None) -> FirstFiles:
    """Write tfci.toml if the project needs one, and a host's pipeline. No file is replaced."""
    files, path = FirstFiles(), checkout.root / PROJECT_FILE
    is_new = host is None or not (path.is_file() or checkout.has_shell_ci)
    if is_new:
        check_free(path, "Edit it, or delete it to start again.")
        if checkout.has_shell_ci:
            raise UsageError(
                f"This checkout has {SHELL_CI}, so it needs no {PROJECT_FILE}.",
                "See `tfci profiles list`. To do without its scripts, run `tfci init --from-shell`.",
            )
        files.texts[path], files.to_do = project_file.draft(checkout, image)
        files.ignores_output = True
    elif image:
        raise UsageError(
            f"--image is for a new {PROJECT_FILE}, and this project has its settings already.",
            "Leave it out, and set docker.image in those.",
        )
    if host:
        _add_pipeline(files, checkout, host, shards, is_new=is_new)
    if files.ignores_output:
        files.edit = _with_output_folder(checkout.root / ".bazelignore")
    write(files)
    return files


def _add_pipeline(
    files: FirstFiles, checkout: Checkout, host: Host, shards: int | None, *, is_new: bool
) -> None:
    made = pipeline.for_project(checkout, host, shards, is_new=is_new)
    check_free(made.path, "Move it aside, run this again, and then merge the two.")
    files.texts[made.path] = made.text()
    files.to_do += made.to_do()
    # The pipeline uses the usual output folder, even in a project that has chosen another.
    given = {assignment.key for assignment in Catalog(checkout).project.settings.assignments}
    if "output.dir" in given and not made.folder:
        files.ignores_output = True


def check_free(path: Path, hint: str) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} exists already.", hint)
    for folder in path.parents:
        if os.path.lexists(folder) and not folder.is_dir():
            raise UsageError(f"{folder} is not a folder, so {path.name} cannot go there.", "Move it aside.")


def write(files: FirstFiles) -> None:
    """Write the files. If one of them fails, take back those before it."""
    with contextlib.ExitStack() as undo:
        for path, text in files.texts.items():
            for folder in reversed(path.parents):
                if not folder.exists():
                    folder.mkdir()
                    undo.callback(folder.rmdir)
            try:
                with atomic_writer(path, overwrite=False) as file:
                    file.write(text.encode())
            except NameTaken:
                raise UsageError(f"{path} exists already.") from None
            undo.callback(path.unlink)
        # It comes last, so that the one file which was there before never has to be put back.
        if files.edit:
            write_atomically(*files.edit)
        undo.pop_all()


def _with_output_folder(path: Path) -> tuple[Path, bytes] | None:
    """Add the output folder to .bazelignore, or a `glob(["**"])` at the root would take in every log."""
    name = os.fsencode(pipeline.OUTPUT_FOLDER)
    text = path.read_bytes() if path.exists() else b""
    if name in (line.strip().rstrip(b"/") for line in text.splitlines()):
        return None
    newline = b"\r\n" if b"\r\n" in text else b"\n"
    if text and not text.endswith(b"\n"):
        text += newline
    return path, text + name + newline
