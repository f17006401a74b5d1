import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tfci.errors import CannotRun, CheckFailed, UsageError
from tfci.release.index import IndexUploader, simple_api, twine_client
from tfci.release.index.twine_client import find_repository
from tfci.release.release import Release
from tfci.release.storage import open_store

from support.notices import Heard
from support.package_index import NAME_TAKEN, PackageIndex
from support.releases import release_files
from support.servers import free_port, pypi_server, serve, silent_server
from support.wheels import build_wheel

PASSWORD = "hunter2-s3cret"


@pytest.fixture(autouse=True)
def no_real_credentials(tmp_path, monkeypatch):
    for name in [
        name
        for name in os.environ
        if name.startswith(("TWINE_", "ACTIONS_ID_", "GITLAB", "BUILDKITE", "CIRCLE"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(simple_api, "RETRIES", 0)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")


@pytest.fixture
def wheels(tmp_path):
    return [build_wheel(tmp_path / "the [dist]", name) for name in ("the_larger", "small")]


def login(url):
    return ["--repository-url", url, "-u", "me", "-p", PASSWORD]


def config(url, password=PASSWORD):
    section = f"[ours]\nrepository = {url}\nusername = me\npassword = {password}\n"
    return f"[distutils]\nindex-servers = ours\n{section}"


def change(wheels, args, heard=None, cwd=Path(), trust=()):
    index = IndexUploader(find_repository(args, cwd), open_store((Path.home() / "staging").as_uri()), trust)
    return index.change(Release("1.0", None, release_files(wheels)), heard or Heard())


def upload(wheels, args, heard, cwd=Path()):
    change(wheels, args, heard, cwd).apply(heard)


def check_credentials(args, cwd=Path()):
    find_repository(args, cwd).check_credentials()


def test_a_rerun_after_an_interruption_sends_the_rest(tmp_path, wheels):
    class Interrupting(Heard):
        def info(self, text):
            raise KeyboardInterrupt

    heard, args = Heard(), ["--config-file=pypirc", "--repository", "ours", "--skip-existing"]
    with pypi_server(tmp_path / "index", PASSWORD) as url:
        (tmp_path / "pypirc").write_text(config(url))
        with pytest.raises(KeyboardInterrupt):
            upload(wheels, args, Interrupting(), cwd=tmp_path)
        assert os.listdir(tmp_path / "index") == [wheels[0].name]
        upload(wheels, args, heard, cwd=tmp_path)
    assert (tmp_path / "index" / wheels[1].name).read_bytes() == wheels[1].read_bytes()
    assert heard == Heard([f"{url} already has {wheels[0].name}", f"Uploaded {wheels[1].name} to {url}"])


def test_an_open_index_takes_a_login_in_its_url_which_is_not_shown(tmp_path, wheels):
    heard = Heard()
    with pypi_server(tmp_path / "index") as url:
        upload(wheels[:1], ["--repository-url", url.replace("//", f"//me:{PASSWORD}@")], heard)
    assert heard.infos == [f"Uploaded {wheels[0].name} to {url}"]


def test_a_wrong_password_is_an_error(tmp_path, wheels):
    with (
        pypi_server(tmp_path / "index", "another") as url,
        pytest.raises(CannotRun, match=r"403(?s:.*)0 of 2"),
    ):
        upload(wheels, login(url), Heard())
    assert not os.listdir(tmp_path / "index")


@pytest.mark.parametrize("listing", ["json", "html", "md5", "bare"])
def test_the_simple_api_tells_the_same_bytes_from_others(tmp_path, listing):
    same, other, new = (build_wheel(tmp_path, "My_Demo", version) for version in ("1+a", "2", "3"))
    server = PackageIndex(listing)
    server.files = {same.name: same.read_bytes(), other.name: b"other"}
    with serve(server) as url:
        verbs = change([same, other, new, build_wheel(tmp_path)], login(f"{url}/legacy/")).verbs
    assert list(verbs.values()) == ["keep", "replace", "add", "add"]


@pytest.mark.parametrize("kind", NAME_TAKEN)
def test_a_rerun_finishes_on_an_index_that_lists_nothing(wheels, kind):
    server, heard = PackageIndex("404 Not Found", kind), Heard()
    with serve(server) as url:
        upload(wheels[:1], login(url), heard)
        upload(wheels, login(url), heard)
    assert (list(server.files), heard.warnings) == ([wheel.name for wheel in wheels], [])


def test_a_name_that_such_an_index_has_is_done_only_if_its_bytes_are_known(wheels):
    server = PackageIndex("403 Forbidden", "nexus")
    server.files = {wheels[0].name: b"other"}
    with serve(server) as url:
        with pytest.raises(CheckFailed, match=r"does not say with which bytes(?s:.*)upload.trust"):
            upload(wheels, login(url), Heard())
        change(wheels, login(url), trust=[wheels[0].name]).apply(Heard())
        build_wheel(wheels[1].parent, "small", files={"other.py": ""})
        assert list(change(wheels, login(url)).verbs.values()) == ["send", "replace"]


@pytest.mark.parametrize(("kind", "listing"), [("pypi", "404 Not Found"), ("nexus", "json")])
def test_other_bytes_that_arrive_after_the_check_are_an_error(wheels, kind, listing):
    server = PackageIndex(listing, kind)
    with serve(server) as url:
        planned = change(wheels, login(url))
        server.files = {wheels[0].name: b"other"}
        with pytest.raises(CheckFailed, match="with other bytes"):
            planned.apply(Heard())
    assert server.files == {wheels[0].name: b"other"}


def test_a_redirect_to_another_index_means_that_this_one_lacks_the_project(wheels):
    def forwarding(environ, start_response):
        start_response("303 See Other", [("Location", f"http://localhost:{free_port()}/simple/")])
        return []

    with serve(forwarding) as url:
        assert set(change(wheels, login(url)).verbs.values()) == {"add"}


@pytest.mark.parametrize(
    ("kind", "page"),
    [("text/html", b"<![>[x]]>"), ("application/json", b"[" * 100_000)],
    ids=["html", "json"],
)
def test_a_page_that_no_parser_reads_is_no_crash(wheels, kind, page):
    def garbling(environ, start_response):
        start_response("200 OK", [("Content-Type", kind)])
        return [page]

    with serve(garbling) as url:
        # A later Python's parser skips the declaration, and then finds no file on the page.
        assert set(change(wheels, login(url)).verbs.values()) in ({"send"}, {"add"})


def test_a_private_list_is_read_with_the_login(tmp_path, wheels):
    import pypiserver

    app = pypiserver.app(
        roots=[wheels[0].parent],
        authenticate=["list"],
        password_file=".",
        auther=lambda _, given: given == PASSWORD,
        disable_fallback=True,
    )
    with serve(app) as url:
        assert set(change(wheels, login(url)).verbs.values()) == {"keep"}


@pytest.mark.parametrize(
    ("upload_url", "simple_url"),
    [
        ("https://upload.pypi.org/legacy/", "https://pypi.org/simple/"),
        ("https://test.pypi.org/legacy/", "https://test.pypi.org/simple/"),
        (
            "https://example.com/_packaging/feed/pypi/upload",
            "https://example.com/_packaging/feed/pypi/simple/",
        ),
        ("https://example.com/repository/ours/", "https://example.com/repository/ours/simple/"),
    ],
)
def test_the_simple_api_is_found_from_the_upload_address(upload_url, simple_url):
    assert simple_api.simple_url(upload_url) == simple_url


def test_another_refusal_is_an_error_and_an_echoed_password_is_masked(wheels):
    server = PackageIndex()
    server.before = lambda _: ("400 Bad Request", f"<html>\n<p>File too large, {PASSWORD}</p>\n</html>")
    with serve(server) as url, pytest.raises(CannotRun) as raised:
        upload(wheels[::-1], login(url), Heard())
    assert (
        raised.value.message
        == f"Cannot upload {wheels[0].name} to {url}: 400 Bad Request File too large, ***"
    )


def test_an_index_in_trouble_is_an_error_before_any_upload(wheels, monkeypatch):
    monkeypatch.setattr(simple_api, "SILENCE_SECONDS", 0.5)
    with silent_server() as silent, serve(PackageIndex("503 Service Unavailable")) as busy:
        for url, cause in (
            (f"http://127.0.0.1:{free_port()}", "refused"),
            (silent, "timed out"),
            (busy, "503"),
        ):
            with pytest.raises(CannotRun, match=f"which files it has: .*{cause}"):
                change(wheels, login(url))


def test_an_upload_that_hangs_is_an_error(wheels, monkeypatch):
    monkeypatch.setattr(twine_client, "SECONDS_PER_FILE", 0.5)
    with silent_server() as url, pytest.raises(CannotRun, match="did not take") as raised:
        twine_client.upload_wheel(find_repository(login(url), Path()), wheels[0])
    assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize("service", ["ACTIONS_ID_TOKEN_REQUEST_URL", "GITLAB_CI", "BUILDKITE", "CIRCLECI"])
def test_trusted_publishing_is_left_to_twine(monkeypatch, service):
    with pytest.raises(CannotRun, match="no password or token"):
        check_credentials([])
    monkeypatch.setenv(service, "true")
    check_credentials([])
    with pytest.raises(CannotRun, match="no user name"):
        check_credentials(["--repository-url", "http://127.0.0.1:1"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("", "Missing 'ours' section"),
        (f"password = {PASSWORD}", "Malformed"),
        ("[distutils]\nindex-servers = ours\n[ours]\nusername = me", "no valid URL"),
        (config("http://127.0.0.1:1", password=""), "no password"),
    ],
)
def test_credentials_that_cannot_work_are_found(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "pypirc").write_text(text)
    with pytest.raises(CannotRun, match=cause) as raised:
        check_credentials(["--config-file", "pypirc", "-r", "ours"], cwd=tmp_path)
    assert PASSWORD not in str(raised.value)


def test_credentials_can_come_from_the_environment(monkeypatch):
    args = ["--repository-url", "http://127.0.0.1:1"]
    for name, missing in (("TWINE_USERNAME", "no user name"), ("TWINE_PASSWORD", "no password")):
        with pytest.raises(CannotRun, match=missing):
            check_credentials(args)
        monkeypatch.setenv(name, "x")
    check_credentials(args)


def test_a_misspelt_option_is_named_without_its_value():
    with pytest.raises(UsageError, match="--pasword") as raised:
        check_credentials([f"--pasword={PASSWORD}"])
    assert PASSWORD not in str(raised.value)


def test_a_missing_twine_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "twine.settings", None)
    with pytest.raises(CannotRun, match=r"tfci\[upload\]"):
        check_credentials([])


def test_a_conflict_about_a_file_that_the_index_does_not_list_is_an_error(wheels):
    server = PackageIndex()
    server.before = lambda _: ("409 Conflict", "Rejected by the repository's include patterns")
    with serve(server) as url, pytest.raises(CannotRun, match="include patterns"):
        upload(wheels, login(url), Heard())


def test_unstaged_files_of_the_same_version_are_refused_unless_they_are_trusted(tmp_path):
    server, wheels = PackageIndex(), [build_wheel(tmp_path)]
    server.files = {"demo-1.0-cp311-none-any.whl": b"", "demo-0.9-cp311-none-any.whl": b""}
    with serve(server) as url:
        with pytest.raises(CheckFailed, match=r"another commit: demo-1.0-cp311-none-any.whl\n"):
            change(wheels, login(url))
        assert list(change(wheels, login(url), trust=["*-cp311-*"]).verbs.values()) == ["add"]


@pytest.mark.parametrize("days", [13, 15])
def test_a_late_wheel_that_pypi_no_longer_takes_is_found_before_any_upload(tmp_path, days):
    server, wheels = PackageIndex(), [build_wheel(tmp_path), build_wheel(tmp_path, tag="cp311-none-any")]
    server.files = {wheels[0].name: wheels[0].read_bytes()}
    server.upload_time = f"{datetime.now(UTC) - timedelta(days):%Y-%m-%dT%H:%M:%S.%fZ}"
    with serve(server) as url:
        pypi = replace(find_repository(login(url), Path()), is_pypi=True)
        index = IndexUploader(pypi, open_store(tmp_path.as_uri()), ())
        with pytest.raises(CheckFailed, match="after 14 days") if days > 14 else nullcontext():
            change = index.change(Release("1.0", None, release_files(wheels)), Heard())
            assert list(change.verbs.values()) == ["keep", "add"]
