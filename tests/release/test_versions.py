import signal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tfci.profiles.compose import tensorflow_settings
from tfci.release import versions
from tfci.util import units
from tfci.workspace.checkout import Checkout
from tfci.workspace.undo import UndoLog

from support.notices import Heard
from support.project import wait_for

HEADER = "tensorflow/core/public/version.h"
SETUP = "tensorflow/tools/pip_package/setup.py"
EARLIER = {
    HEADER: "#define TF_MAJOR_VERSION 2\n#define TF_MINOR_VERSION 18\n#define TF_PATCH_VERSION 0\n"
    '#define TF_VERSION_SUFFIX ""\n',
    SETUP: "# 2.18.0 is mentioned here too\n_VERSION = '2.18.0'\n",
    "tensorflow/tensorflow.bzl": 'VERSION = "2.18.0"\n',
}
LATER = {
    HEADER: "// No version here any more.\n",
    "tensorflow/tf_version.bzl": 'TF_VERSION = "2.21.0"\n',
    ".bazelrc": 'common --repo_env=ML_WHEEL_TYPE="snapshot"\ncommon --repo_env=ML_WHEEL_BUILD_DATE=""\n'
    'common --repo_env=ML_WHEEL_VERSION_SUFFIX=""\n',
}
BUMPING_JOB = ['{ action = "bump-nightly" }', "grep nightly .bazelrc >started; [ -e go ] || sleep 600"]


def lay_out(project, files):
    for name, text in files.items():
        project.write(name, text)
    project.commit()


def shown(project):
    return project.tfci("version", "show", "--format", "json").json


@pytest.fixture
def later(project):
    project.write("tfci.toml", 'base = "tensorflow"\nversion.nightly = true\n')
    project.job("job", *BUMPING_JOB)
    project.job("other", "true")
    project.write(".gitignore", "started\ngo\n")
    lay_out(project, LATER)
    return project


def killed_while_bumped(project, number=signal.SIGKILL):
    process = project.start("run", "job")
    wait_for((project.root / "started").exists)
    process.send_signal(number)
    process.wait()


def test_the_earlier_layout(project):
    lay_out(project, EARLIER)
    project.tfci("version", "bump", "--nightly", "--date", "20260105")
    assert project.read(SETUP) == "# 2.18.0 is mentioned here too\n_VERSION = '2.18.0-dev20260105'\n"
    assert project.read("tensorflow/tensorflow.bzl") == 'VERSION = "2.18.0"\n'
    project.tfci("version", "bump", "--to", "2.19.1-rc1")
    assert shown(project) == {
        "TF_VER_MAJOR": "2",
        "TF_VER_MINOR": "19",
        "TF_VER_PATCH": "1",
        "TF_VER_SUFFIX": "-rc1",
        "TF_VER_SHORT": "2.19",
        "TF_VER_FULL": "2.19.1-rc1",
        "TF_VER_PYTHON": "2.19.1-rc1",
    }
    project.tfci("version", "restore")
    assert project.git("status", "--porcelain") == ""


def test_the_later_layout(later):
    def values():
        return later.read(".bazelrc").split('"')[1::2]

    later.tfci("version", "bump", "--to", "2.22.0-rc1")
    assert (values(), shown(later)["TF_VER_FULL"]) == (["snapshot", "", "-rc1"], "2.22.0-rc1")
    later.tfci("version", "bump", "--nightly", "--date", "20260105")
    assert (values(), shown(later)["TF_VER_PYTHON"]) == (["nightly", "20260105", ""], "2.22.0.dev20260105")


@pytest.mark.parametrize("zone", ["Etc/GMT-14", "Etc/GMT+12"])
def test_a_nightlys_date_is_in_utc(later, zone):
    def today():
        return units.today.__wrapped__()

    before = today()
    later.tfci("version", "bump", "--nightly", env={"TZ": zone})
    assert shown(later)["TF_VER_SUFFIX"][4:] in (before, today())


def test_a_dry_run_shows_the_diff_and_changes_nothing(later):
    out = later.tfci("version", "bump", "--to", "3.0.0", "--dry-run").out
    assert '-TF_VERSION = "2.21.0"\n+TF_VERSION = "3.0.0"\n' in out
    assert later.git("status", "--porcelain") == ""


def test_a_pattern_that_matches_nothing_names_its_file_and_changes_none(later):
    later.replace(".bazelrc", "BUILD_DATE", "RENAMED")
    later.commit()
    assert ".bazelrc: no line matches" in later.tfci("version", "bump", "--to", "3.0.0", code=2).err
    assert later.git("status", "--porcelain") == ""


