import threading

import pytest

from support.servers import pypi_server, serve
from support.wheels import build_wheel


@pytest.fixture
def release(project):
    """A project that stages in a folder and mirrors to two more."""
    store = project.store = project.home / "store"
    (store / "staging").mkdir(parents=True)
    project.write(
        "tfci.toml",
        f"""
        staging = {{ enable = true, uri = "{(store / "staging").as_uri()}" }}

        [upload]
        storage = true
        uri = "{(store / "final").as_uri()}"
        latest_uri = "{(store / "latest").as_uri()}"
        """,
    )
    (store / "latest").mkdir()
    (store / "latest/previous").write_text("the last release")
    return project


def staged(project, **wheel):
    return build_wheel(project.store / "staging", **wheel).name


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def to_index(url):
    return ["--set=upload.index=1", f"--set=upload.index_args=--repository-url {url} -u me -p hunter2hunter2"]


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
    assert names(release.store / "latest") == ["previous"]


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

    wheels = [staged(release, name=name) for name in ("first", "second")]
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
    assert f"already has {wheels[0]}" in done.err


def test_the_index_password_is_in_no_output_or_file(release):
    staged(release)
    with pypi_server(release.home / "packages", password="another") as url:
        done = release.tfci("run", "upload", "--yes", *to_index(url), code=125)
    assert "403" in done.text
    files = [path.read_text() for path in (release.root / "build_output").rglob("*") if path.is_file()]
    assert "hunter2" not in "".join([done.text, *files])


def test_wheel_check_takes_its_limit_from_the_profiles_or_the_older_table(project):
    wheel = build_wheel(project.root, name="demo_cpu", tag="cp311-cp311-manylinux_2_27_x86_64")

    def limit(**env):
        return project.tfci("wheel", "check", wheel, "--only=size", "--format=json", env=env).json["wheels"][
            0
        ]["limit"]

    assert (limit(), limit(TFCI="linux_x86_cuda")) == (240 << 20, 630 << 20)


@pytest.mark.parametrize("latest", ["final/", ".", "staging"])
def test_a_mirror_that_would_delete_other_releases_is_refused(release, latest):
    staged(release)
    flag = f"--set=upload.latest_uri={release.store.as_uri()}/{latest}"
    assert "would delete" in release.tfci("run", "upload", "--yes", flag, code=2).err
