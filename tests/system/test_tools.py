"""The hash of a host's tools changes with them, and with nothing else."""

import os
import random
import subprocess
import sys

import pytest

from tfci.system import machine, tools

SITE = "lib/python3.12/site-packages"
# In each text, VALUE is what a new version changes. HOME, VENV and ROOT are the runner's own folders.
TOOLS = {
    "HOME/.local/bin/tool": "#!HOME/python\nVALUE",
    "HOME/.local/bin/large": "VALUE" + "0" * 100_000,
    f"HOME/.local/{SITE}/mine/deep/module.py": "VALUE",
    "HOME/.pyenv/version": "VALUE",
    "HOME/.pyenv/versions/3.12/bin/python": "VALUE",
    f"HOME/.pyenv/versions/3.12/{SITE}/one-1.dist-info/RECORD": "one/a.py,sha256=VALUE,1",
    f"HOME/pipx/linked/{SITE}/two-1.dist-info/RECORD": "two.py,sha256=VALUE,1\n../../../bin/two,VENV,1",
    "HOME/pipx/linked/bin/linked": "#!HOME/pipx/linked/bin/python\nVALUE",
    "HOME/npm/lib/node_modules/@scope/name/package.json": "VALUE",
    "HOME/.rustup/update-hashes/stable": "VALUE",
    "HOME/libraries/libone.so": "VALUE",
    "HOME/modules/package/module.py": "VALUE",
    "VENV/bin/script": "#!VENV/bin/python\nVALUE",
    f"VENV/{SITE}/loose.py": "VALUE",
    f"VENV/{SITE}/editable.pth": "ROOT/VALUE",
    f"ROOT/.venv/{SITE}/package/module.py": "VALUE",
    "ROOT/.python-version": "VALUE",
}
OTHERS = {
    "ROOT/BUILD": "VALUE",
    "ROOT/src/module.py": "VALUE",
    "VENV/bin/activate": "VALUE",
    f"HOME/.local/{SITE}/mine/__pycache__/module.pyc": "VALUE",
    f"HOME/.local/{SITE}/mine-1.dist-info/RECORD": "mine/deep/module.py,sha256=a,1",
}
VARIABLES = {
    "PATH": "VENV/bin:ROOT:.:ROOT/.venv/bin:HOME/.local/bin:HOME/.pyenv/shims:HOME/npm/bin:HOME/.cargo/bin",
    "LD_LIBRARY_PATH": "HOME/libraries",
    "PYTHONPATH": "ROOT:ROOT/src:HOME/modules",
}


class Runner:
    def __init__(self, folder, memo):
        self.folders = {name: folder / f"{name.lower()}-{folder.name}" for name in ("HOME", "VENV", "ROOT")}
        self.memo = memo
        for name in (*TOOLS, *OTHERS):
            self.write(name, "0")
        os.symlink(self.fill("HOME/pipx/linked/bin/linked"), self.fill("HOME/.local/bin/linked"))
        os.symlink(self.fill("HOME/modules"), self.fill("HOME/modules/package/loop"))
        os.mkfifo(self.fill("HOME/.local/bin/pipe"))

    def fill(self, text):
        for name, folder in self.folders.items():
            text = text.replace(name, str(folder))
        return text

    def write(self, name, value):
        path = self.fill(name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w") as file:
            file.write(self.fill((TOOLS | OTHERS)[name]).replace("VALUE", value))
        os.utime(path, (10**9, 10**9))

    def identity(self):
        variables = [(name, self.fill(value)) for name, value in VARIABLES.items()]
        return tools.identity(variables, {"HOME": self.fill("HOME")}, self.folders["ROOT"], self.memo)


@pytest.fixture
def memo(tmp_path, monkeypatch):
    """The machine's own tools are left out, and a file is remembered at once."""
    for name, value in (("_STRICT_PATH", ()), ("_SYSTEM_LIBRARIES", ()), ("_SETTLED_NS", 0)):
        monkeypatch.setattr(tools, name, value)
    return tmp_path / "memo.json"


@pytest.mark.parametrize("name", TOOLS)
def test_a_change_that_keeps_the_size_and_the_time_shows(tmp_path, memo, name):
    runner = Runner(tmp_path, memo)
    before = runner.identity()
    runner.write(name, "1")
    assert runner.identity() != before


def test_runners_are_of_one_kind_exactly_if_their_tools_are_alike(tmp_path, memo):
    chance, seen = random.Random(1), set()
    for number in range(40):
        runner = Runner(tmp_path / f"runner-{number}", memo)
        changed = frozenset(chance.sample(list(TOOLS)[number % 4 :: 4], chance.randrange(2)))
        for name in (*changed, *chance.sample(list(OTHERS), 2)):
            runner.write(name, "1")
        os.utime(runner.fill(chance.choice(list(TOOLS))))
        seen.add((changed, runner.identity()))
    assert 5 < len(seen) == len(dict(seen)) == len({identity for _, identity in seen})


def test_real_venvs_in_two_folders_are_alike(tmp_path, memo):
    found = set()
    for venv in (tmp_path / "one", tmp_path / "another"):
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        found.add(tools.identity([("PATH", f"{venv}/bin")], {"HOME": str(venv)}, tmp_path / "root", memo))
    assert len(found) == 1


@pytest.mark.parametrize("damage", ["", "[]", "{", '{"1": 2}'])
def test_a_damaged_memo_changes_nothing(tmp_path, memo, damage):
    runner = Runner(tmp_path, memo)
    before = runner.identity()
    memo.write_text(damage)
    assert runner.identity() == before


def test_a_host_with_too_many_files_is_like_no_other(tmp_path, memo, monkeypatch):
    runner = Runner(tmp_path, memo)
    monkeypatch.setattr(tools, "_MOST_FILES", 5)
    assert runner.identity() != runner.identity()


def test_a_file_that_is_newer_than_the_systems_packages_is_none_of_theirs(tmp_path):
    file, system = tmp_path / "file", machine.SystemPackages()
    file.touch()
    assert not system.has_installed("/usr/bin/tool", file.stat())
    os.utime(file, (10**9, 10**9))
    assert system.has_installed("/usr/bin/tool", file.stat())
    assert not system.has_installed("/usr/local/bin/tool", file.stat())
