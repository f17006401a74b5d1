import json
import re
import subprocess
import threading

import pytest

from support.package_index import PackageIndex
from support.releases import LISTINGS, make_releasable, names, snapshot, to_index
from support.servers import pypi_server, serve
from support.terminal import on_a_terminal
from support.wheels import build_wheel, tamper


@pytest.fixture
def release(project):
    return make_releasable(project)


def staged(project, **wheel):
    return build_wheel(project.store / "staging", **wheel).name


def test_the_version_comes_from_the_staged_wheels(release):
    wheel = staged(release, version="2.21.0rc1")
    release.tfci("run", "upload", "--yes")
    assert names(release.store / "final/2.21.0rc1") == names(release.store / "latest") == [wheel]
    assert (
        "but the staged wheels are 2.21.0rc1"
        in release.tfci("run", "upload", "-y", "--version=2.21.0", code=1).err
    )


def test_a_mixture_or_an_empty_folder_publishes_nothing(release):
    assert "is empty" in release.tfci("run", "upload", "--yes", "--version=1.0", code=125).err
    staged(release, version="1.0")
    staged(release, version="1.1")
    assert "several versions: 1.0, 1.1" in release.tfci("run", "upload", "--yes", code=1).err
    assert names(release.store) == ["staging"]


def test_with_no_wheel_the_version_must_be_given(release):
    (release.store / "staging/lib.tar.gz").write_text("archive")
    assert "--version" in release.tfci("run", "upload", "--yes", code=2).err
    assert "is not a version" in release.tfci("run", "upload", "--yes", "--version", "../up", code=2).err
    release.tfci("run", "upload", "--yes", "--version", "3.0.0")
    assert names(release.store / "final/3.0.0") == ["lib.tar.gz"]


def test_missing_credentials_are_found_before_anything_is_published(release):
    staged(release)
    sets = ["--set=upload.index=1", f"--set=upload.index_args=--config-file {release.home}/absent"]
    assert "twine's configuration" in release.tfci("run", "upload", "--yes", *sets, code=125).err
    assert not (release.store / "final").exists()


def test_a_job_stages_only_files_that_it_wrote(release):
    release.write("build_output/stale.tar.gz", "old")
    release.job("job", "echo new >build_output/fresh.tar.gz", '{ action = "stage", files = ["*.tar.gz"] }')
    release.tfci("run", "job", "--yes")
    assert names(release.store / "staging") == ["fresh.tar.gz"]
    assert [artifact["path"] for artifact in release.result["artifacts"]] == ["fresh.tar.gz"]


def test_an_upload_that_is_killed_can_be_run_again(release):
    import pypiserver

    wheels = [staged(release, name=name) for name in ("first_and_larger", "second")]
    (packages := release.home / "packages").mkdir()
    index = pypiserver.app(roots=[packages], authenticate=[], password_file=".")
    reached, go_on = threading.Event(), threading.Event()

    def stalling(environ, start_response):
        if names(packages) and not reached.is_set():
            reached.set()
            go_on.wait()
            start_response("503 Gone away", [])
            return []
        return index(environ, start_response)

    with serve(stalling) as url:
        process = release.start("run", "upload", "--yes", *to_index(url))
        assert reached.wait(60)
        process.kill()
        process.wait()
        done = release.tfci("run", "upload", "--yes", *to_index(url))
        go_on.set()
    assert names(packages) == wheels
    assert "left work running" in done.err
    assert f"already has {wheels[0]}" in done.out


def test_the_index_password_is_in_no_output_or_file(release):
    staged(release)
    with pypi_server(release.home / "packages", password="another") as url:
        done = release.tfci("run", "upload", "--yes", *to_index(url), code=125)
    assert "403" in done.text
    files = [path.read_text() for path in (release.root / "build_output").rglob("*") if path.is_file()]
    assert "hunter2" not in "".join([done.text, *files])


@pytest.mark.parametrize(
    "latest", ["final/", ".", "staging", "staging/latest", "final/1.1.0", "final/../final/0.9/x"]
)
def test_a_mirror_that_would_delete_other_releases_is_refused(release, latest):
    staged(release)
    flag = f"--set=upload.latest_uri={release.store.as_uri()}/{latest}"
    assert re.search("would (delete|count as staged)", release.tfci("run", "upload", "-y", flag, code=2).err)


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("latest", "final/1.1.0"),
        ("latest", "final/beta"),
        ("latest", "old/1.1.0"),
        ("final/1.0", "final/1.1.0"),
        ("final/0.9", "latest"),
    ],
)
def test_a_link_to_another_release_is_refused(project, link, target):
    staged(make_releasable(project))
    kept = project.write(project.store / target / "old.zip", "published")
    (project.store / link).parent.mkdir(exist_ok=True)
    (project.store / link).symlink_to(project.store / target)
    assert "is a link to" in project.tfci("run", "upload", "-y", "--set=upload.replace=1", code=2).err
    assert list(kept.parent.iterdir()) == [kept]


