"""The hits and the size of `cache.dir` over 30 commits of GoogleTest, beside other ways to keep a cache.

GOOGLETEST names a clone of github.com/google/googletest, whose last commits are built. Each is a job on a new
runner: it has a new home and output base, unpacks the last cache that was saved, and saves if tfci says so.

Only tfci's cache is really used. The others' figures follow from the entries that each build looked up, and
the benchmark checks that this way of counting gives Bazel's own number for tfci's cache.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from measuring import TFCI, command, holds, workspace

from tfci.util.files import folder_size, remove_tree

COMMITS = 30
PROJECT = """\
[docker]
enable = true
image = "tfci-example:latest"
pull = false
args = ["--network=none"]

[append.bazel]
args = ["--keep_going", "--repository_disable_download", "--cxxopt=-std=c++17"]

[jobs.test]
steps = [{ bazel = ["test", "//:gtest_samples", "//:sample9_unittest", "//:sample10_unittest"] }]
"""
# The files that setup-bazel hashes for the key of its disk cache.
KEY_FILES = re.compile(r"(.*/)?(BUILD|WORKSPACE|MODULE)(\.bazel|\.bzlmod)?")
# A Digest message whose size is not zero. This is read apart from tfci's own reader, to check that.
DIGEST = re.compile(rb"\n@([0-9a-f]{64})\x10")
Entries = dict[str, dict[str, int]]  # The size of each of an entry's files.


@dataclass
class Policy:
    """A way to keep a cache, and what it has come to."""

    name: str
    saved: Entries = field(default_factory=dict)
    hits: int = 0
    saves: int = 0
    largest: int = 0

    def build(self, needed: Entries, *, saves: bool) -> None:
        self.hits += len(needed.keys() & self.saved.keys())
        if saves:
            self.saved |= needed
            self.saves, self.largest = self.saves + 1, size_of(self.saved)


def size_of(entries: Entries) -> int:
    return sum({name: size for files in entries.values() for name, size in files.items()}.values())


def git(*words: str) -> list[str]:
    return subprocess.check_output(["git", *words], text=True).splitlines()


def read_entries(cache: Path, since: float = 0) -> tuple[Entries, int]:
    """Return the entries that were used since some time, and the number that lack a blob."""
    blobs = {path.name: path.stat().st_size for path in cache.glob("**/cas/*/*")}
    entries, dangling = {}, 0
    for path in cache.glob("**/ac/*/*"):
        names = [name.decode() for name in DIGEST.findall(path.read_bytes())]
        dangling += not all(name in blobs for name in names)
        if path.stat().st_mtime >= since:
            entries[path.name] = {name: blobs.get(name, 0) for name in names}
            entries[path.name][path.name] = path.stat().st_size
    return entries, dangling


def run_job(commit: str, home: Path, archive: Path) -> dict:
    """Test a commit on a new runner, and return its result."""
    remove_tree(home)
    os.environ |= {"XDG_CACHE_HOME": str(home / "cache"), "XDG_STATE_HOME": str(home / "state")}
    os.environ["TFCI_CACHE_DIR"] = str(home / "kept")
    command("git", "checkout", "--quiet", "--force", commit)()
    Path("WORKSPACE").write_text('workspace(name = "gt")\n')  # The image has the rules that it would fetch.
    if archive.exists():
        with tarfile.open(archive) as restored:
            restored.extractall(home, filter="data")
    done = subprocess.run([TFCI, "run", "test", "--format=json"], capture_output=True, text=True)
    command(TFCI, "container", "remove")()
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    if result["cache_dir"]["worth_saving"]:
        with tarfile.open(archive, "w") as saved:
            saved.add(home / "kept", "kept")
    return result


def main() -> bool:
    if not os.environ.get("GOOGLETEST"):
        print("Not measured: set GOOGLETEST to the path of a clone of github.com/google/googletest.")
        return True
    clone = Path(os.environ["GOOGLETEST"]).resolve()
    for name in ("CI", "GITHUB_ACTIONS"):  # In CI, each job would also analyse its commit for --affected.
        os.environ.pop(name, None)
    own, unlimited, by_key = Policy("tfci"), Policy("unlimited"), Policy("setup-bazel")
    keys, seconds, ratios, dangling, lookups = set(), [], [], 0, 0
    with workspace() as root:
        command("git", "clone", "--quiet", clone, ".")()
        Path("tfci.toml").write_text(PROJECT)
        home = root.with_name("runner")
        for commit in git("rev-list", "--first-parent", "--reverse", f"--max-count={COMMITS}", "HEAD"):
            started = time.time()
            result = run_job(commit, home, root.with_name("saved.tar"))
            needed, broken = read_entries(home / "kept", started)
            hits, size = result["cache"]["disk_hits"], folder_size(home / "kept")
            assert hits == len(needed.keys() & own.saved.keys()), "The counting disagrees with Bazel's."
            own.hits, own.largest = own.hits + hits, max(own.largest, size)
            if result["cache_dir"]["worth_saving"]:
                own.saved, own.saves = read_entries(home / "kept")[0], own.saves + 1
            unlimited.build(needed, saves=True)
            files = git("ls-tree", "-r", commit)
            key = tuple(line for line in files if KEY_FILES.fullmatch(line.partition("\t")[2]))
            by_key.build(needed, saves=key not in keys)
            keys.add(key)
            seconds.append(result["seconds"])
            ratios.append(size / size_of(needed))
            dangling, lookups = dangling + broken, lookups + len(needed)
            print(
                f"{commit[:8]}: {hits} hits of {len(needed)}, {size / 1e6:.1f} MB, {seconds[-1]:.0f}s",
                flush=True,
            )

    print(f"\n{len(seconds)} commits, {lookups} lookups. One clean build is {size_of(needed) / 1e6:.1f} MB.")
    for one in (own, unlimited, by_key, Policy("no cache")):
        print(f"{one.name:<12} {one.hits:>5} hits, at most {one.largest / 1e6:6.1f} MB, {one.saves} saves")
    print(f"A job took {sum(seconds) / len(seconds):.0f}s on average, and {seconds[0]:.0f}s with no cache.")
    verdicts = [
        holds("hits lost, of an unlimited cache's", 100 * (1 - own.hits / unlimited.hits), 2, "%"),
        holds("largest size, to one clean build's", max(ratios), 1.5),
        holds("dangling", dangling, 0, "entries"),
    ]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
