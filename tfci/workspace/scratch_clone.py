"""A temporary bare repository, through which tfci reaches a remote without changing the user's clone."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tfci.errors import CannotRun
from tfci.util.files import folder_size
from tfci.util.units import format_size
from tfci.workspace import git
from tfci.workspace.git_remote import Remote

READ_SECONDS = 20
LARGEST_DOWNLOAD = 64 << 20
# These say where a remote is and how to log in. A CI host puts the job's token among them.
_REMOTE_SETTINGS = (
    r"^(credential|http|protocol|ssh|url)\.|^core\.(askpass|gitproxy|sshcommand)$"
    r"|^remote\..*\.(url|pushurl|proxy|proxyauthmethod|receivepack|uploadpack|vcs)$"
)
_OWN_SETTINGS = (
    "core.hooksPath\n" + os.devnull,
    "fetch.unpackLimit\n1",  # Thousands of loose files are slow to write and to measure.
)
_LOCAL_REF = "refs/tfci/scratch"


class Blob(NamedTuple):
    """A file in a commit."""

    hash: str
    size: int


@contextmanager
def scratch_clone(root: Path, remote: str, seconds: float = 0) -> Iterator["ScratchClone"]:
    """Yield an empty clone, which reaches a remote as the checkout at `root` would.

    Each call may take some seconds, which by default are too few to hold up a run.
    """
    with tempfile.TemporaryDirectory(prefix="tfci-clone-", ignore_cleanup_errors=True) as folder:
        yield ScratchClone(root, Path(folder), remote, seconds or READ_SECONDS)


class ScratchClone:
    """Its methods raise CannotRun if git fails, takes too long or downloads too much."""

    def __init__(self, root: Path, folder: Path, remote: str, seconds: float) -> None:
        self._folder = folder
        found = git.run(root, "rev-parse", "--show-object-format", "--show-toplevel").stdout.splitlines()
        object_format, top = found if len(found) == 2 else ("sha1", str(root))
        self._git("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        # Some settings may come only once, and the clone has the user's global ones already.
        settings = [*_remote_settings(root), *_OWN_SETTINGS]
        for setting in _remote_settings(root, f"--git-dir={folder}"):
            if setting in settings:
                settings.remove(setting)  # Only the first, since an empty value resets a list.
        variables = {"GIT_DIR": str(folder), **_as_variables(settings)}
        # git takes a relative path of a remote from the top of the checkout.
        self.remote = Remote(Path(top), remote, seconds, variables, self._check_size)

    def ancestors(self, commit: str, count: int) -> list[str]:
        """Return a commit and some of its ancestors, nearest first. Most hosts send none of their files."""
        self.remote.fetch([commit], f"--depth={count}", "--filter=tree:0")
        return self._git("rev-list", "--date-order", commit, "--").splitlines()

    def fetch(self, ref: str) -> str | None:
        """Fetch the commit that a ref has, and return its hash. Return None if the remote lacks the ref."""
        deadline, offered = time.monotonic() + self.remote.seconds, self.remote.commit_of(ref)
        while offered:
            try:
                self.remote.fetch([f"+{ref}:{_LOCAL_REF}"], "--depth=1")
            except CannotRun:
                # A server may refuse a commit that a push has replaced since it was offered.
                if time.monotonic() > deadline or (now := self.remote.commit_of(ref)) == offered:
                    raise
                offered = now
            else:
                self._check_size()
                return self._git("rev-parse", _LOCAL_REF).strip()
        return None

    def files(self, commit: str) -> dict[str, Blob]:
        """Return the files at the top of a commit. An object of another kind has none."""
        files = {}
        listing = git.run(self._folder, "--git-dir=.", "ls-tree", "-l", "-z", commit).stdout
        for row in listing.split("\0")[:-1]:
            details, _, name = row.partition("\t")
            _, kind, blob, size = details.split()
            if kind == "blob":
                files[name] = Blob(blob, int(size))
        return files

    def read(self, blobs: list[Blob]) -> Iterator[bytes]:
        """Yield the content of each of some files."""
        hashes = "".join(f"{blob.hash}\n" for blob in blobs).encode()
        output = self._git("cat-file", "--batch", stdin=hashes).encode(errors="surrogateescape")
        end = 0
        for blob in blobs:
            start = output.index(b"\n", end) + 1
            end = start + blob.size + 1
            yield output[start : end - 1]

    def replace(self, ref: str, old: str | None, files: Mapping[str, Blob | bytes], message: str) -> None:
        """Point a ref at a new commit of some files, unless another push has moved it from `old`.

        The commit has no parent, so the remote can forget the files that have gone.
        """
        head = f"reset {_LOCAL_REF}-new\ncommit {_LOCAL_REF}-new\ncommitter tfci <tfci@invalid> now\n"
        stream = [head.encode(), _data(message.encode())]
        for name, file in files.items():
            if isinstance(file, Blob):
                stream.append(f"M 644 {file.hash} {name}\n".encode())
            else:
                stream += (f"M 644 inline {name}\n".encode(), _data(file))
        self._git("fast-import", "--quiet", "--force", "--date-format=now", stdin=b"".join(stream))
        options = ("--quiet", "--no-signed", "--no-follow-tags", f"--force-with-lease={ref}:{old or ''}")
        self.remote.ask(["push", *options], [f"{_LOCAL_REF}-new:{ref}"])

    def _git(self, *args: str, stdin: bytes = b"") -> str:
        return git.check_output(self._folder, "--git-dir=.", *args, stdin=stdin)

    def _check_size(self) -> None:
        if folder_size(self._folder) > LARGEST_DOWNLOAD:
            raise CannotRun(f"{self.remote} has sent more than {format_size(LARGEST_DOWNLOAD)}.")


def _remote_settings(root: Path, *options: str) -> list[str]:
    """Return a repository's settings for its remotes, each as a key, a newline and a value."""
    return git.run(root, *options, "config", "-z", "--get-regexp", _REMOTE_SETTINGS).stdout.split("\0")[:-1]


def _as_variables(settings: list[str]) -> dict[str, str]:
    """Return the variables that give git further settings. On its command line, a token would show."""
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, setting in enumerate(settings, first):
        key, has_value, value = setting.partition("\n")
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value if has_value else "true"
    return variables


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)
