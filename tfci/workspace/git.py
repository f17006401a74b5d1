"""Calls of git. No module outside this package starts it."""

import os
import re
import shlex
import subprocess
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tfci.errors import CannotRun
from tfci.util import log

# A git hook sets these, and they would aim a worktree's commands at the user's index.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_COMMITS_PER_CALL = 500
_ONLY_IGNORED = ("--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory")
_FIELDS_BEFORE_NAME = {"1": 8, "u": 10}  # In a status entry, of a changed and of an unmerged file.


@dataclass(frozen=True)
class Repository:
    """A git repository, as seen from one of its worktrees."""

    top: Path
    common_dir: Path
    commit: str | None  # None before the first commit.


@dataclass(frozen=True)
class Commit:
    """What a report shows of a commit."""

    sha: str
    author: str
    date: str
    subject: str


def run(folder: Path, *args: str, stdin: bytes = b"") -> subprocess.CompletedProcess[str]:
    """Run git in a folder, whatever its exit code."""
    argv = ["git", "-C", str(folder), *args]
    try:
        with log.timed(shlex.join(argv)) as call:
            done = subprocess.run(argv, env=environment(), input=stdin, capture_output=True)
            call.exit_code = done.returncode
    except FileNotFoundError:
        raise CannotRun("git is not on the PATH.", "Install git.") from None
    # Text mode would turn a CR in a subject or a file's name into a new line.
    out, err = (data.decode(errors="surrogateescape") for data in (done.stdout, done.stderr))
    return subprocess.CompletedProcess(done.args, done.returncode, out, err)


def environment() -> dict[str, str]:
    """Return the variables for a call of git."""
    return {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}


def check_output(folder: Path, *args: str, stdin: bytes = b"") -> str:
    """Run git and return its output, or raise CannotRun with its error."""
    done = run(folder, *args, stdin=stdin)
    if done.returncode:
        raise CannotRun(f"git failed in {folder}: {done.stderr.strip()}")
    return done.stdout


def version() -> str:
    """Return git's version, such as `2.39.5 (Apple Git-154)`."""
    return check_output(Path.cwd(), "--version").strip().removeprefix("git version ")


def find_repository(folder: Path) -> Repository | str:
    """Return the repository that holds a folder, or else git's reason, which is empty if there is none."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return ""
    done = run(folder, "rev-parse", "--show-toplevel", "--git-common-dir", "--verify", "-q", "HEAD")
    lines = done.stdout.splitlines()
    if len(lines) < 2:
        return done.stderr.strip()
    commit = lines[2] if len(lines) > 2 else None
    return Repository(Path(lines[0]), (folder / lines[1]).resolve(), commit)


def status(top: Path) -> tuple[str | None, list[str], list[str]]:
    """Return a repository's commit, the tracked files that differ from it, and the untracked files."""
    options = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "-uall")
    commit, edited, untracked = None, [], []
    for entry in check_output(top, "--no-optional-locks", "status", *options).split("\0"):
        if entry.startswith("# branch.oid ") and not entry.endswith("(initial)"):
            commit = entry.rpartition(" ")[2]
        elif entry.startswith("? "):
            untracked.append(entry[2:])
        elif entry[:1] in _FIELDS_BEFORE_NAME:
            edited.append(entry.split(" ", _FIELDS_BEFORE_NAME[entry[0]])[-1])
    return commit, edited, untracked


def changes_since(top: Path, commit: str) -> dict[str, str]:
    """Return the tracked paths that differ between a commit and the working tree, each with git's letter."""
    options = ("--name-status", "--no-renames", "--no-ext-diff", "--ignore-submodules=none", "-z")
    fields = check_output(top, "--no-optional-locks", "diff", *options, commit, "--").split("\0")
    return dict(zip(fields[1::2], fields[::2], strict=False))


def no_longer_executable(top: Path, commit: str) -> list[str]:
    """Return the files that are executable in a commit, and not in the working tree."""
    options = ("--raw", "--no-renames", "--no-ext-diff", "-z")
    fields = check_output(top, "--no-optional-locks", "diff", *options, commit, "--").split("\0")
    pairs = zip(fields[::2], fields[1::2], strict=False)
    return [name for modes, name in pairs if modes.startswith(":100755 100644")]


