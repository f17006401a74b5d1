"""`tfci bisect --package` takes wheels from where the user's pip does, and no fault on the way is a skip."""

import base64
import os
import shutil
import sysconfig
import venv
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.package_index import PackageIndex
from support.project import Project
from support.servers import serve
from support.wheels import build_wheel

pytestmark = pytest.mark.slow

PASSWORD = "hunter2hunter2"
MIDDLE = "demo-1.1-py3-none-any.whl"
KEYRING_BACKEND = f"""
from keyring.backend import KeyringBackend
from keyring.credentials import SimpleCredential

class Backend(KeyringBackend):
    priority = 1
    set_password = None

    def get_password(self, service, user):
        return {PASSWORD!r}

    def get_credential(self, service, user):
        return SimpleCredential("me", {PASSWORD!r})
"""


class Index(PackageIndex):
    """An index with no hashes, which can ask for a login, fail a path, and cut a download short."""

    def __init__(self, folder, values, needs=""):
        super().__init__("bare")
        self.folder, self.url = folder, ""
        self.needs_login = False
        self.status_of = lambda path: None
        self.cuts = 0  # So many downloads of the middle version end early.
        self.states_length = False
        for version, value in zip(("1.0", "1.1", "1.2"), values, strict=True):
            self.release("demo", version, value, needs and f"Requires-Dist: {needs}\n")

    def release(self, name, version, value, metadata=""):
        files = {f"{name}/__init__.py": f"value = {value}"}
        wheel = build_wheel(self.folder, name, version, files=files, metadata=metadata)
        self.files[wheel.name] = wheel.read_bytes()

    def __call__(self, environ, start_response):
        path, login = environ["PATH_INFO"], base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        status = self.status_of(path)
        if self.needs_login and environ.get("HTTP_AUTHORIZATION") != f"Basic {login}":
            status = "401 Unauthorized"
        if status:
            start_response(status, [])
            return [b""]
        if self.cuts and path.endswith(MIDDLE):
            self.cuts -= 1
            length = [("Content-Length", str(len(self.files[MIDDLE])))] if self.states_length else []
            start_response("200 OK", length)
            return iter([self.files[MIDDLE][:200]])
        return super().__call__(environ, start_response)


@contextmanager
def running(index):
    with serve(index) as url:
        index.url = f"{url}/simple"
        yield index


@pytest.fixture
def mine(tmp_path):
    """The user's index, where 1.1 is the culprit."""
    with running(Index(tmp_path / "mine", (1, 2, 2))) as index:
        yield index


@pytest.fixture
def other(tmp_path):
    """An index with another package of that name, where 1.2 is the culprit."""
    with running(Index(tmp_path / "other", (1, 1, 2))) as index:
        yield index


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One folder for all tests, since the first environment takes long to make."""
    base = tmp_path_factory.mktemp("indexes").resolve()
    return Project(base / "a folder", base / "home")


@pytest.fixture
def folder(shared, other, tmp_path, monkeypatch):
    """A folder whose user has an active environment, and the other index in their own pip.conf."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "CONDA_"))]:
        monkeypatch.delenv(name)
    shutil.rmtree(shared.root)
    shared.write("repro.py", "import demo; exit(demo.value - 1)")
    shared.write(shared.home / "config/pip/pip.conf", f"[global]\nindex-url = {other.url}\nretries = 0\n")
    shared.active = tmp_path / "active"
    venv.create(shared.active, symlinks=True)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("VIRTUAL_ENV", str(shared.active))
    monkeypatch.setenv("PATH", f"{shared.active}/bin:{os.defpath}")
    return shared


def configure(folder, *lines, section="global"):
    folder.write(folder.active / "pip.conf", "\n".join([f"[{section}]", *lines]))


def bisect(folder, *args, command="python repro.py", code=0, env=None):
    """Search, and check that no password was shown or stored."""
    words = ("--package=demo", "--good=1.0", "--no-flaky", "--command", command, "--format=json")
    done = folder.tfci("bisect", *words, *args, code=code, env=env)
    assert PASSWORD not in done.text
    for path in (*folder.root.rglob("*"), *folder.home.glob("state/**/*")):
        assert not path.is_file() or PASSWORD.encode() not in path.read_bytes(), path
    return done


def blames_the_middle(folder, **options):
    """Return whether the shortest search names 1.1, which only the user's index has as bad."""
    return bisect(folder, "--bad=1.1", code=None, **options).json["culprit"] == "1.1"


