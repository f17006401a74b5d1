"""XDG_CACHE_HOME inside the checkout, where a pipeline on GitLab must have what it saves."""

import pytest

from support.bazel9 import add_stub_modules
from support.planting import TOOLS
from support.suites import FAILS, add_test, new_suite, triage

WARNING = "Add the line .cache to .bazelignore"


def test_a_cache_that_bazel_would_search_is_named(project):
    project.write("MODULE.bazel", "")
    project.job("job", "true")
    project.commit()
    assert WARNING not in project.tfci("run", "job").err
    project.env |= {f"XDG_{name}_HOME": str(project.root / ".cache") for name in ("CACHE", "STATE")}
    assert WARNING in project.tfci("run", "job").err
    assert (project.result["dirty"], project.git("status", "--porcelain")) == (False, "")
    project.write(".bazelignore", "other\r\n.cache/\r\n")
    assert WARNING not in project.tfci("run", "job").err


def test_a_policy_of_the_projects_own_stays_the_only_one(project):
    project.write("MODULE.bazel", "")
    project.job("job", '{ bazel = ["build", "//:a"] }')
    project.env["XDG_CACHE_HOME"] = str(project.root / ".cache")
    assert "repo_contents_cache" in project.plan("job")[-1]["argv"][1]
    project.write(".bazelrc", "startup --invocation_policy=\n")
    assert project.plan("job")[-1]["argv"][1] == "build"


@pytest.fixture
def inner(tmp_path):
    """A suite for Bazel 9, whose rc file names the targets, so that a narrowed run reads a copy of it."""
    with new_suite(tmp_path, on_host=True) as project:
        project.replace(".bazelrc", f"startup --output_user_root={project.home}/cache/bazel\n", "")
        project.replace(".bazelrc", " --repository_disable_download", "")
        project.append(".bazelrc", "test //:fine")
        add_stub_modules(project.root, "")
        project.append(".bazelignore", ".cache")
        project.append(".gitignore", ".cache/bazel")
        project.env["XDG_CACHE_HOME"] = str(project.root / ".cache")
        yield project
        project.tfci("bazel", "shutdown")
        project.tfci("clean")


@pytest.mark.docker
def test_bazel_9_in_a_container(inner):
    inner.use_container("tfci-example:bazel9")
    inner.job("script", "bazel build //:fine")
    inner.commit()
    inner.tfci("run", "script")
    inner.git("checkout", "-qb", "change")
    add_test(inner, "fine", FAILS)
    inner.commit()
    inner.tfci("run", "test", code=3)
    assert triage(inner, "--base=main", code=1).verdicts == {"//:fine": "new"}
    inner.tfci("run", "test", code=3)
    assert (inner.statuses, inner.result["dirty"]) == ({"//:fine": "failed"}, False)


@pytest.mark.docker
def test_bazel_9_on_the_host(inner):
    inner.env |= {"PATH": f"{TOOLS}/bazel9/path:/usr/bin:/bin", "TFCI_CACHE_DIR": ".cache/kept"}
    inner.tfci("run", "test", "--only", "//:fine")
    assert inner.statuses == {"//:fine": "passed"}