def test_latest_may_be_a_link_to_a_folder_of_its_own(project):
    wheel = staged(make_releasable(project))
    (project.home / "disk").mkdir()
    (project.store / "latest").symlink_to(project.home / "disk")
    project.tfci("run", "upload", "-y")
    assert names(project.home / "disk") == [wheel]


def test_the_folder_has_the_wheels_spelling_of_the_version(release):
    staged(release, version="1.2.3+0123456")
    release.tfci("run", "upload", "-y")
    assert names(release.store / "final") == ["1.2.3+0123456"]


def test_other_bytes_and_deletions_stop_before_any_write_unless_they_are_meant(release):
    first, second = staged(release, name="first"), staged(release, name="second")
    release.tfci("run", "upload", "-y")
    (release.store / "staging" / second).unlink()
    staged(release, name="first", files={"a.py": "changed"})
    third = staged(release, name="third")
    before = snapshot(release.store)
    with serve(index := PackageIndex()) as url:
        err = release.tfci("run", "upload", "-y", *to_index(url), code=1).err
    assert f"has {first} with other bytes" in err
    assert f"has {second}, which is not staged and would be deleted" in err
    assert (snapshot(release.store), index.uploads) == (before, [])

    assert "upload.replace allows" in release.tfci("run", "upload", "-y", "--set=upload.replace=1").err
    assert names(release.store / "final/1.0") == [first, third]
    subprocess.run(["sha256sum", "--check", "SHA256SUMS"], cwd=release.store / "final/1.0", check=True)


def test_other_bytes_in_the_index_alone_stop_it_too_and_pypi_replaces_nothing(release):
    wheel, _ = staged(release, name="a"), staged(release, name="a_larger_one")
    index = PackageIndex()
    index.files[wheel] = b"other"
    before = snapshot(release.store)
    with serve(index) as url:
        assert (
            f"{url} has {wheel} with other" in release.tfci("run", "upload", "-y", *to_index(url), code=1).err
        )
        assert index.uploads == []
        done = release.tfci("run", "upload", "-y", *to_index(url), "--set=upload.replace=1", code=1)
    assert "does not let them be replaced" in done.err
    assert (snapshot(release.store), index.files) == (before, {wheel: b"other"})


def test_a_second_upload_writes_nothing_and_a_late_file_joins_the_others(release):
    first = staged(release, name="first")
    with serve(index := PackageIndex()) as url:
        release.tfci("run", "upload", "-y", *to_index(url))
        before = snapshot(release.store)
        release.tfci("run", "upload", "-y", *to_index(url))
        assert (snapshot(release.store), index.uploads) == (before, [first])
        late = staged(release, name="late")
        release.tfci("run", "upload", "-y", *to_index(url))
    assert index.uploads == [first, late]
    for folder in (release.store / "final/1.0", release.store / "latest"):
        assert [line[66:] for line in (folder / "SHA256SUMS").read_text().splitlines()] == [first, late]
        assert len(json.loads((folder / "tfci-manifest.json").read_text())["files"]) == 2


def test_checksums_that_a_project_made_itself_are_an_ordinary_file(release):
    staged(release)
    own = release.write(release.store / "staging/SHA256SUMS", "signed by hand\n")
    release.tfci("run", "upload", "-y")
    assert (release.store / "final/1.0/SHA256SUMS").read_text() == "signed by hand\n"
    own.unlink()
    assert "has SHA256SUMS with other bytes" in release.tfci("run", "upload", "-y", code=1).err


def test_an_index_that_refuses_leaves_storage_alone(release):
    staged(release)
    index, before = PackageIndex(), snapshot(release.store)
    index.before = lambda _: ("400 File too large", "")
    with serve(index) as url:
        assert "too large" in release.tfci("run", "upload", "-y", *to_index(url), code=125).err
    assert snapshot(release.store) == before


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda wheel: build_wheel(wheel.parent, metadata="Requires-Dist: numpy>=1.0.*.bad\n"),
            "requires-dist",
        ),
        (lambda wheel: tamper(wheel, {"demo/__init__.py": "changed"}), "does not match its hash"),
        (lambda wheel: wheel.write_text("no zip"), "not a zip file"),
    ],
)
def test_a_wheel_that_an_index_would_refuse_is_copied_nowhere(release, spoil, cause):
    spoil(release.store / "staging" / staged(release))
    before = snapshot(release.store)
    assert cause in release.tfci("run", "upload", "-y", code=1).err
    assert snapshot(release.store) == before


