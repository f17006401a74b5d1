"""Trimming cache.dir, on caches that are written here in Bazel's formats."""

import hashlib
import os
import random
import shutil
import time

import pytest

from tfci.execution import cache_trimming
from tfci.execution.cache_trimming import StillInUse, Use
from tfci.workspace.cache_folder import CacheFolder

DAY = 24 * 3600


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def sha(data):
    return hashlib.sha256(data).hexdigest()


class Cache:
    """Knows the files of each entry that it has written, and so is the oracle."""

    def __init__(self, folder):
        self.folder, self.entries = CacheFolder(folder), {}

    def write(self, path, data, files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        files[path] = len(data)
        return path

    def add(self, name, outputs=(), trees=(), streams=(), store="tfci-image-a", age=0):
        root, files = self.folder.disk / store, {}

        def blob(data):
            self.write(root / "cas" / sha(data)[:2] / sha(data), data, files)
            return field(1, sha(data).encode()) + b"\x10" + varint(len(data))

        result = b"".join(field(2, field(1, b"out") + field(2, blob(data))) for data in outputs)
        for first, *inner in trees:
            listings = [field(1, field(1, b"f") + field(2, blob(data))) for data in (first, *inner)]
            tree = field(1, listings[0]) + b"".join(field(2, one) for one in listings[1:])
            result += field(3, field(1, b"folder") + field(3, blob(tree)))
        result += b"".join(field(number, blob(data)) for number, data in zip((6, 8), streams, strict=False))
        key = sha(name.encode())
        head = self.write(root / "ac" / key[:2] / key, result + field(9, b""), files)
        self.entries[name] = head, files
        self.touch(name, age)

    def download(self, name, data, age=0):
        folder, files = self.folder.downloads / "sha256" / sha(data), {}
        self.write(folder / f"id-{sha(name.encode())}", b"", files)
        self.entries[name] = self.write(folder / "file", data, files), files
        self.touch(name, age)

    def touch(self, name, age=0):
        os.utime(self.entries[name][0], (time.time() - age,) * 2)

    def files(self, names):
        return {path: size for name in names for path, size in self.entries[name][1].items()}

    def size(self, names):
        return sum(self.files(names).values())

    @property
    def names(self):
        return {name for name, (head, _) in self.entries.items() if head.exists()}

    def on_disk(self):
        paths = (path for path in self.folder.top.rglob("*") if path.is_file() and path != self.folder.ledger)
        return {path: path.stat().st_size for path in paths}

    def run(self, job, *names, complete=True, max_size=None):
        """Act as a run that needs some entries of one size."""
        started = time.time()
        for name in names:
            if name not in self.names:
                self.add(name, [name.encode().ljust(1000)])
            self.touch(name)
        return cache_trimming.trim(self.folder, max_size, Use(job, started, started, complete))


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "kept")


def fill(cache, choose):
    """Write entries that share blobs, and return the age of each."""
    blobs = [choose.randbytes(choose.randrange(1, 3000)) for _ in range(40)]
    ages = {f"entry {age}": age * 100 for age in choose.sample(range(1, 60), 30)}
    for name, age in ages.items():
        if choose.random() < 0.15:
            cache.download(name, choose.randbytes(choose.randrange(20, 5000)), age)
            continue
        outputs, streams = (choose.sample(blobs, choose.randrange(3)) for _ in range(2))
        trees = [choose.sample(blobs, choose.randrange(1, 4)) for _ in range(choose.randrange(2))]
        store = choose.choice(["tfci-image-a", "tfci-image-b", "tfci-image-b/blake3"])
        cache.add(name, outputs, trees, streams, store, age)
    return ages


@pytest.mark.parametrize("seed", range(40))
def test_a_random_cache_keeps_the_whole_entries_that_come_first(cache, seed):
    choose = random.Random(seed)
    ages = fill(cache, choose)
    lost = choose.sample([path for path in cache.on_disk() if "cas" in path.parts], choose.randrange(4))
    for path in lost:
        if choose.random() < 0.5:
            path.unlink()
        else:
            path.write_bytes(path.read_bytes()[:-1])
    cache.write(cache.folder.disk / "tfci-image-a/cas/00" / ("0" * 64), b"of no entry", {})
    cache.write(cache.folder.disk / "tfci-image-a/tmp/3f2504e0-4f89-41d3-9a0c-0305e82c3301", b"half", {})
    whole = [name for name in ages if cache.files([name]).keys().isdisjoint(lost)]
    limit, run_length = choose.randrange(1, cache.size(ages)), choose.randrange(60) * 100 + 50

    started = time.time() - run_length
    left = cache_trimming.trim(cache.folder, limit, Use("job", started, started))

    used = [name for name in whole if ages[name] < run_length]
    # Entries of one size may be taken in any order, so this checks each choice, given those before it.
    order = sorted(used, key=lambda name: (cache.size([name]), name not in cache.names))
    expected = []
    for name in (*order, *sorted(set(whole) - set(used), key=ages.get)):
        if cache.size([*expected, name]) <= limit:
            expected.append(name)
    assert cache.names == set(expected)
    assert cache.on_disk() == cache.files(expected)
    assert left.size == cache.size(expected) <= limit


