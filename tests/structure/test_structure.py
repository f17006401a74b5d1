"""The rules of the code's structure that import-linter cannot state."""

import graphlib
import subprocess
import sys

import grimp

from tfci.execution.actions.registry import HANDLERS
from tfci.plan import Action

from support.project import REPOSITORY


def test_no_module_imports_itself_through_others():
    """grimp also sees the imports inside functions."""
    graph = grimp.build_graph("tfci", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "tfci.release.wheels.rewriting" in imports["tfci.execution.actions.wheels"]
    graphlib.TopologicalSorter(imports).prepare()  # It raises CycleError, which lists the cycle.


def test_every_action_has_a_handler_and_a_kind_of_its_own():
    actions = Action.__subclasses__()
    assert set(actions) == set(HANDLERS)
    assert len({action.kind for action in actions}) == len(actions)


def test_mypy_refuses_a_wrong_input_and_a_handler_for_another_action(tmp_path):
    (tmp_path / "wrong.py").write_text(
        "from tfci.execution.actions import containers, registry\n"
        "from tfci.jobs import actions\n"
        "registry._register(actions.PushImage, containers.pull_image)\n"
        "actions.OfferWheel(folder=7)\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "wrong.py"], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert 'wrong.py:3: error: Argument 2 to "_register"' in done.stdout
    assert 'wrong.py:4: error: Argument "folder"' in done.stdout
