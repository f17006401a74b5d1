"""Seeded days of staging, editing, uploading and killing, judged by what the test saw each job do.

TFCI_TEST_SEEDS=N runs more of them.
"""

import contextlib
import hashlib
import os
import random

import pytest
from packaging.version import Version

from tfci.release.storage import get_bytes, open_store, put_bytes

from support.package_index import PackageIndex
from support.project import TFCI
from support.releases import LISTINGS, make_releasable, to_index, wheel_name
from support.servers import BUCKET, gcs_environment, serve, strict_gcs

pytestmark = pytest.mark.slow

VERSIONS = ["1.0.0", "1.1.0", "1.0.1", "2.0.0"]
JOBS = {"311": ("wheel", "-p", "py311"), "312": ("wheel", "-p", "py312"), "lib": ("archive",)}
# Each write of a store is slow, so that two uploads overlap, and the process dies at the one that is chosen.
FAULTS = """
import os, time
from tfci.release.storage import folder
classes = [folder.FolderStore]
if "STORAGE_EMULATOR_HOST" in os.environ:
    from tfci.release.storage import gcs
    classes.append(gcs.BucketStore)
left = [int(os.environ.get("DIES_AT", -1))]

def faulty(write):
    def call(*args, **options):
        left[0] -= 1
        if left[0] == 0:
            os.kill(os.getpid(), 9)
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return write(*args, **options)
    return call

for one in classes:
    one.put, one.delete = faulty(one.put), faulty(one.delete)
"""


class Days:
    """One clone and one staging folder for each version."""

    def __init__(self, project, chance, root, index, url):
        self.chance, self.root, self.index, self.url = chance, root, index, url
        self.latest = open_store(f"{root}/latest")
        self.tested = {version: set() for version in VERSIONS}  # Bytes of passing jobs in clean checkouts.
        self.highest = None  # The latest version that `latest` has listed.
        self.clones = {}
        project.replace("tfci.toml", "cp VERSION", "echo $CONTENT | cat - VERSION >")
        for version in VERSIONS:
            project.write("VERSION", version)
            project.commit()
            clone = self.clones[version] = project.beside(version)
            clone.git("clone", "-q", str(project.root), ".")
            clone.env |= project.env | {
                "TFCI_ARTIFACT_STAGING_GCS_URI": f"{root}/staging/{version}",
                "TFCI_ARTIFACT_FINAL_GCS_URI": f"{root}/final",
                "TFCI_ARTIFACT_LATEST_GCS_URI": f"{root}/latest",
            }
        put_bytes(self.latest, "index.html", b"no release's")

    def clone(self, version, has_faults):
        clone = self.clones[version]
        if has_faults:
            clone.inject(FAULTS)
        else:
            clone.launcher = [TFCI]
        return clone

    def stage(self, version, job, edited=False, dies_at=-1):
        clone = self.clone(version, has_faults=dies_at > 0)
        if edited:
            clone.append("build.py", "# edited")
        env = {"CONTENT": str(self.chance.random()), "DIES_AT": str(dies_at)}
        if clone.tfci("run", *JOBS[job], env=env, code=None).code == 0:
            [artifact] = clone.result["artifacts"]
            staged = get_bytes(open_store(f"{self.root}/staging/{version}"), artifact["path"])
            assert hashlib.sha256(staged).hexdigest() == artifact["sha256"]
            if not edited:
                self.tested[version].add(staged)
        else:
            assert edited or dies_at > 0
        clone.git("checkout", "-q", ".")

    def upload(self, *versions, dies_at=-1):
        env = {"DIES_AT": str(dies_at), "PAUSE": "0.05" if versions[1:] else "0"}
        clones = [self.clone(version, has_faults=True) for version in versions]
        started = [clone.start("run", "upload", *to_index(self.url), env=env) for clone in clones]
        codes = [clone.finish(process, None).code for clone, process in zip(clones, started, strict=True)]
        for version, code in zip(versions, codes, strict=True):
            if code == 0:
                assert self.content(f"final/{version}").keys() == {*files_of(version), *LISTINGS}
                assert self.listed_version() >= Version(version)
        if 0 in codes:
            self.check_latest_is_exact()
        return codes

    def content(self, folder):
        store = open_store(f"{self.root}/{folder}")
        return {name: get_bytes(store, name) for name in store.files()}

    def listed_version(self):
        return Version(get_bytes(self.latest, "SHA256SUMS").split(b"-")[1].decode())

    def check_latest_is_exact(self):
        published = self.content(f"final/{self.listed_version()}")
        latest = self.content("latest")
        assert latest.keys() == {*files_of(self.listed_version()), *LISTINGS, "index.html"}
        assert all(latest[name] == published[name] for name in published if name != "tfci-manifest.json")

    def check(self):
        """What holds at every moment, also after a kill."""
        for version in VERSIONS:
            published = self.content(f"final/{version}")
            for name in files_of(version):
                copies = {one[name] for one in (published, self.index.files) if name in one}
                assert len(copies) <= 1
                assert copies <= self.tested[version]
        latest = self.content("latest")
        assert latest["index.html"] == b"no release's"
        version = self.listed_version()
        assert set(files_of(version)) <= latest.keys()
        assert version >= (self.highest or version)
        self.highest = version


def files_of(version):
    return [wheel_name(version, "311"), wheel_name(version, "312"), "lib.tar.gz"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFCI_TEST_SEEDS", "2"))))
def test_whatever_happens_a_release_is_tested_whole_and_never_taken_back(project, monkeypatch, seed):
    chance = random.Random(seed)
    make_releasable(project).env["CI"] = "true"
    with contextlib.ExitStack() as servers:
        root, index = project.store.as_uri(), PackageIndex()
        if seed % 2:
            root = f"gs://{BUCKET}"
            for name, value in gcs_environment(servers.enter_context(strict_gcs())).items():
                monkeypatch.setenv(name, value)
        days = Days(project, chance, root, index, servers.enter_context(serve(index)))
        first, *later = VERSIONS
        for version in VERSIONS:
            for job in JOBS if version == first else chance.sample(list(JOBS), chance.choice([2, 3, 3])):
                days.stage(version, job)
        assert days.upload(first) == [0]

        for _ in range(12):
            version, job = chance.choice(later), chance.choice(list(JOBS))
            match chance.choice(["stage", "edit", "killed job", "upload", "kill", "kill", "two at once"]):
                case "stage":
                    days.stage(version, job)
                case "edit":
                    days.stage(version, job, edited=True)
                case "killed job":
                    days.stage(version, job, dies_at=chance.randint(1, 4))
                case "upload":
                    days.upload(chance.choice(VERSIONS))
                case "kill":
                    days.upload(version, dies_at=chance.randint(1, 17))
                case "two at once":
                    days.upload(*chance.sample(later, 2))
            days.check()

        # Running the jobs again is all that it takes to finish.
        for version in later:
            for job in JOBS:
                days.stage(version, job)
        assert days.upload(*later) == [0, 0, 0]
        days.check()
        assert days.highest == Version("2.0.0")
