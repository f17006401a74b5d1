"""Random edits of generated workspaces: Bazel reruns no test that the selection left out.

CI makes a few. For more:
    AFFECTED_SEEDS=1-20 AFFECTED_ROUNDS=25 scripts/test -s tests/affected/test_random_edits.py
"""

import copy
import os
import random

import pytest

from support.oracle import (
    LOAD,
    RULES,
    affected,
    back_to_base,
    labels,
    make_base,
    new_workspace,
    rerun_by_bazel,
)

pytestmark = pytest.mark.docker
FIRST_SEED, LAST_SEED = map(int, os.environ.get("AFFECTED_SEEDS", "1-1").split("-"))
ROUNDS = int(os.environ.get("AFFECTED_ROUNDS", "6"))
PACKAGES = ("a", "b", "c/d")
MACROS = """\
load("//:rules.bzl", "check_test")

def macro_test(name, data):
    check_test(name = name, data = data, script = "true {macro}")
"""


class Model:
    """The files and targets of a workspace. A target depends only on earlier ones."""

    def __init__(self, chance):
        self.chance = chance
        self.files = {
            f"{package}/{name}.txt": "" for package in PACKAGES for name in ("x", "y", "z", "all/0")
        }
        self.words = {"macro": "", "rule": "echo", "define": "one"}
        self.targets = []
        for _ in range(30):
            self.add_target()

    def word(self):
        return f"w{self.chance.getrandbits(40)}"

    def add_target(self):
        kinds = [
            "joined",
            "joined",
            "filegroup",
            "alias",
            "genrule",
            "check_test",
            "check_test",
            "macro_test",
        ]
        target = {
            "package": self.chance.choice(PACKAGES),
            "kind": self.chance.choice(kinds),
            "word": self.word(),
        }
        self.targets.append(target | {"name": f"t{len(self.targets)}"})
        self.rewire(len(self.targets) - 1)

    def rewire(self, index):
        earlier = [
            f"//{one['package']}:{one['name']}" for one in self.targets[:index] if "test" not in one["kind"]
        ]
        choices = [*earlier, *(f"//{package}:{name}.txt" for package in PACKAGES for name in "xyz")]
        first, second, third = self.chance.sample(choices, 3)
        select = f'select({{"//:two": ["{second}"], "//conditions:default": ["{third}"]}})'
        extra = self.chance.choice(["[]", f'["{second}"]', 'glob(["all/*.txt"], allow_empty = True)', select])
        self.targets[index] |= {"first": first, "inputs": f'["{first}"] + {extra}'}

    def edit(self):
        """Make one random edit. Its words are new, so that no cache has its results."""
        chance, index = self.chance, self.chance.randrange(len(self.targets))
        globbed = [name for name in self.files if "/all/" in name]
        kind = chance.choice(
            ["source"] * 4 + ["add", "delete", "word", "rewire", "rewire", "target", "starlark"]
        )
        if kind == "source":
            self.files[chance.choice(sorted(self.files))] = self.word()
        elif kind == "add":
            self.files[f"{chance.choice(PACKAGES)}/all/{self.word()}.txt"] = self.word()
        elif kind == "delete" and globbed:
            del self.files[chance.choice(globbed)]
        elif kind == "word":
            self.targets[index]["word"] = self.word()
        elif kind == "rewire":
            self.rewire(index)
        elif kind == "target":
            self.add_target()
        else:
            name = chance.choice(sorted(self.words))
            self.words[name] = {"macro": self.word(), "rule": f"echo {self.word()}", "define": "two"}[name]
        return kind

    def write(self, project):
        for path in project.root.glob("**/all/*.txt"):
            if not path.relative_to(project.root).as_posix().startswith("bazel-"):
                path.unlink()
        for name, text in self.files.items():
            project.write(name, f"{name} {text}")
        project.write("rules.bzl", RULES.replace("(echo {}", f"({self.words['rule']} {{}}"))
        project.write("macros.bzl", MACROS.format(**self.words))
        mode = "fastbuild" if self.words["define"] == "two" else "opt"
        values = f'values = {{"compilation_mode": "{mode}"}}, visibility = ["//visibility:public"]'
        project.write("BUILD", f'config_setting(name = "two", {values})')
        for package in PACKAGES:
            lines = [_declaration(**target) for target in self.targets if target["package"] == package]
            head = f'load("//:macros.bzl", "macro_test")\n{LOAD}exports_files(["x.txt", "y.txt", "z.txt"])'
            project.write(f"{package}/BUILD", "\n".join([head, *lines, 'check_test(name = "alone")']))


def _declaration(package, kind, name, word, first, inputs):
    attributes = {
        "joined": f'srcs = {inputs}, text = "{word}"',
        "filegroup": f"srcs = {inputs}",
        "alias": f'actual = "{first}"',
        "genrule": f'srcs = {inputs}, outs = ["{name}.made"], cmd = "(echo {word}; cat $(SRCS)) > $@"',
        "check_test": f'data = {inputs}, args = ["{word}"]',
        "macro_test": f"data = {inputs}",
    }
    return f'{kind}(name = "{name}", {attributes[kind]})'


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_bazel_reruns_nothing_that_was_left_out(tmp_path, seed):
    chance = random.Random(seed)
    base, counts = Model(chance), [0, 0]
    with new_workspace(tmp_path, "latest" if seed % 2 else "bazel9") as project:
        base.write(project)
        make_base(project)
        for number in range(ROUNDS):
            model = copy.deepcopy(base, {id(chance): chance})
            edits = [model.edit() for _ in range(chance.randint(1, 3))]
            back_to_base(project)
            model.write(project)
            if chance.random() < 0.3:
                project.commit()
            answer, rerun = affected(project), rerun_by_bazel(project)
            assert not answer["everything"], (number, edits, answer["reason"])
            assert rerun <= labels(answer), (number, edits)
            counts = [counts[0] + len(rerun), counts[1] + len(labels(answer))]
    print(f"\nseed {seed}, {ROUNDS} rounds: Bazel reran {counts[0]} tests, and {counts[1]} were selected")
    assert counts[0]
