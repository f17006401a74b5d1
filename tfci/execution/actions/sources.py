"""Changing the checkout for the length of a job, and showing its environment."""

import os

from tfci import masking
from tfci.errors import CommandFailed, UsageError
from tfci.execution.work import Work
from tfci.release import versions
from tfci.release.restores import Edit


def bump_nightly(work: Work, *_files: str) -> None:
    fields = work.config.settings.version.fields
    work.restores.edit(versions.nightly(work.root, fields, versions.today()))
    work.events.info(f"The version is {versions.read(work.root, fields)} until the job ends.")


def swap_lock_files(work: Work, folder: str, *, source: str) -> None:
    files = sorted((work.root / source).glob("*.txt"))
    if not files:
        raise UsageError(f"{work.root / source} has no lock files.", "Check requirements.swap_from.")
    edits = []
    for file in files:
        path = work.root / folder / file.name
        edits.append(Edit(path, path.read_bytes() if path.exists() else None, file.read_bytes()))
    work.restores.edit(edits)
    work.events.info(f"Swapped until the job ends: {', '.join(file.name for file in files)}")


def show_environment(work: Work, *, in_container: bool = False) -> None:
    variables = os.environ | work.environment("host")
    if in_container:
        chunks: list[bytes] = []
        if code := work.call(["env"], "container", work.environment("container"), chunks.append):
            raise CommandFailed(f"env failed with code {code}.", code)
        variables = _parse(os.fsdecode(b"".join(chunks)))
    # The image, and docker.args, can hold secrets that the host does not.
    masker = masking.Masker(masking.in_variables(variables))
    for name, value in sorted(variables.items()):
        shown = masking.MASK if value and masking.is_secret_name(name) else masker.text(value)
        work.events.output(os.fsencode(f"{name}={shown}\n"))
    work.events.flush()


def _parse(listing: str) -> dict[str, str]:
    variables: dict[str, str] = {}
    name = ""
    for line in listing.splitlines():
        head, equals, value = line.partition("=")
        # A key's last line of base64 can look like an assignment with nothing after it.
        continues = masking.is_secret_name(name) and not value.strip("=") and not head.isupper()
        if equals and head.isidentifier() and not continues:
            variables[name := head] = value
        elif name:
            variables[name] += f"\n{line}"
    return variables