def test_a_write_that_fails_takes_back_the_others(later):
    later.inject("""
        import errno, sys
        def fail_the_second_file(event, args):
            if event == "os.rename" and str(args[1]).endswith(".bazelrc"):
                raise OSError(errno.EIO, "Input/output error")
        sys.addaudithook(fail_the_second_file)
    """)
    assert ".bazelrc: Input/output error" in later.tfci("version", "bump", "--to", "3.0.0-rc1", code=125).err
    assert later.git("status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--to", "2.x"], "'2.x' is not a version"),
        (["--nightly", "--date", "20261340"], "'20261340' is not a date"),
        ([], "Pass either --nightly"),
        (["--nightly", "--to=1.2.3"], "Pass either --nightly"),
    ],
)
def test_a_bump_with_bad_options_is_refused(later, args, cause):
    assert cause in later.tfci("version", "bump", *args, code=2).err


def test_another_project_bumps_its_own_files(project):
    project.write("pyproject.toml", 'version = "1.2.3"\n')
    project.write(
        "tfci.toml",
        """
        [[version.fields]]
        file = "pyproject.toml"
        pattern = '^version = "(.*)"'
        value = "{major}.{minor}.{patch}{pep440_suffix}"
        """,
    )
    project.tfci("version", "bump", "--nightly", "--date", "20260105")
    assert project.read("pyproject.toml") == 'version = "1.2.3.dev20260105"\n'
    project.tfci("version", "bump", "--to", "1.3.0rc2")
    assert shown(project)["TF_VER_FULL"] == "1.3.0-rc2"


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([EARLIER, LATER]),
    st.sampled_from([b"\n", b"\r\n"]),
    st.sampled_from([b"", b"\xef\xbb\xbf"]),
    st.binary(max_size=30),
    st.sampled_from(["", "20260105"]),
)
def test_a_bump_repeats_the_same_and_restores_to_the_same_bytes(
    tmp_path_factory, files, newline, bom, junk, date
):
    root = tmp_path_factory.mktemp("tree")
    originals = {
        root / name: bom + text.encode().replace(b"\n", newline) + junk for name, text in files.items()
    }
    for path, data in originals.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o751)
    fields, restores = tensorflow_settings(Checkout(root)).version.fields, UndoLog(root / "journal", root)
    to = versions.ProjectVersion.parse(f"10.0.7-dev{date}" if date else "10.0.7-rc3")

    restores.edit(versions.bump(root, fields, to, date))
    assert versions.read(root, fields) == to
    assert versions.bump(root, fields, to, date) == []
    for path, data in originals.items():
        assert path.read_bytes().count(newline) == data.count(newline)
    restores.undo(Heard())
    assert {path: path.read_bytes() for path in originals} == originals
    assert {path.stat().st_mode & 0o777 for path in originals} == {0o751}


def test_an_interrupted_job_undoes_its_bump(later):
    killed_while_bumped(later, signal.SIGTERM)
    assert "nightly" in later.read("started")
    assert later.git("status", "--porcelain") == ""


@pytest.mark.parametrize("command", [["run", "other"], ["version", "restore"]])
def test_after_a_kill_the_next_command_finishes_the_undoing(later, command):
    killed_while_bumped(later)
    assert later.git("status", "--porcelain") == "M .bazelrc"
    later.tfci(*command)
    assert later.git("status", "--porcelain") == ""


def test_a_later_edit_is_never_overwritten(later):
    killed_while_bumped(later)
    later.append(".bazelrc", "build --mine")
    later.replace(".bazelrc", '"nightly"', '"release"')
    assert "was edited after" in later.tfci("version", "restore").err
    assert later.read(".bazelrc") == LATER[".bazelrc"].replace("snapshot", "release") + "build --mine\n"


def test_a_jobs_bump_is_undone_to_the_users_own(later):
    later.tfci("version", "bump", "--to", "2.22.0-rc1")
    later.write("go", "")
    later.tfci("run", "job")
    assert shown(later)["TF_VER_FULL"] == "2.22.0-rc1"


def test_a_kill_between_two_files_of_a_bump(later):
    launcher = later.launcher
    later.inject("""
        import os, sys
        def die_before_the_second_file(event, args):
            if event == "os.rename" and str(args[1]).endswith(".bazelrc"):
                os.kill(os.getpid(), 9)
        sys.addaudithook(die_before_the_second_file)
    """)
    later.tfci("version", "bump", "--to", "3.0.0-rc1", code=-9)
    assert "3.0.0" in later.read("tensorflow/tf_version.bzl")
    assert ".tfci-partial-" in later.git("status", "--porcelain")
    later.write("..bazelrc.tfci-partial", "as the first release named it")
    later.launcher = launcher
    later.tfci("run", "other")
    assert later.git("status", "--porcelain") == ""


def test_a_pattern_that_also_matches_another_value_changes_nothing(later):
    later.append("tensorflow/tf_version.bzl", 'TF_VERSION = "1.26.0"')
    assert "different values (2.21.0, 1.26.0)" in later.tfci("version", "bump", "--to=3.0.0", code=2).err
