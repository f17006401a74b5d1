"""A project that builds small wheels without Bazel, and the steps of a release as plain functions."""

import json
import re
import shlex
import sys
import tempfile
from pathlib import Path

from tfci.release import staging
from tfci.release.choosing import Choice
from tfci.release.mirrors import Latest
from tfci.release.published import Published
from tfci.release.release import Release, ReleaseFile
from tfci.release.staged import StagingFolder
from tfci.release.staging import Provenance
from tfci.release.storage import get_bytes
from tfci.util.files import sha256

from support.notices import Heard

LISTINGS = ["SHA256SUMS", "tfci-manifest.json"]
BUILD_WHEEL = f"""
import os, pathlib, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from support.wheels import build_wheel
version = pathlib.Path("VERSION").read_text().strip()
python = "cp" + (os.environ["TFCI_PYTHON_VERSION"] or "3.11").replace(".", "")
files = {{"demo.py": os.environ.get("CONTENT", "")}}
output = pathlib.Path(os.environ["TFCI_OUTPUT_DIR"])
if os.environ.get("FAILS") == python:
    sys.exit(1)
if os.environ.get("WITH_PURE"):
    build_wheel(output, name="pure", version=version, files={{"pure.py": os.urandom(8).hex()}})
build_wheel(output, version=version, tag=f"{{python}}-{{python}}-manylinux_2_27_x86_64", files=files)
"""
TEMPLATE = "{major}.{minor}.{patch}{pep440_suffix}"
FIELDS = f'version.fields = [{{ file = "VERSION", pattern = "(.+)", value = "{TEMPLATE}" }}]'
BUMP, STAGE = '{ action = "bump-nightly" }', '{ action = "stage" }'
BUILD = (f'{{ run = [{json.dumps(sys.executable)}, "-BS", "build.py"] }}', '{ action = "collect-wheels" }')


def make_releasable(project):
    """Stage in a folder, mirror to two more, and add the jobs `wheel` and `archive`."""
    store = project.store = project.home / "store"
    (store / "staging").mkdir(parents=True)
    project.write("VERSION", "1.2.0\n")
    project.write("build.py", BUILD_WHEEL)
    project.write(
        "tfci.toml",
        f"""
        staging = {{ enable = true, uri = "{(store / "staging").as_uri()}" }}
        {FIELDS}

        [upload]
        storage = true
        uri = "{(store / "final").as_uri()}"
        latest_uri = "{(store / "latest").as_uri()}"
        """,
    )
    project.job("wheel", BUMP, 'eval "$MEANWHILE"', *BUILD, STAGE)
    archive = ("cp VERSION build_output/lib.tar.gz", 'eval "$MEANWHILE"')
    project.job("archive", BUMP, *archive, '{ action = "stage", files = ["*.tar.gz"] }')
    project.commit()
    return project


def wheel_name(version, python="311"):
    return f"demo-{version}-cp{python}-cp{python}-manylinux_2_27_x86_64.whl"


def names(folder):
    """A folder's files, without the listings and records that tfci adds."""
    return sorted(path.name for path in folder.iterdir() if path.name not in (*LISTINGS, ".tfci"))


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def to_index(url):
    return ["--set=upload.index=1", f"--set=upload.index_args=--repository-url {url} -u me -p hunter2hunter2"]


def way_forward(refusal):
    """The option that a refusal says to pass."""
    return shlex.split(re.search(r"(?:pass|with) (--set .*)", refusal)[1])


def set_clock(project, moment):
    """Make tfci's own process see this time in UTC when it asks for a nightly's date."""
    project.inject(
        f"""
        import datetime
        from tfci.util import units

        class Clock(datetime.datetime):
            @classmethod
            def now(cls, zone):
                return cls.fromisoformat("{moment}Z").astimezone(zone)

        units.datetime = Clock
        """
    )


def stage(files, store, heard=None, commit="a" * 40, date=None):
    staging.stage(files, store, Provenance("job", commit, False, (), None, date), heard or Heard())


def download(store, into):
    return StagingFolder(store, Heard()).download(Choice("1.0", "", trust=["*"]), into)


def release_files(paths, root=None):
    return [
        ReleaseFile(path.relative_to(root or path.parent).as_posix(), path, sha256(path)) for path in paths
    ]


def published_in(uri, scratch):
    return Published(uri, None, lambda: Path(tempfile.mkdtemp(dir=scratch)))


def mirror(folder, store, heard=None, version="1.0"):
    """Make a store the `latest` of a folder's files."""
    files = release_files(sorted(path for path in folder.rglob("*") if path.is_file()), folder)
    latest = Latest(store, published_in(f"{store.uri[:-1]}-versions", folder.parent), ["*"], replace=False)
    latest.change(Release(version, None, files)).apply(heard or Heard())


def stored(store):
    """The content of a store's files, without the listings and records that tfci adds."""
    own = (name for name in store.files() if not name.endswith(tuple(LISTINGS)) and ".tfci" not in name)
    return {name: get_bytes(store, name) for name in own}