class _IndexEntry(NamedTuple):
    name: str
    blob: str
    is_submodule: bool
    is_unwatched: bool


def _index_entries(top: Path) -> Iterator[_IndexEntry]:
    for line in check_output(top, "ls-files", "-v", "--stage", "-z").split("\0")[:-1]:
        details, _, name = line.partition("\t")
        tag, mode, blob, _ = details.split()
        is_assumed_unchanged, is_skipped = tag == "h", tag in "Ss"
        is_unwatched = is_assumed_unchanged or (is_skipped and os.path.lexists(top / name))
        yield _IndexEntry(name, blob, mode == "160000", is_unwatched)


def unwatched(top: Path) -> list[str]:
    """Return the files whose edits git is told not to notice, except those that a sparse checkout omits."""
    return [entry.name for entry in _index_entries(top) if entry.is_unwatched]


def hidden_edits(top: Path) -> list[str]:
    """Return the edited files and submodules that git's status may have been told to pass over."""
    names = [name for name in changes_since(top, "HEAD") if (top / name / ".git").exists()]
    for entry in _index_entries(top):
        if entry.is_submodule:
            if (top / entry.name / ".git").exists():
                names += [f"{entry.name}/{inner}" for inner in hidden_edits(top / entry.name)]
        elif entry.is_unwatched and not _is_as_in_index(top, entry):
            names.append(entry.name)
    return names


def _is_as_in_index(top: Path, entry: _IndexEntry) -> bool:
    if (top / entry.name).is_symlink():
        return os.readlink(top / entry.name) == run(top, "cat-file", "blob", entry.blob).stdout
    return run(top, "hash-object", "--", entry.name).stdout.strip() == entry.blob


def committed_text(top: Path, name: str, commit: str = "HEAD") -> str:
    """Return a file as a commit has it, or an empty string."""
    return run(top, "cat-file", "blob", f"{commit}:{name}").stdout


def submodule_paths(folder: Path, commit: str) -> dict[str, str]:
    """Return the name of each submodule that a commit declares, by its path."""
    listing = run(
        folder, "config", "-z", f"--blob={commit}:.gitmodules", "--get-regexp", r"submodule\..*\.path"
    )
    entries = (entry.split("\n", 1) for entry in listing.stdout.split("\0") if "\n" in entry)
    return {path: key.removeprefix("submodule.").removesuffix(".path") for key, path in entries}


def moved_submodules(folder: Path, old: str, new: str) -> dict[str, tuple[str, str]]:
    """Return the old and the new commit of each submodule that differs between two commits, by its path."""
    options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
    fields = check_output(folder, "diff-tree", *options, old, new, "--").split("\0")
    rows = ((name, line.split()) for line, name in zip(fields[::2], fields[1::2], strict=False))
    return {name: (row[2], row[3]) for name, row in rows if row[:2] == [":160000", "160000"]}


