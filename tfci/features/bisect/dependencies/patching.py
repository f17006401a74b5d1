"""Doing to a dependency's files what its repository rule does, since Bazel skips that for an override."""

import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tfci.bazel.repositories import Repository
from tfci.errors import Unsure
from tfci.execution.repository_queries import RepositoryQueries
from tfci.features.bisect.subjects.base import Untestable
from tfci.util.files import copy_over, remove_tree
from tfci.workspace.checkout import WORKSPACE_FILES
from tfci.workspace.dependency_clone import DependencyClone

# Any other attribute may change the files in a way that tfci does not know.
_KNOWN_ATTRIBUTES = {
    *("name", "visibility", "tags", "repo_mapping", "verbose"),
    *("url", "urls", "type", "sha256", "integrity", "canonical_id", "netrc", "auth_patterns", "strip_prefix"),
    *("remote", "commit", "tag", "shallow_since"),
    *("build_file", "build_file_content", "workspace_file", "workspace_file_content", "files"),
    *("patches", "patch_args", "patch_strip", "patch_tool", "patch_cmds", "patch_cmds_win"),
    *("patch_file", "link_files", "system_build_file", "system_link_files"),  # TensorFlow's
}
_STRIP = re.compile(r"-p(\d+)")


def unknown_attributes(repository: Repository) -> list[str]:
    """Return the attributes of a repository that tfci cannot apply."""
    names = (name for name in repository.attributes if not name.startswith(("_", "generator_")))
    return [name for name in names if name not in _KNOWN_ATTRIBUTES]


@dataclass
class Recipe:
    """What makes a Bazel repository of a commit's files. It has its own copy of all that it needs."""

    folder: Path
    subfolder: str
    patches: list[Path] = field(default_factory=list)
    strip: int = 0
    commands: list[str] = field(default_factory=list)  # For bash, after the patches.

    @classmethod
    def of(cls, repository: Repository, queries: RepositoryQueries, folder: Path) -> "Recipe":
        """Return a repository's recipe, at the commit that is checked out. Raise Unsure if there is none."""
        attributes, pin = repository.attributes, repository.pin
        assert pin
        if unknown := unknown_attributes(repository):
            raise Unsure(f"tfci cannot apply these attributes of its {repository.rule}: {', '.join(unknown)}")
        remove_tree(folder)
        recipe = cls(folder, pin.subfolder)
        # TensorFlow's rule takes strings, which it reads as labels of its own repository.
        is_tensorflows = repository.rule.endswith("tf_http_archive")
        within = repository.defined_in if is_tensorflows else ""

        def copy(label: str, stage: str, name: str) -> Path:
            return Path(shutil.copy(queries.file_of(label, within), recipe._new_file(stage, name)))

        for attribute, name in (("build_file", "BUILD.bazel"), ("workspace_file", "WORKSPACE")):
            if attribute in attributes:
                copy(attributes[attribute], "after" if is_tensorflows else "before", name)
            elif text := attributes.get(f"{attribute}_content"):
                recipe._new_file("before", name).write_bytes(text.encode())
        for label, name in attributes.get("link_files", {}).items():
            copy(label, "after", name)
        for name, label in attributes.get("files", {}).items():
            copy(label, "after", name)
        labels = attributes.get("patches") or attributes.get("patch_file") or []
        for number, label in enumerate(filter(None, [labels] if isinstance(labels, str) else labels)):
            name = re.split("[:/]", label)[-1]
            recipe.patches.append(copy(label, "patches", f"{number}/{name}"))

        words = [f"-p{attributes.get('patch_strip', int(is_tensorflows))}", *attributes.get("patch_args", ())]
        if "patch_tool" in attributes or not all(map(_STRIP.fullmatch, words)):
            given = words if "patch_strip" in attributes else words[1:]
            tool = f"{attributes.get('patch_tool', 'patch')} {shlex.join(given)}"
            recipe.commands = [f"{tool} < {shlex.quote(str(patch))}" for patch in recipe.patches]
            recipe.patches = []
        else:
            recipe.strip = int(words[-1].removeprefix("-p"))
        recipe.commands += attributes.get("patch_cmds", ())
        return recipe

    def begin(self, clone: DependencyClone, tree: Path) -> Path:
        """Do all that comes before the commands, and return the Bazel repository's root."""
        root = tree / self.subfolder
        if not root.is_dir():
            raise Untestable(f"it has no folder {self.subfolder}")
        copy_over(self.folder / "before", root)
        for patch in self.patches:
            if error := clone.apply(patch, self.strip, tree, self.subfolder):
                raise Untestable(f"{patch.name} does not apply", output=error)
        return root

    def complete(self, root: Path) -> None:
        """Do all that comes after the commands."""
        copy_over(self.folder / "after", root)
        if not any((root / name).exists() for name in WORKSPACE_FILES):
            for name in ("WORKSPACE", "REPO.bazel"):  # Bazel asks for one, and which depends on its version.
                (root / name).touch()

    def _new_file(self, stage: str, name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise Unsure(f"its rule puts a file at {name}, outside the repository")
        path = self.folder / stage / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
