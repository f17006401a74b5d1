"""Names that git and Bazel spell differently."""

import os

import pytest

from support.oracle import LOAD, affected, labels, make_base, new_workspace

pytestmark = pytest.mark.docker
FILES = {
    "accents": "données/é 日本.txt",
    "signs": "100%#$x+y=z@~.txt",
    "quotes": 'it\'s,"so".txt',
}
BUILD = """\
[check_test(name = name, data = glob([name + "/**"])) for name in {names}]
check_test(name = "tést", data = ["word.txt"], script = "! grep broken app/word.txt")
"""
MODULE = 'bazel_dep(name = "local")\nlocal_path_override(module_name = "local", path = "local")\n'


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    # The other image's Bazel cannot open a file whose name is not ASCII.
    with new_workspace(tmp_path_factory.mktemp("names"), "bazel9") as project:
        project.write("app/BUILD", LOAD + BUILD.format(names=list(FILES)))
        project.write("app/word.txt", "")
        for test, name in FILES.items():
            project.write(f"app/{test}/{name}", "")
        make_base(project)
        yield project


@pytest.mark.parametrize("test", FILES)
def test_a_source_is_found_whatever_its_name(workspace, test):
    workspace.append(f"app/{test}/{FILES[test]}", "edited")
    assert labels(affected(workspace)) == {f"//app:{test}"}


def test_external_repositories_are_found_in_a_home_with_an_accent(tmp_path):
    with new_workspace(tmp_path / "josé", "bazel9", MODULE) as project:
        project.write("local/MODULE.bazel", 'module(name = "local")')
        project.write("local/BUILD", 'exports_files(["file.txt"])')
        project.write("local/file.txt", "")
        project.append(".bazelignore", "local")
        project.write("app/BUILD", LOAD + 'check_test(name = "external", data = ["@local//:file.txt"])')
        project.git("tag", "base", project.commit())
        project.append("local/file.txt", "edited")
        assert labels(affected(project)) == {"//app:external"}


def test_a_source_whose_name_is_not_utf8_is_not_missed(workspace):
    name = os.fsdecode(b"app/signs/caf\xe9.txt")
    workspace.write(name, "")
    workspace.commit()
    workspace.append(name, "edited")
    assert labels(affected(workspace, "--base=HEAD")) == {"//app:signs"}


def test_a_test_with_an_accent_is_selected_reported_and_run_again(workspace):
    workspace.replace("app/BUILD", "grep broken", "grep bad")
    assert labels(affected(workspace)) == {"//app:tést"}
    workspace.append("app/word.txt", "a bad word")
    out = workspace.tfci("run", "test", "--affected", "--base=base", code=3).out
    assert "a bad word" in out.partition("FAILED   //app:tést")[2]
    workspace.write("app/word.txt", "")
    assert "1 passed" in workspace.tfci("run", "--failed").out
