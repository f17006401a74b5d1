"""A release has all of its files and no others, and its ordinary days need no flag."""

import json
import os
import time

import pytest

from tfci.util.files import remove_tree

from support.package_index import PackageIndex
from support.releases import make_releasable, names, snapshot, to_index, way_forward, wheel_name
from support.servers import serve
from support.wheels import build_wheel

LIBRARY = "libtensorflow-cpu-linux-x86_64.tar.gz"
NO_LATEST, NO_STORAGE = "--set=upload.latest_uri=", "--set=upload.storage=0"


@pytest.fixture
def release(project):
    project.env["CI"] = "true"
    return make_releasable(project)


def put_wheels(folder, version, pythons="12", platform="manylinux_2_27_x86_64"):
    for minor in pythons:
        build_wheel(folder, version=version, tag=f"cp31{minor}-cp31{minor}-{platform}")


def shell_stages(project, version, pythons="12", archives=(LIBRARY,)):
    remove_tree(project.store / "staging")
    put_wheels(project.store / "staging", version, pythons)
    for name in archives:
        project.write(project.store / "staging" / name, version)


def refusal(project, *args):
    before = snapshot(project.store)
    err = project.tfci("run", "upload", *args, code=1).err
    assert snapshot(project.store) == before
    return err


@pytest.mark.parametrize("args", [[], [NO_LATEST], [NO_STORAGE]])
def test_dropping_a_python_is_refused_once_and_the_refusal_says_how_to_go_on(release, args):
    with serve(index := PackageIndex()) as url:
        args = [*args, *to_index(url)]
        shell_stages(release, "2.0")
        release.tfci("run", "upload", *args)
        shell_stages(release, "2.1", "2")
        err = refusal(release, *args)
        assert f"no file like {wheel_name('2.0')}, which 2.0 had" in err
        assert len(index.files) == 2
        release.tfci("run", "upload", *args, *way_forward(err))
        shell_stages(release, "2.2", "2")
        release.tfci("run", "upload", *args)


def test_a_first_release_after_the_shells_replaces_only_the_shells_files(release):
    for folder in ("final/2.0.0-rc0", "latest"):
        put_wheels(release.store / folder, "2.0.0rc0", platform="manylinux_2_17_x86_64.manylinux2014_x86_64")
        for name in (LIBRARY, "notes.txt"):
            release.write(release.store / folder / name, "old")
    others = [
        "announcement-2.0.0rc0.txt",
        "index.html",
        build_wheel(release.store / "latest", "tool", "9").name,
    ]
    for name in others[:2]:
        release.write(release.store / "latest" / name, "no release's")
    shell_stages(release, "2.0.0", archives=())
    assert f"no file like {LIBRARY}" in refusal(release)
    shell_stages(release, "2.0.0")
    assert release.tfci("run", "upload").err == ""
    assert names(release.store / "latest") == sorted([*others, *names(release.store / "final/2.0.0")])


def test_latest_stays_when_an_older_branch_is_released_which_follows_its_own_branch(release):
    for version, pythons in (("1.9.0", "1"), ("2.0.0", "12"), ("1.9.1", "1")):
        shell_stages(release, version, pythons, [f"lib-{version}.zip"])
        done = release.tfci("run", "upload")
    assert "stays at 2.0.0" in done.out
    assert names(release.store / "latest") == names(release.store / "final/2.0.0")
    assert names(release.store / "final/1.9.1") == [wheel_name("1.9.1"), "lib-1.9.1.zip"]


def test_a_file_that_was_staged_and_is_gone_is_missed(release):
    for python in ("py311", "py312"):
        release.tfci("run", "wheel", "-p", python)
    (release.store / "staging" / wheel_name("1.2.0", "312")).unlink()
    assert "a run of 'wheel' began to stage" in refusal(release)


def test_the_newest_night_is_not_published_while_it_lacks_what_the_night_before_has(release):
    for date, python in (("20260105", "py311"), ("20260105", "py312"), ("20260106", "py311")):
        release.tfci("run", "wheel", "-p", python, "--set=version.nightly=1", f"--set=version.date={date}")
    assert "no file like demo-1.2.0.dev20260105-cp312" in refusal(release)


def test_a_matrix_must_be_whole_and_may_build_one_pure_wheel_in_each_cell(release):
    release.env["WITH_PURE"] = "1"
    release.tfci("matrix", "wheel", "--axis=py311,py312,py313", env={"FAILS": "cp312"}, code=1)
    assert "The matrix has 'wheel' with py312" in refusal(release)
    release.tfci("run", "wheel", "-p", "py312")
    release.tfci("run", "upload")
    assert len(names(release.store / "latest")) == 4