def test_each_expected_file_that_is_missing_is_named(release):
    staged(release, tag="cp311-cp311-any")
    err = release.tfci("run", "upload", "-y", "--set=upload.expect=*cp311* *cp312* *.tar.gz", code=1).err
    assert [pattern in err for pattern in ("*cp311*", "*cp312*", "*.tar.gz")] == [False, True, True]
    assert not (release.store / "final").exists()


def test_a_preview_and_the_confirmation_list_the_real_files(release):
    previous = build_wheel(release.store / "latest", version="0.9").name
    wheel, before = staged(release), snapshot(release.store)
    listing = [
        f"{(release.store / 'final/1.0').as_uri()}/",
        *(f"  add      {name}" for name in (wheel, *LISTINGS[::-1])),
        f"{(release.store / 'latest').as_uri()}/",
    ]
    assert "\n".join(listing) in release.tfci("run", "upload", "--preview", env={"CI": "1"}).out
    assert release.result["repeat"].endswith(" --preview")
    err = release.tfci("run", "upload", code=2).err
    assert "\n".join(listing) in err
    assert f"  drop     {previous}" in err
    shown = on_a_terminal(release, "run", "upload", typed=b"n\n", code=2)
    assert shown.index(f"add      {wheel}") < shown.index("Publish this?")
    assert "nothing was published" in on_a_terminal(release, "run", "upload", typed=b"\x04", code=2)
    assert snapshot(release.store) == before

    on_a_terminal(release, "run", "upload", typed=b"y\n")
    assert names(release.store / "latest") == [wheel]
    assert "--dry-run" in release.tfci("run", "wheel", "--preview", code=2).err


def test_a_matrix_of_uploads_asks_too(release):
    staged(release)
    assert "not confirmed" in release.tfci("matrix", "upload", "--axis=py311", code=2).err
    assert not (release.store / "final").exists()


def test_an_override_with_a_reference_gets_a_warning(release):
    def warnings(*args, **env):
        return release.tfci("run", "upload", "--dry-run", *args, env=env).err

    assert "literal, so ${commit} is not expanded" in warnings("--set=staging.uri=file:///x/${commit}")
    assert "${env.B}" in warnings(TFCI_ARTIFACT_FINAL_GCS_URI="file:///x/${env.B:-c}")
    assert warnings("--set=export.X=${HOME}") == ""


@pytest.mark.parametrize(("first", "second"), [("1.0-rc1", "1.0rc1"), ("1.0rc1", "1.0-rc1")])
def test_another_spelling_of_a_published_version_is_that_version(release, first, second):
    staged(release, version="1.0rc1")
    release.tfci("run", "upload", "-y", "--version", first)
    staged(release, version="1.0rc1", files={"other.py": ""})
    assert "is of the same version" in release.tfci("run", "upload", "-y", "--version", second, code=1).err
    assert names(release.store / "final") == [first]


@pytest.mark.parametrize(("version", "archive"), [("1.0", "lib-1.0.zip"), ("1.0rc1", "lib-1.0-rc1.zip")])
def test_an_archive_without_a_record_goes_by_the_version_in_its_name(release, version, archive):
    for one, name in (("1.0", "lib-1.0.zip"), ("1.0rc1", "lib-1.0-rc1.zip"), ("1.0.1", "lib-1.0.1.zip")):
        staged(release, version=one)
        release.write(release.store / "staging" / name, one)
    release.tfci("run", "upload", "-y", "--version", version)
    assert names(release.store / "latest") == [f"demo-{version}-py3-none-any.whl", archive]


def test_one_wheel_with_two_contents_is_refused(release):
    for folder in "ab":
        build_wheel(release.store / "staging" / folder, files={folder: ""})
    assert "one wheel with different bytes" in release.tfci("run", "upload", "-y", code=1).err


def test_a_password_that_is_joined_to_its_option_is_masked(release):
    flag = "--set=upload.index_args=--repository-url http://127.0.0.1:1 -u me -phunter2hunter2"
    out = release.tfci("run", "upload", "--dry-run", "--set=upload.index=1", flag).out
    assert "-p***" in out
