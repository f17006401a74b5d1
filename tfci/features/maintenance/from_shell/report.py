"""What `tfci init --from-shell` says when it has converted a checkout."""

from collections.abc import Iterable, Iterator

from tfci.features.maintenance.from_shell.conversion import Conversion
from tfci.report.text import counted
from tfci.workspace.checkout import PROJECT_FILE


def lines(conversion: Conversion) -> Iterator[str]:
    proof, inventory = conversion.proof, conversion.inventory
    yield f"All {proof.plans} plans are equal, over {counted(len(proof.lists), 'valid profile list')}."
    if proof.lacking_config:
        yield (
            f"A list that needs a config which .bazelrc lacks, such as {proof.lacking_config[0]}, "
            "is now refused before Bazel starts."
        )
    verb = "Wrote" if conversion.was_new else "Added to"
    yield f"{verb} {PROJECT_FILE}, and wrote {counted(len(conversion.profiles), 'profile')} in .tfci/."
    yield from _listed("Git ignores these, so add them with `git add --force`:", conversion.ignored)
    yield from _listed("tfci no longer reads these files, and you can delete them:", inventory.deletable)
    yield from _listed("Jobs still run or read these:", inventory.used)
    yield from _listed("tfci has no job for these scripts, so they stay:", inventory.unknown)
    held = (f"{name} (for {user})" for name, user in sorted(inventory.held.items()))
    yield from _listed("These stay until no other script needs them:", held)
    yield from _listed("These name a file that you can delete, so change them first:", inventory.callers)
    yield ""
    yield f"Next: commit {PROJECT_FILE} and .tfci/."


def _listed(heading: str, items: Iterable[str]) -> list[str]:
    rows = [f"  {item}" for item in items]
    return ["", heading, *rows] if rows else []