@pytest.mark.parametrize(("args", "in_new_folder"), [([], False), ([], True), ([NO_STORAGE], False)])
def test_a_late_wheel_joins_a_release_whose_pure_wheel_it_builds_again(release, args, in_new_folder):
    release.env["WITH_PURE"] = "1"
    with serve(index := PackageIndex()) as url:
        for python in ("py311", "py312"):
            release.tfci("run", "wheel", "-p", python)
            release.tfci("run", "upload", *args, *to_index(url))
            if in_new_folder:
                remove_tree(release.store / "staging")
    assert len(index.uploads) == len(index.files) == 3
    for folder in () if args else ("final/1.2.0", "latest"):
        assert {name: (release.store / folder / name).read_bytes() for name in index.files} == index.files
        assert len(json.loads((release.store / folder / "tfci-manifest.json").read_text())["files"]) == 3


def test_a_retry_ships_until_the_release_is_out_and_a_build_with_other_flags_is_never_dropped(release):
    for content in ("# first", "# retried"):
        release.tfci("run", "wheel", env={"CONTENT": content})
    tested = (release.root / "build_output" / wheel_name("1.2.0")).read_bytes()
    release.tfci("run", "upload")
    release.tfci("run", "wheel", env={"CONTENT": "# retried late"})
    assert "stays as an earlier run" in release.tfci("run", "upload").out
    release.tfci("run", "wheel", "--set=export.OPTIMIZE=1", env={"CONTENT": "# other flags"})
    assert "with other bytes" in refusal(release)
    assert (release.store / "latest" / wheel_name("1.2.0")).read_bytes() == tested


@pytest.mark.parametrize(
    ("name", "days_old"),
    [
        ("notes.txt", 0),
        ("key.json", 0),
        ("lib-1.1.0.zip", 0),
        ("lib-2025.zip", 0),
        ("lib.tar.gz", 365),
        ("lib-2.0-RC.1.zip", 0),
        ("lib-2.0-SNAPSHOT.jar", 0),
        ("lib-0.9-protobuf-2.0.zip", 365),
    ],
)
def test_a_stray_file_is_refused(release, name, days_old):
    shell_stages(release, "2.0")
    stray = release.write(release.store / "staging" / name, "stray")
    os.utime(stray, (0, time.time() - days_old * 24 * 3600))
    assert name in refusal(release)


def test_hidden_files_are_left_out(release):
    shell_stages(release, "2.0", "1", [".env", ".git/config", ".backup/lib-2.0.zip"])
    release.tfci("run", "upload", "--set=upload.trust=*")
    assert names(release.store / "latest") == [wheel_name("2.0")]


@pytest.mark.parametrize("folder", ["plain", "by commit", "by pipeline"])
def test_an_archive_without_a_record_joins_a_commits_wheels_only_in_that_commits_folder(release, folder):
    name = {"plain": "staging", "by commit": release.git("rev-parse", "HEAD"), "by pipeline": "run-71"}[
        folder
    ]
    release.env |= {
        "TFCI_ARTIFACT_STAGING_GCS_URI": (release.store / name).as_uri(),
        "_LOUHI_EXECUTION_ID": "run-71",
    }
    release.write(release.store / name / LIBRARY, "from the shell, or from the first release of tfci")
    release.tfci("run", "wheel")
    if folder == "plain":
        assert "may be of another commit" in refusal(release)
    else:
        release.tfci("run", "upload")
        assert LIBRARY in names(release.store / "latest")


def test_a_file_without_a_record_that_is_older_than_the_commit_is_not_its_build(release):
    shell_stages(release, "1.2.0", "2", ["lib-1.2.0.zip"])
    release.tfci("run", "wheel")
    release.tfci("run", "upload", "--preview")
    for name in ("lib-1.2.0.zip", wheel_name("1.2.0", "312")):
        os.utime(release.store / "staging" / name, (0, time.time() - 3600))
        assert f"{name} has no staging record, and was staged before commit" in refusal(release)


@pytest.mark.parametrize("args", [[], ["--set=version.date=20260105"]])
def test_an_archive_that_is_no_nightly_does_not_join_one(release, args):
    release.tfci("run", "archive")
    release.tfci("run", "wheel", "--set=version.nightly=1", "--set=version.date=20260105")
    assert "lib.tar.gz" in refusal(release, *args)


def test_an_index_needs_a_wheel(release):
    release.tfci("run", "archive")
    with serve(PackageIndex()) as url:
        assert "No wheel is staged" in refusal(release, "--version=1.2.0", *to_index(url))