def lists(folder, index, env=None):
    """Return whether a dry run gets its versions from an index."""
    index.release("demo", "7.0", 2)
    return bisect(folder, "--dry-run", env=env).json["bad"] == "7.0"


def with_login(url):
    return url.replace("://", f"://me:{PASSWORD}@")


def test_the_active_environments_index_serves_the_search_and_the_command(folder, mine, other):
    mine.needs_login = True
    mine.release("helper", "1.0", 1)
    configure(folder, f"index-url = {with_login(mine.url)}")
    command = "python -c 'import demo; exit(demo.value - 1)' && pip download --dest $VIRTUAL_ENV helper"
    assert blames_the_middle(folder, command=command)
    assert other.downloads == []


@pytest.mark.parametrize("how", ["conda", "conda-later", "on-path", "shim", "not-on-path", "conda-earlier"])
def test_which_environment_is_the_users(folder, mine, other, tmp_path, how):
    configure(folder, f"index-url = {mine.url}")
    active, second = str(folder.active), tmp_path / "second"
    folder.write(second / "pip.conf", f"[global]\nindex-url = {other.url}")
    folder.write(second / "bin/python", f'#!/bin/sh\nexec {active}/bin/python "$@"', executable=True)
    both = f"{active}/bin:{second}/bin:{os.defpath}"
    if how in ("conda", "conda-later"):
        (folder.active / "pyvenv.cfg").unlink()
    env = {
        "conda": {"VIRTUAL_ENV": "", "CONDA_PREFIX": active},
        "conda-later": {"VIRTUAL_ENV": str(second), "CONDA_PREFIX": active, "PATH": both},
        "conda-earlier": {"CONDA_PREFIX": str(second), "PATH": both},
        "on-path": {"VIRTUAL_ENV": ""},
        "shim": {"VIRTUAL_ENV": "", "PATH": f"{second}/bin:{os.defpath}"},
        "not-on-path": {"PATH": f"{sysconfig.get_path('scripts')}:{os.defpath}"},
    }[how]
    assert lists(folder, mine, env)


def test_a_variable_comes_before_the_environments_file(folder, mine, other):
    configure(folder, f"index-url = {other.url}")
    assert lists(folder, mine, {"PIP_INDEX_URL": mine.url})


def test_the_section_for_installing_counts(folder, mine, other):
    configure(folder, f"index-url = {mine.url}", "[download]", f"index-url = {other.url}", section="install")
    assert (blames_the_middle(folder), other.downloads) == (True, [])


def test_two_folders_of_wheels_share_no_downloads(folder, mine, other):
    for index in (other, mine):
        configure(folder, "no-index = true", f"find-links = {os.path.relpath(index.folder, folder.root)}")
        assert blames_the_middle(folder) == (index is mine)


def test_a_resume_with_other_indexes_runs_and_keeps_nothing_of_theirs(folder, mine):
    configure(folder, f"index-url = {mine.url}")
    bisect(folder, "--max-probes=2", code=1)
    configure(folder)
    assert "not those that" in folder.tfci("bisect", "--resume", "--max-probes=9", code=125).err
    configure(folder, f"index-url = {mine.url}")
    assert bisect(folder, "--resume", "--max-probes=9").json["culprit"] == "1.1"


@pytest.fixture
def keyring(folder, mine, tmp_path, monkeypatch):
    """The real keyring, with a backend that has the login. Returns the folders to import them from."""
    module = pytest.importorskip("keyring")
    mine.needs_login = True
    backend = folder.write(tmp_path / "backend/my_backend.py", KEYRING_BACKEND)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "my_backend.Backend")
    return [str(backend.parent), str(Path(module.__file__).parents[1])]


def test_a_keyring_in_the_users_environment(folder, mine, keyring):
    [site] = folder.active.glob("lib/*/site-packages")
    folder.write(site / "keyring.pth", "\n".join(keyring))
    configure(folder, f"index-url = {mine.url}")
    assert blames_the_middle(folder)
    configure(folder, f"index-url = {mine.url}", "keyring-provider = import")
    assert lists(folder, mine)
    configure(folder, f"index-url = {mine.url}", "keyring-provider = disabled")
    assert "refused" in bisect(folder, code=125).err