def test_a_kill_after_any_deletion_leaves_only_whole_entries(cache, monkeypatch):
    fill(cache, random.Random(0))
    unlink, deleted = os.unlink, []

    def checked_unlink(path):
        unlink(path)
        deleted.append(path)
        assert all(file.exists() for file in cache.files(cache.names))

    monkeypatch.setattr(os, "unlink", checked_unlink)
    cache.run("job", max_size=5000)
    assert len(deleted) > 50


def test_a_hit_during_a_trim_stops_it(cache, monkeypatch):
    for name in "abc":
        cache.add(name, [name.encode()], age=DAY)
    unlink = os.unlink

    def unlink_and_hit(path):
        unlink(path)
        for name in cache.names:
            cache.touch(name)

    monkeypatch.setattr(os, "unlink", unlink_and_hit)
    with pytest.raises(StillInUse):
        cache.run("job", max_size=1)
    assert len(cache.names) == 2
    assert all(file.exists() for file in cache.files(cache.names))


def test_only_bazels_own_files_go_and_no_link_is_followed(cache, tmp_path):
    other = Cache(tmp_path / "other")
    other.add("theirs", [b"data"])
    cache.add("ours", [b"data"])
    (cache.folder.disk / "linked").symlink_to(other.folder.disk / "tfci-image-a")
    store, names = cache.folder.disk / "tfci-image-a", ("ac/00/notes.txt", "cas/x", "tmp/y")
    mine = [cache.write(path, b"mine", {}) for path in (*map(store.joinpath, names), cache.folder.dir / "z")]
    cache.run("job", max_size=1)
    assert cache.names == set()
    assert all(path.exists() for path in (*mine, *other.files(["theirs"])))


def test_by_default_it_keeps_what_each_job_needs_and_a_little_more(cache):
    cache.run("lint", "l")
    cache.run("test", *"abcd")
    for names in ("abce", "abfg", "abhi"):
        cache.run("test", *names)
    assert set("labhi") < cache.names <= set("labhifg")
    assert cache.size(cache.names) <= 1.5 * cache.size("labhi")


def test_a_run_that_may_have_skipped_entries_frees_none(cache):
    cache.run("test", *"abcdef")
    cache.run("test", "g", complete=False)
    assert cache.names == set("abcdefg")
    cache.run("test", "g")
    assert cache.names == {"g"}


def test_a_job_that_no_longer_runs_is_forgotten(cache, monkeypatch):
    cache.run("old", *"abc")
    cache.run("current", "d")
    later = time.time() + 15 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    cache.run("current", complete=False)
    assert cache.names == {"d"}


@pytest.mark.parametrize("max_size", [0, 1 << 20])
def test_a_size_that_is_set_is_the_only_limit(cache, max_size):
    for name in "abc":
        cache.run("test", name, max_size=max_size)
    assert cache.names == set("abc")


@pytest.mark.parametrize("copy", [shutil.copy2, shutil.copy], ids=["with times", "without times"])
def test_a_restored_cache_has_nothing_new_and_knows_its_oldest_entries(cache, tmp_path, monkeypatch, copy):
    for age, name in enumerate("abcdef", 1):
        cache.add(name, [name.encode().ljust(1000)], age=age * DAY)
    earlier = time.time() - 3600
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: earlier)
        assert cache.run("test", max_size=0).worth_saving is True
    saved = cache.folder.dir.rename(tmp_path / "saved")
    shutil.copytree(saved, cache.folder.dir, copy_function=copy)
    cache_trimming.repair(cache.folder)
    assert cache.run("test", "f", max_size=cache.size("abf")).worth_saving is False
    assert cache.names == set("abf")


def test_it_is_worth_saving_once_a_hundredth_is_new(cache):
    names = [str(number) for number in range(150)]
    cache.run("test", *names)
    assert cache.run("test", *names, "x").worth_saving is False
    assert cache.run("test", *names, "y", "z").worth_saving is True


@pytest.mark.parametrize("text", ["", "[]", '{"entries": {"a": 1}}', '{"trimmed": 1e30}'])
def test_a_damaged_ledger_costs_no_entry_that_is_used(cache, text):
    cache.run("test", *"abc")
    cache.folder.ledger.write_text(text)
    cache_trimming.repair(cache.folder)
    cache.run("test", *"abc")
    assert cache.names == set("abc")
