"""Source files that a repository rule or a module extension reads too, although no build file names them."""

import pytest

from support.odd_rules import MODULE, REPOSITORIES, WORKSPACE, execute_again
from support.oracle import LOAD, affected, back_to_base, labels, make_base, new_workspace

pytestmark = pytest.mark.docker

BUILD = """\
check_test(name = "licence", data = glob(["*.txt"]))
[
    check_test(name = name, data = ["@%s//:copy" % name], script = "! grep -R broken ../*%s*/" % name)
    for name in ["read", "executed", "linked", "extended"]
]
"""
LINKED = 'genrule(name = "g", outs = ["copy"], cmd = "echo fine > $@", visibility = ["//visibility:public"])'
FILES = {"read": "app/a.txt", "executed": "app/b.txt", "linked": "app/c.txt", "extended": "app/d.txt"}


@pytest.fixture(scope="module", params=["latest", "bazel9"])
def warm(request, tmp_path_factory):
    with new_workspace(tmp_path_factory.mktemp("repositories"), request.param, MODULE) as project:
        project.write("repositories.bzl", REPOSITORIES)
        project.write("list.json", str(FILES).replace("'", '"'))
        project.write("app/BUILD", LOAD + BUILD)
        for name in (*FILES.values(), "app/plain.txt"):
            project.write(name, LINKED if name == FILES["linked"] else "fine")
        if request.param == "latest":
            project.write("WORKSPACE", WORKSPACE)
        make_base(project)
        yield project


@pytest.fixture
def workspace(warm):
    back_to_base(warm)
    execute_again(warm)
    return warm


@pytest.mark.parametrize("reader", FILES)
def test_an_edit_selects_the_users_of_what_is_made_from_it(workspace, reader):
    if reader == "extended" and (workspace.root / "WORKSPACE").exists():
        reader = "read"  # A WORKSPACE has no extensions.
    workspace.append("app/plain.txt", "more")
    assert labels(affected(workspace)) == {"//app:licence"}
    workspace.replace(FILES[reader], "fine", "broken")
    if reader == "executed":
        execute_again(workspace)
    workspace.tfci("run", "test", "--affected", "--base=base", code=3)
    assert workspace.statuses == {"//app:licence": "passed", f"//app:{reader}": "failed"}


def test_the_stored_analysis_holds_while_nothing_is_fetched_again(workspace):
    def stored_after_an_edit():
        workspace.append("app/plain.txt", "more")
        assert labels(affected(workspace)) == {"//app:licence"}
        return {file.stat().st_ino for file in workspace.home.glob("cache/**/affected/analysis-*.json")}

    first = stored_after_an_edit()
    assert stored_after_an_edit() == first
    execute_again(workspace)
    assert stored_after_an_edit() != first


def test_the_base_does_not_keep_what_it_made_from_an_earlier_base(workspace):
    assert labels(affected(workspace)) == set()
    workspace.write(FILES["executed"], "mended")
    later = workspace.commit()
    workspace.write(FILES["executed"], "fine")
    executed, licence = affected(workspace, f"--base={later}")["tests"]
    assert (executed["label"], licence["label"]) == ("//app:executed", "//app:licence")
    assert executed["because"].startswith("a change in the repository @")