def test_a_keyring_on_the_path(folder, mine, keyring, tmp_path):
    script = f'#!/bin/sh\nPYTHONPATH={":".join(keyring)} exec {folder.active}/bin/python -m keyring "$@"'
    program = folder.write(tmp_path / "bin/keyring", script, executable=True)
    folder.write(folder.active / "bin/keyring", "#!/bin/sh\nexit 1", executable=True)  # pip passes it by.
    configure(folder, f"index-url = {mine.url.replace('://', '://me@')}")
    assert lists(folder, mine, {"PATH": f"{os.environ['PATH']}:{program.parent}"})


def test_a_login_in_netrc(folder, mine, tmp_path):
    mine.needs_login = True
    folder.write(tmp_path / ".netrc", f"machine 127.0.0.1 login me password {PASSWORD}")
    configure(folder, f"index-url = {mine.url}")
    assert lists(folder, mine)


@pytest.mark.parametrize(
    ("status", "option"),
    [
        ("401 Unauthorized", "extra-index-url"),
        ("403 Forbidden", "index-url"),
        ("403 Forbidden", "extra-index-url"),
        ("403 Forbidden", "find-links"),
    ],
)
def test_a_refusal_is_named_and_no_other_index_stands_in(folder, mine, other, status, option):
    mine.status_of = lambda path: status
    configure(folder, f"{option} = {with_login(mine.url)}")
    error = bisect(folder, code=125).err
    assert ("refused" in error, status[:3] in error, other.downloads) == (True, True, [])


def test_an_index_may_answer_403_for_what_it_lacks(folder, mine, tmp_path):
    with running(Index(tmp_path / "needy", (1, 2, 2), needs="helper")) as needy:
        mine.release("helper", "1.0", 1)
        mine.status_of = lambda path: "403 Forbidden" if "demo" in path else None
        needy.status_of = lambda path: None if "demo" in path else "403 Forbidden"
        configure(folder, f"index-url = {needy.url}", f"extra-index-url = {mine.url}")
        assert blames_the_middle(folder)


def test_no_fault_in_the_middle_is_a_skip_or_brings_in_another_indexs_wheel(folder, mine, other):
    # Of two files of one name, pip takes the one from the index that it asks last.
    configure(folder, f"extra-index-url = {with_login(mine.url)}", "resume-retries = 0")
    bisect(folder, "--max-probes=2", code=1)

    def resume(code):
        done = folder.tfci("bisect", "--resume", "--max-probes=9", "--format=json", code=code)
        assert PASSWORD not in done.text
        return done

    for where, status, said in (
        ("/simple", "503 Service Unavailable", "did not answer"),
        ("/simple", "404 Not Found", "not those that"),
        ("/", "403 Forbidden", "refused"),
        ("/files", "403 Forbidden", "refused"),
    ):
        mine.status_of = lambda path, where=where, status=status: status if path.startswith(where) else None
        assert said in resume(125).err
    mine.status_of = lambda path: None
    for mine.states_length in (True, False):
        mine.cuts = 99
        assert "--resume" in resume(125).err
    mine.cuts = 1
    assert resume(0).json["culprit"] == "1.1"


def test_a_stored_download_that_was_cut_short_is_fetched_again(folder, mine):
    configure(folder, f"index-url = {mine.url}")
    pattern = f"cache/tfci/checkouts/*/packages/downloads/*/{MIDDLE}"
    earlier = set(folder.home.glob(pattern))
    assert blames_the_middle(folder)
    [stored] = set(folder.home.glob(pattern)) - earlier
    os.truncate(stored, 200)
    assert blames_the_middle(folder)
    assert stored.read_bytes() == mine.files[MIDDLE]


def test_an_index_page_that_ends_early_is_not_taken_for_the_whole(folder, other):
    def cut_page(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/html"), ("Content-Length", "999")])
        return [b"<html>"]

    with serve(cut_page) as url:
        configure(folder, f"extra-index-url = {url}/simple")
        bisect(folder, "--dry-run", code=125)


def test_a_wheel_that_is_broken_on_the_index_is_a_skip(folder, mine):
    configure(folder, f"index-url = {mine.url}")
    mine.files[MIDDLE] = b"no zip file"
    assert bisect(folder, code=1).json["candidates"] == ["1.1", "1.2"]


def test_a_mistake_in_the_configuration_shows_no_password(folder, mine):
    folder.write(folder.active / "pip.conf", f"index-url = {with_login(mine.url)}")
    assert "pip config list" in bisect(folder, code=125).err
