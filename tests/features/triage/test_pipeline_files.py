"""Which changed files may have set up the machine."""

import pytest

from tfci.workspace.pipeline_files import first_used


@pytest.mark.parametrize(
    ("pipeline", "changed", "is_used"),
    [
        ("script:\n  - ci/setup.sh", "ci/setup.sh", True),
        ("include:\n  - ci/test.yml", "ci/test.yml", True),
        ("script: bash $CI_PROJECT_DIR/ci/setup.sh", "ci/setup.sh", True),
        ("script: cd ci && ./setup.sh", "ci/setup.sh", True),
        ("uses: ./ci/setup", "ci/setup/action.yml", True),
        ("script: make deps", "Makefile", True),
        ("script: ci/install.sh", "ci/packages.txt", True),
        ("script: true", "ci/packages.txt", False),
        ("script: true", "ci/test.sh", True),
        ("script: true", "ci/variables.env", True),
        ("changes:\n  - a.cc\n  - b.cc\nscript:\n  - ci/setup.sh", "b.cc", False),
        ("changes:\n  - a.cc\nscript:\n  - ci/setup.sh", "ci/setup.sh", True),
        ("key: ${{ hashFiles('MODULE.bazel') }}", "MODULE.bazel", False),
        ("body_path: CHANGELOG.md", "CHANGELOG.md", False),
        ("script: cat BUILD", "src/BUILD", False),
        ("script: true", "tfci.toml", False),
        ("script: ./configure", "configure.py", True),
        ("script: cd ci && ./setup", "ci/setup", True),
        ("script: for s in ci/setup.d/*.sh; do bash $s; done", "ci/setup.d/1.sh", True),
        ("script: make docs", "src/parser.c", False),
        ("script: make docs", "ci/packages.txt", True),
        ("name: Tests, to make sure", "Makefile", False),
        ("script: flake8 --exclude __init__.py", "src/__init__.py", False),
    ],
)
def test_a_file_counts_if_a_command_names_it(project, pipeline, changed, is_used):
    project.write(".gitlab-ci.yml", pipeline)
    project.write("ci/test.sh", ". ci/variables.env\ntfci run test || tfci triage")
    project.write("tfci.toml", "# `tfci run test` runs it.")
    project.write("ci/install.sh", "xargs apt-get install <ci/packages.txt")
    project.write("configure", "#!/bin/sh\npython3 configure.py")
    project.write("Makefile", "SRCS = src/parser.c\ndocs:\n\tci/install.sh")
    project.commit()
    assert first_used(project.root, [changed], {}) == (changed if is_used else "")


def test_only_the_running_workflow_has_set_up_this_machine(project):
    project.write(".github/workflows/docs.yml", "run: python docs/build.py")
    project.commit()
    for workflow, expected in (("docs", "docs/build.py"), ("test", "")):
        environ = {"GITHUB_WORKFLOW_REF": f"o/r/.github/workflows/{workflow}.yml@refs/heads/main"}
        assert first_used(project.root, ["docs/build.py"], environ) == expected


@pytest.mark.parametrize(
    ("changed", "is_used"),
    [
        ("setup.sh", True),
        ("set_up.py", True),
        ("lib/install", True),
        ("lib/a_test.sh", False),
        ("lib/a.yml", False),
        ("a.c", False),
    ],
)
def test_a_pipeline_outside_the_repository_may_run_any_script_that_is_not_bazels(project, changed, is_used):
    project.write("lib/BUILD", 'sh_test(name = "a", srcs = ["a_test.sh"], data = glob(["*.yml"]))')
    project.write(changed, "#!/bin/sh")
    project.commit()
    assert first_used(project.root, [changed], {}) == (changed if is_used else "")
