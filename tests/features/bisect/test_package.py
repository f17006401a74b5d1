"""`tfci bisect --package`, with real pip and an index on loopback."""

import os
import shlex
import shutil
from collections import Counter

import pytest

from support.package_index import PackageIndex
from support.project import Project
from support.servers import free_port, pypi_server, serve
from support.wheels import build_wheel, noise

pytestmark = pytest.mark.slow

VALUE_IS_ONE = "import demo; exit(0 if demo.value == 1 else f'value is {demo.value}')"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A folder that is no checkout. One for all tests, since the first environment takes long to make."""
    base = tmp_path_factory.mktemp("packages").resolve()
    return Project(base / "a folder", base / "home")


@pytest.fixture
def folder(shared, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_RETRIES", "0")
    shutil.rmtree(shared.root)
    shared.write("repro.py", VALUE_IS_ONE)
    return shared


@pytest.fixture
def index(folder, tmp_path, monkeypatch):
    made = PackageIndex("bare")

    def release(version, value=1, name="demo", code="", **options):
        files = {f"{name}/__init__.py": f"value = {value}\n{code}"} | options.pop("files", {})
        wheel = build_wheel(tmp_path, name, version, files=files, **options)
        made.files[wheel.name] = wheel.read_bytes()
        return wheel.name

    made.release = release
    with serve(made) as url:
        monkeypatch.setenv("PIP_INDEX_URL", f"{url}/simple")
        yield made


def bisect(folder, *args, package="demo", command="python repro.py", code=0, env=None):
    what = ["--command", command] if command else []
    return folder.tfci("bisect", "--package", package, *what, "--format=json", *args, code=code, env=env)


def test_a_nightly_its_dependencies_and_its_commits(folder, index):
    """It has no ends, is stopped and resumed, and passes by a yanked version. The next command works."""
    with Project.new(folder.root.parent / "source") as source:
        commits = []
        for value in (1, 1, 2, 2):
            source.write("demo.py", f"value = {value}")
            commits.append(source.commit())

        def nightly(day, value, commit, needs):
            code = f"class version: GIT_VERSION = 'v1.12.1-{day}-g{commit[:11]}'"
            files = {"tensorflow/__init__.py": code, "demo/__init__.py": f"value = {value}"}
            metadata = "".join(f"Requires-Dist: {one}\n" for one in needs)
            return index.release(f"2.21.0.dev2026010{day}", name="tf_nightly", files=files, metadata=metadata)

        for name, version in (("moved", "1.0"), ("moved", "2.0"), ("gone", "1.0"), ("same", "1.0")):
            index.release(version, name=name)
        nightly(1, 1, commits[0], ["moved<2", "gone", "same"])
        index.yanked.add(nightly(2, 2, commits[3], []))
        nightly(3, 2, commits[3], ["moved", "same"])
        nightly(4, 2, commits[3], ["moved", "same"])

        bisect(folder, "--max-probes=2", package="tf-nightly", code=1)
        nightly(5, 1, commits[3], [])
        done = folder.tfci("bisect", "--resume", "--max-probes=50", "--format=json")
        [release] = done.json["releases"]
        assert done.json["culprits"] == [{"commit": "2.21.0.dev20260103", "tests": []}]
        assert (release["old"], release["old_commit"]) == ("2.21.0.dev20260101", commits[0][:11])
        assert release["dependencies"] == [
            {"name": "gone", "old": "1.0", "new": None},
            {"name": "moved", "old": "1.0", "new": "2.0"},
        ]
        assert "moved 1.0 to 2.0" in done.err
        assert "moved 1.0 to 2.0" in folder.read("build_output/bisect/index.html")
        assert max(Counter(index.downloads).values()) == 1
        assert not list(folder.home.glob("cache/tfci/checkouts/*/packages/environments"))

        source.write("repro.py", VALUE_IS_ONE)
        command = [word.replace("python ", "python3 ") for word in shlex.split(release["command"])[1:]]
        assert source.tfci(*command, "--format=json").json["culprit"] == commits[2]


def test_versions_that_cannot_be_installed_are_skips(folder, index):
    index.release("1.0")
    index.release("1.1", 2, tag="cp27-cp27m-win32")
    index.release("1.2", 2, metadata="Requires-Dist: missing\n")
    index.files["demo-1.3.tar.gz"] = b"never opened"
    index.release("1.10", 2)
    done = bisect(folder, "--good=1", "--bad=v1.10.0", "--no-flaky", "--match=value is 2", code=1)
    assert (done.json["verdict"], done.json["candidates"]) == ("ambiguous", ["1.1", "1.2", "1.3", "1.10"])
    assert [(one["old"], one["new"]) for one in done.json["releases"]] == [("1.0", "1.10")]
    assert "it has no wheel for this Python" in done.err
    [log] = folder.root.glob("build_output/bisect/*-1.2/install/script.log")
    assert "missing" in log.read_text()
    assert "demo-1.3.tar.gz" not in index.downloads


def test_a_fix_with_the_flaky_search_and_the_commit_setting(folder, index):
    index.release("1.0", 2, code="commit = 'a' * 40")
    index.release("2.0", 1, code="commit = 'b' * 40")
    ask = "--set=package.commit_command=python -c 'import demo; print(demo.commit)'"
    answer = bisect(folder, "--fixed", "--bad=1.0", "--flaky", ask).json
    assert (answer["culprit"], answer["confidence"] > 0.98) == ("2.0", True)
    assert answer["releases"][0]["command"].startswith(
        f"tfci bisect --fixed --bad {'a' * 40} --good {'b' * 40}"
    )


def test_a_number_and_the_wheels_size(folder, index):
    index.release("1.0", 5)
    index.release("1.0+cpu", 7)
    index.release("2.0", 7, files={"demo/table.bin": noise(50_000)})
    command = "python -c 'import demo; print(\"value\", demo.value)'"
    assert bisect(folder, "--good=1.0", r"--metric=value (\d+)", command=command).json["culprit"] == "1.0+cpu"
    done = bisect(folder, "--good=1.0", "--metric=wheel-size", command=None)
    assert (done.json["culprit"], "added    demo/table.bin" in done.err) == ("2.0", True)


def test_pips_configuration_gives_the_index_but_no_place_to_install_to(folder, tmp_path):
    for version, value in (("1.0", 1), ("2.0", 2)):
        build_wheel(tmp_path / "wheels", version=version, files={"demo/__init__.py": f"value = {value}"})
    with pypi_server(tmp_path / "wheels") as url:
        settings = f"[global]\nindex-url = {url}/simple\nquiet = 3\n"
        settings += f"[install]\nuser = true\ntarget = {tmp_path}/mine\n"
        env = {"PIP_CONFIG_FILE": str(folder.write(tmp_path / "pip.conf", settings))}
        assert bisect(folder, "--no-flaky", "--set=docker.enable=true", env=env).json["culprit"] == "2.0"
    assert not (tmp_path / "mine").exists()
    assert sorted(path.name for path in folder.root.iterdir()) == ["build_output", "repro.py"]


def test_an_index_that_does_not_answer_stops_the_search_and_skips_nothing(folder, index):
    for version, value in (("1.0", 1), ("1.1", 2), ("1.2", 2)):
        index.release(version, value)
    dead = {"PIP_EXTRA_INDEX_URL": f"http://me:hunter2hunter2@127.0.0.1:{free_port()}/simple"}
    error = bisect(folder, code=125, env=dead).err
    assert ("did not answer" in error, "hunter2" in error) == (True, False)

    index.unavailable.add("demo-1.1-py3-none-any.whl")
    assert "did not answer" in bisect(folder, "--good=1.0", "--no-flaky", code=125).err
    index.unavailable.clear()
    assert bisect(folder, "--good=1.0", "--resume").json["culprit"] == "1.1"


def test_source_in_the_folder_gets_a_warning(folder, index):
    index.release("1.0")
    index.release("2.0", 2)
    folder.write("demo/__init__.py", "value = 1")
    done = bisect(folder, "--good=1.0", "--no-flaky", code=1)
    assert "in place of the installed one" in done.err
    assert "The bad end, 2.0, passes" in done.json["message"]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--good=1.1"], "not on the index, or was yanked.\nThe nearest are 1.0 and 2.0."),
        (["--bad=3"], "no wheel for this Python and this machine.\nThe nearest is 2.0."),
        (["--good=2.0", "--bad=1.0"], "Are they swapped?"),
        (["--good=main"], "is not a version"),
        (["--package=other"], "The index has no version of other."),
        (["--package=demo==1.0"], "not the name of a package"),
        (["--package=--pre"], "not the name of a package"),
        (["--command="], "--package needs --command"),
        (["wheel"], "--package goes with no job"),
    ],
)
def test_refusals(folder, index, args, said):
    index.release("1.0")
    index.yanked.add(index.release("1.1"))
    index.release("2.0")
    index.release("3.0", tag="cp27-cp27m-win32")
    assert said in bisect(folder, *args, code=2).err


def test_a_dry_run_downloads_nothing(folder, index):
    for version in ("1.0", "1.1", "2.0rc1"):
        index.release(version)
    plan = bisect(folder, "--good=1.0", "--dry-run").json
    assert (plan["good"], plan["bad"], plan["commits"]) == ("1.0", "2.0rc1", 2)
    assert (index.downloads, os.listdir(folder.root)) == ([], ["repro.py"])