def untracked(top: Path) -> list[str]:
    return check_output(top, "ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]


def ignored(top: Path) -> list[str]:
    """Return what git ignores. A folder of which it ignores everything is one entry, with a final slash."""
    return check_output(top, "ls-files", "-z", *_ONLY_IGNORED).split("\0")[:-1]


def has_ignored(folder: Path, path: Path) -> bool:
    """Return whether git ignores anything at or below a path."""
    return bool(run(folder, "--literal-pathspecs", "ls-files", *_ONLY_IGNORED, "--", str(path)).stdout)


def links(top: Path) -> list[str]:
    """Return the tracked symbolic links, with those of submodules."""
    rows = check_output(top, "ls-files", "-z", "--stage", "--recurse-submodules").split("\0")
    return [row.partition("\t")[2] for row in rows if row.startswith("120000 ")]


def find_texts(top: Path, texts: Collection[str], globs: Iterable[str]) -> set[str]:
    """Return those of some texts that are in a tracked file that matches a glob."""
    if not texts:
        return set()
    patterns = [word for text in texts for word in ("-e", text)]
    done = run(top, "grep", "--no-color", "-h", "-a", "-F", *patterns, "--", *globs)
    if done.returncode > 1:
        raise CannotRun(f"git failed in {top}: {done.stderr.strip()}")
    return {text for text in texts if text in done.stdout}


def files_with_words(
    folder: Path, words: Iterable[str], globs: Iterable[str], *, untracked: bool = False
) -> list[str]:
    """Return the tracked files below a folder, or all, that match a glob and have any of some words."""
    patterns = [part for word in words for part in ("-e", word)]
    command = ("-c", "grep.fallbackToNoIndex=true", "grep", "--untracked") if untracked else ("grep",)
    return run(folder, *command, "-l", "-z", "-w", "-F", *patterns, "--", *globs).stdout.split("\0")[:-1]


def is_shallow(folder: Path) -> bool:
    return check_output(folder, "rev-parse", "--is-shallow-repository").strip() == "true"


def remotes(folder: Path) -> list[str]:
    return check_output(folder, "remote").splitlines()


def uncommitted(root: Path, paths: Iterable[Path]) -> Iterator[Path]:
    """Yield those of some paths that are files inside a folder, and that HEAD does not have."""
    for path in paths:
        is_inside = path.is_file() and path.is_relative_to(root) and ".." not in path.parts
        if is_inside and not is_in_commit(root, "HEAD", path.relative_to(root)):
            yield path


def is_tracked(folder: Path, path: Path) -> bool:
    """Return whether the index has a file."""
    return run(folder, "--literal-pathspecs", "ls-files", "--error-unmatch", "--", str(path)).returncode == 0


def is_tracked_with_submodules(top: Path, path: Path) -> bool:
    """Return whether the index of a repository, or of one of its submodules, has a path."""
    return bool(run(top, "--literal-pathspecs", "ls-files", "--recurse-submodules", "--", str(path)).stdout)


def once_committed(folder: Path, names: Iterable[str]) -> list[str]:
    """Return those of some files that the latest commit to touch any of them added, changed or deleted."""
    options = ("-1", "--format=", "--name-only", "--relative", "--no-renames", "--no-show-signature", "-z")
    return list(filter(None, run(folder, "log", *options, "HEAD", "--", *names).stdout.split("\0")))


def is_as_committed(folder: Path, path: Path, commit: str = "HEAD") -> bool:
    """Return whether a commit has a file, or a folder's tracked files, with their present content."""
    difference = ("--literal-pathspecs", "diff", "--quiet", "--no-ext-diff", commit, "--", str(path))
    return is_tracked(folder, path) and run(folder, *difference).returncode == 0


def is_ignored(folder: Path, path: Path) -> bool:
    return run(folder, "check-ignore", "-q", "--", str(path)).returncode == 0


def resolve_commit(folder: Path, revision: str) -> str | None:
    """Return the hash of the commit that a revision names, if it names one."""
    done = run(folder, "rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}")
    return done.stdout.strip() if done.returncode == 0 else None


def is_hash(text: str) -> bool:
    """Return whether a text has the form of a commit's whole hash."""
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text))


def full_ref_name(folder: Path, name: str) -> str:
    """Return the ref that a name stands for, such as `refs/heads/main`, or an empty string."""
    options = ("--verify", "-q", "--symbolic-full-name", "--end-of-options")
    return run(folder, "rev-parse", *options, name).stdout.strip()


def parents(folder: Path, commit: str) -> list[str]:
    """Return the parents that a commit names, even those that a shallow clone lacks."""
    header = run(folder, "cat-file", "commit", "--end-of-options", commit).stdout.partition("\n\n")[0]
    return re.findall(r"(?m)^parent (\w+)$", header)


def committer(folder: Path, commit: str) -> str:
    """Return the name and address of who made a commit."""
    return check_output(
        folder, "log", "-1", "--no-show-signature", "--format=%cn <%ce>", commit, "--"
    ).strip()


def commit_time(folder: Path, commit: str) -> int:
    """Return when a commit was made, in seconds since the epoch."""
    return int(check_output(folder, "log", "-1", "--no-show-signature", "--format=%ct", commit, "--"))


def shallow_ends(folder: Path, revision_range: str) -> list[str]:
    """Return the commits of a range at which a shallow clone's history is cut off."""
    return [one for one in list_commits(folder, "--max-parents=0", revision_range) if parents(folder, one)]


def merge_base(folder: Path, first: str, second: str) -> str | None:
    """Return the best common ancestor of two commits, if they have one."""
    return run(folder, "merge-base", first, second).stdout.strip() or None


