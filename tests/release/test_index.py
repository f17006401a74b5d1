import os
import sys

import pytest

from tfci.errors import CannotRun, UsageError
from tfci.release import index

from support.notices import Heard
from support.servers import free_port, pypi_server, serve, silent_server
from support.wheels import build_wheel

PASSWORD = "hunter2-s3cret"


@pytest.fixture(autouse=True)
def no_real_credentials(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("TWINE_", "ACTIONS_ID_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")


@pytest.fixture
def wheels(tmp_path):
    return [build_wheel(tmp_path / "the [dist]", name) for name in ("one", "two")]


def login(url):
    return ["--repository-url", url, "-u", "me", "-p", PASSWORD]


def config(url, password=PASSWORD):
    section = f"[ours]\nrepository = {url}\nusername = me\npassword = {password}\n"
    return f"[distutils]\nindex-servers = ours\n{section}"


def answering(*answers):
    queue = list(answers)

    def app(environ, start_response):
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        status, body = queue.pop(0)
        start_response(status, [("Content-Type", "text/html")])
        return [body.encode()]

    return serve(app)


def test_a_rerun_after_an_interruption_sends_the_rest(tmp_path, wheels):
    class Interrupting(Heard):
        def info(self, text):
            raise KeyboardInterrupt

    heard, args = Heard(), ["--config-file=pypirc", "--repository", "ours", "--skip-existing"]
    with pypi_server(tmp_path / "index", PASSWORD) as url:
        (tmp_path / "pypirc").write_text(config(url))
        with pytest.raises(KeyboardInterrupt):
            index.upload(wheels, args, Interrupting(), cwd=tmp_path)
        assert os.listdir(tmp_path / "index") == [wheels[0].name]
        index.upload(wheels, args, heard, cwd=tmp_path)
    assert (tmp_path / "index" / wheels[1].name).read_bytes() == wheels[1].read_bytes()
    assert heard == Heard(
        [f"Uploaded {wheels[1].name} to {url}"], [f"{url} already has {wheels[0].name}; that copy stays."]
    )


def test_an_open_index_takes_a_login_in_its_url_which_is_not_shown(tmp_path, wheels):
    heard = Heard()
    with pypi_server(tmp_path / "index") as url:
        index.upload(wheels[:1], ["--repository-url", url.replace("//", f"//me:{PASSWORD}@")], heard)
    assert heard.infos == [f"Uploaded {wheels[0].name} to {url}"]


def test_a_wrong_password_is_an_error(tmp_path, wheels):
    with (
        pypi_server(tmp_path / "index", "another") as url,
        pytest.raises(CannotRun, match=r"403(?s:.*)0 of 2"),
    ):
        index.upload(wheels, login(url), Heard())
    assert not os.listdir(tmp_path / "index")


def test_only_a_duplicate_counts_as_done_and_an_echoed_password_is_masked(wheels):
    heard = Heard()
    answers = [
        ("409 Conflict", ""),
        ("400 Bad Request", f"<html>\n<p>File too large, {PASSWORD}</p>\n</html>"),
    ]
    with answering(*answers) as url, pytest.raises(CannotRun) as raised:
        index.upload(wheels, login(url), heard)
    assert (
        raised.value.message
        == f"Cannot upload {wheels[1].name} to {url}: 400 Bad Request File too large, ***"
    )
    assert len(heard.warnings) == 1


def test_an_index_that_is_down_is_an_error(wheels):
    with pytest.raises(CannotRun, match="refused"):
        index.upload(wheels, login(f"http://127.0.0.1:{free_port()}"), Heard())


def test_an_index_that_hangs_is_an_error(wheels, monkeypatch):
    monkeypatch.setattr(index, "SECONDS_PER_FILE", 0.5)
    with silent_server() as url, pytest.raises(CannotRun, match="did not take") as raised:
        index.upload(wheels, login(url), Heard())
    assert PASSWORD not in str(raised.value)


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
        index.check_credentials(["--config-file", "pypirc", "-r", "ours"], cwd=tmp_path)
    assert PASSWORD not in str(raised.value)


def test_credentials_can_come_from_the_environment(monkeypatch):
    args = ["--repository-url", "http://127.0.0.1:1"]
    for name, missing in (("TWINE_USERNAME", "no user name"), ("TWINE_PASSWORD", "no password")):
        with pytest.raises(CannotRun, match=missing):
            index.check_credentials(args)
        monkeypatch.setenv(name, "x")
    index.check_credentials(args)


def test_a_misspelt_option_is_named_without_its_value():
    with pytest.raises(UsageError, match="--pasword") as raised:
        index.check_credentials([f"--pasword={PASSWORD}"])
    assert PASSWORD not in str(raised.value)


def test_a_missing_twine_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "twine.settings", None)
    with pytest.raises(CannotRun, match=r"tfci\[upload\]"):
        index.check_credentials([])
