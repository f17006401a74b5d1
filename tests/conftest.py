import contextlib
import functools
import os
import subprocess
import sys

import pytest

from support import private_engines
from support.project import Project
from support.suites import new_suite, start_afresh

IMAGES = ("tfci-busybox:latest", "tfci-example:latest", "tfci-example:bazel9")
TOOL_PREFIXES = ("TFCI", "TF_", "TWINE_", "GOOGLE_")
HOST_PREFIXES = (
    *("GITHUB_", "GITLAB_", "CI_", "BUILDKITE", "KOKORO_"),
    *("JENKINS_", "CHANGE_", "BRANCH_", "ghprb", "gitlab"),
)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail the tests that would be skipped.")
    parser.addoption("--update-golden", action="store_true", help="Rewrite the golden files.")
    parser.addoption("--subprocess", action="store_true", help="Start a process for every call of tfci.")


def pytest_configure(config):
    Project.use_subprocess = config.getoption("--subprocess")
    # Google's client would otherwise look for credentials at the metadata address.
    # It reads this on import, which may be as early as the collection of the tests.
    os.environ["NO_GCE_CHECK"] = "true"


def pytest_collection_modifyitems(config, items):
    if sys.platform != "win32":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("windows")])
        items[:] = [item for item in items if not item.get_closest_marker("windows")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"A test may not skip here: {report.longrepr}"
    return report


@functools.cache
def has_images():
    try:
        return subprocess.run(["docker", "image", "inspect", *IMAGES], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and not has_images():
        pytest.skip("needs Docker, and the images that scripts/test builds")


@pytest.fixture(scope="session", autouse=True)
def clean_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ:
            # A pytest that a test starts lacks this suite's options.
            if name.startswith((*TOOL_PREFIXES, *HOST_PREFIXES)) or name in (
                "CI",
                "NO_COLOR",
                "PYTEST_ADDOPTS",
            ):
                patch.delenv(name)
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("GIT_ALLOW_PROTOCOL", "file")
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "test")
            patch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
        yield


@pytest.fixture
def project(tmp_path):
    with Project.new(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def engines():
    """Gives a private engine by its name. Each is started when a file's tests first ask for it."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda name: stack.enter_context(private_engines.ENGINES[name]()))


@pytest.fixture
def boxed(request, engines):
    """A project whose jobs run in a small container, on the machine's engine or on the one of `on`."""
    name = getattr(request, "param", private_engines.DOCKER)
    with contextlib.ExitStack() as stack:
        if name == private_engines.DOCKER:
            project = request.getfixturevalue("project")
        else:
            project = stack.enter_context(engines(name).project())
        project.use_container()
        yield project


@pytest.fixture
def plain(project):
    """The ordinary example, as `tfci init` sets it up."""
    project.copy_example("plain")
    for name in ("tfci.toml", ".bazelignore"):
        (project.root / name).unlink()
    project.tfci("init", "--image", "tfci-example:latest")
    return project


@pytest.fixture
def tensorflow(project):
    """The example's files under the stock profiles. For looking only: those name real services."""
    project.copy_example("mini_tensorflow")
    (project.root / "tfci.toml").unlink()
    # With no engine, a run that should have been refused cannot pull their images.
    project.env["DOCKER_HOST"] = f"unix://{project.home}/no-engine.sock"
    return project


@pytest.fixture(scope="module")
def warm_example(tmp_path_factory):
    with Project.new(tmp_path_factory.mktemp("example"), "an example") as made:
        made.copy_example("mini_tensorflow")
        yield made


@pytest.fixture
def example(warm_example):
    """One checkout and one Bazel server for a whole file of tests, with a space in its path."""
    yield warm_example
    warm_example.git("reset", "-q", "--hard")
    warm_example.git("clean", "-fdq")


@pytest.fixture(scope="module")
def warm_suite(tmp_path_factory):
    with new_suite(tmp_path_factory.mktemp("suite")) as project:
        yield project


@pytest.fixture
def suite(warm_suite):
    """A workspace of shell tests, with one Bazel server for a whole file of tests."""
    start_afresh(warm_suite)
    return warm_suite