def is_ancestor(folder: Path, commit: str, descendant: str) -> bool:
    """Return whether this clone shows that a commit is another, or one of its ancestors."""
    return run(folder, "merge-base", "--is-ancestor", "--end-of-options", commit, descendant).returncode == 0


def count_ancestors(folder: Path, commit: str) -> int:
    return int(check_output(folder, "rev-list", "--count", commit, "--"))


def set_ref(folder: Path, name: str, commit: str | None) -> None:
    """Point a ref at a commit, which keeps `git gc` from deleting it. None deletes the ref."""
    check_output(folder, "update-ref", *([name, commit] if commit else ["-d", name]))


def is_in_commit(folder: Path, commit: str, path: Path) -> bool:
    """Return whether a commit has a file, given relative to the folder."""
    return run(folder, "cat-file", "-e", f"{commit}:./{path.as_posix()}").returncode == 0


def list_commits(folder: Path, *rev_list_args: str) -> list[str]:
    """Return the hashes that `git rev-list` gives for these arguments."""
    return check_output(folder, "rev-list", *rev_list_args, "--").splitlines()


def list_parents(folder: Path, *rev_list_args: str) -> dict[str, list[str]]:
    """Return the parents of each commit that `git rev-list` gives, in its order."""
    rows = (line.split() for line in list_commits(folder, "--parents", *rev_list_args))
    return {commit: rest for commit, *rest in rows}


def describe_commits(folder: Path, shas: Iterable[str]) -> dict[str, Commit]:
    """Return the author, date and subject of each commit, by hash."""
    unique = list(dict.fromkeys(shas))
    options = ("--no-walk", "--no-show-signature", "--format=%H%x00%an <%ae>%x00%as%x00%s")
    described = {}
    for start in range(0, len(unique), _COMMITS_PER_CALL):
        listing = check_output(folder, "log", *options, *unique[start : start + _COMMITS_PER_CALL], "--")
        for row in listing.rstrip("\n").split("\n"):
            commit = Commit(*row.split("\0", 3))
            described[commit.sha] = commit
    return described


def files_changed_by(folder: Path, commit: str, *filters: str) -> list[str]:
    """Return the files that differ between a commit and its first parent."""
    options = ("--format=", "--name-only", "--diff-merges=first-parent", "--no-show-signature", "-z")
    return [
        name for name in check_output(folder, "show", *options, *filters, commit, "--").split("\0") if name
    ]


def lines_changed_by(folder: Path, commit: str) -> list[str]:
    """Return the lines that a commit adds or removes, against its first parent. A binary file is one."""
    options = ("--format=", "-U0", "--diff-merges=first-parent", "--no-show-signature", "--no-color")
    markers = ("--output-indicator-old=\1", "--output-indicator-new=\1", "--submodule=short", "--no-renames")
    lines = check_output(folder, "show", *options, *markers, commit, "--").split("\n")
    return [line for line in lines if line.startswith(("\1", "Binary files "))]


def files_shortened_by(folder: Path, commit: str) -> list[str]:
    """Return the files in which a commit removes or changes a line of its first parent's."""
    options = (
        "--format=",
        "--numstat",
        "--no-renames",
        "--diff-merges=first-parent",
        "--no-show-signature",
        "-z",
    )
    rows = (
        row.split("\t", 2) for row in check_output(folder, "show", *options, commit, "--").split("\0") if row
    )
    return [name for _, removed, name in rows if removed != "0"]


def files_changed_in(folder: Path, revision_range: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each commit of a range with the files that it changes, relative to the folder."""
    options = ("--format=%x01%H", "--name-only", "--relative", "--no-renames", "--diff-merges=first-parent")
    listing = check_output(folder, "log", "--no-show-signature", *options, "-z", revision_range, "--")
    for entry in listing.split("\x01")[1:]:
        commit, *files = (name.strip("\n") for name in entry.split("\0"))
        yield commit, files


def changed_blobs(folder: Path, old: str, new: str) -> dict[str, str]:
    """Return the hash that each file has in one commit, if it differs from another's."""
    if old == new:
        return {}
    fields = check_output(folder, "diff-tree", "-r", "-z", "--no-renames", old, new, "--").split("\0")
    return {name: line.split()[3] for line, name in zip(fields[::2], fields[1::2], strict=False)}