def test_one_matrix_does_not_stand_in_for_anothers_cell(release):
    release.append("tfci.toml", "[profiles.one]\n[profiles.other]")
    release.commit()
    release.tfci("matrix", "wheel", "--axis=py311,py312", "-p", "one", env={"FAILS": "cp312"}, code=1)
    release.tfci("matrix", "wheel", "--axis=py311,py312", "-p", "other")
    assert "'wheel' with one,py312" in refusal(release)


@pytest.mark.parametrize("pythons", ["", "1"])
def test_an_archive_of_an_earlier_versions_commit_is_not_the_next_versions(release, pythons):
    release.tfci("run", "archive")
    release.write("VERSION", "1.3.0")
    release.commit()
    put_wheels(release.store / "staging", "1.3.0", pythons)
    assert "the checkout's version was 1.2.0" in refusal(release, "--version=1.3.0")


@pytest.mark.parametrize("version", ["2.19.1", "2.19.1-hotfix"])
def test_latest_stays_although_no_name_in_it_has_a_version(release, version):
    for folder in ("final/2.19.0", "final/2.20.0", "latest", "staging"):
        release.write(release.store / folder / LIBRARY, folder.replace("latest", "final/2.20.0"))
    release.tfci("run", "upload", "--version", version)
    assert (release.store / "latest" / LIBRARY).read_text() == "final/2.20.0"


def test_an_index_without_a_listing_gets_the_wheels_that_only_storage_had(release):
    with serve(index := PackageIndex("404 Not Found")) as url:
        for python, args in (("py311", []), ("py312", to_index(url))):
            remove_tree(release.store / "staging")
            release.tfci("run", "wheel", "-p", python)
            release.tfci("run", "upload", *args)
    assert sorted(index.files) == names(release.store / "latest")


@pytest.mark.parametrize("left", [".tfci-lock-01", wheel_name("1.9.1")])
def test_a_release_is_compared_with_the_last_that_was_finished(release, left):
    shell_stages(release, "1.9.0")
    release.tfci("run", "upload", NO_LATEST)
    release.write(release.store / "final/1.9.1" / left, "")
    shell_stages(release, "1.9.2", "1")
    assert "which 1.9.0 had" in refusal(release, NO_LATEST)


def test_the_index_tells_of_a_previous_release_that_storage_lacks(release):
    put_wheels(release.store / "final/2.0.0", "2.0.0")
    shell_stages(release, "1.9.1", "1")
    with serve(index := PackageIndex()) as url:
        index.files = {wheel_name("1.9.0", python): b"" for python in ("311", "312")}
        assert "which 1.9.0 had" in refusal(release, *to_index(url))


def test_anothers_file_in_latest_stays_although_it_has_a_releases_version(release):
    shell_stages(release, "1.2.0", "1", ["lib[cpu]-1.2.0.zip", "gone-1.2.0.zip"])
    release.tfci("run", "upload")
    others = {build_wheel(release.store / "latest", "board", "1.2.0").name, "slides-1.2.0.zip"}
    release.write(release.store / "latest/slides-1.2.0.zip", "")
    shell_stages(release, "1.3.0", "1", ["lib[cpu]-1.3.0.zip"])
    err = refusal(release)
    assert err.count("has no file like") == 1
    release.tfci("run", "upload", *way_forward(err))
    assert set(names(release.store / "latest")) == {*others, wheel_name("1.3.0"), "lib[cpu]-1.3.0.zip"}


def test_an_earlier_branchs_upload_mends_what_a_killed_one_did_to_latest(release):
    shell_stages(release, "1.5.0", "")
    release.tfci("run", "upload", "--version=1.5.0")
    release.write(release.store / "latest" / LIBRARY, "of a later upload, which was killed")
    shell_stages(release, "1.4.1", "")
    release.tfci("run", "upload", "--version=1.4.1")
    assert (release.store / "latest" / LIBRARY).read_text() == "1.5.0"


def test_a_late_wheel_joins_the_shells_release_on_request_and_nothing_is_deleted(release):
    for folder in ("final/1.2.0", "latest"):
        put_wheels(release.store / folder, "1.2.0", "1")
    release.write(release.store / "final/1.2.0/index.html", "")
    release.tfci("run", "wheel", "-p", "py312")
    release.tfci("run", "upload", *way_forward(refusal(release)))
    assert names(release.store / "final/1.2.0") == [*names(release.store / "latest"), "index.html"]
    assert len(names(release.store / "latest")) == 2


def test_an_archive_that_was_dropped_is_not_missed_on_later_nights(release):
    def night(date, *jobs):
        for job in jobs:
            release.tfci("run", job, "--set=version.nightly=1", f"--set=version.date={date}")

    night("20260105", "wheel", "archive")
    night("20260106", "wheel")
    release.tfci("run", "upload", *way_forward(refusal(release)))
    night("20260107", "wheel")
    release.tfci("run", "upload")
