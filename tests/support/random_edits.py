"""Random pull requests to generated workspaces. What the whole job does then judges each selection."""

import copy
import json
import random
from typing import NamedTuple

from support import odd_rules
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

PACKAGES = ("a", "b", "c/d")
PATTERN_FILE = "--target_pattern_file=both/targets.txt"
MACROS = """\
load("//:rules.bzl", "check_test")

def macro_test(name, data):
    check_test(name = name, data = data, script = "true {macro}")
"""
# The licence test lists the files of its package, which Bazel also reads in other ways.
BOTH = """\
load("//:actions.bzl", "grouped", "pruned")
load("//:choices.bzl", "GROUP")
check_test(name = "licence", data = glob(["*.txt"]))
check_test(name = "unlisted", script = "false", tags = ["manual"])
grouped(name = "grouped", group = GROUP)
pruned(name = "pruned", srcs = glob(["parts/*"]))
check_test(name = "uses_pruned", data = [":pruned"])
"""
LINKED = 'genrule(name = "g", outs = ["copy"], cmd = "echo {} > $@", visibility = ["//visibility:public"])'
READERS = ("read", "executed", "linked", "extended")
ORDINARY_EDITS = ["source"] * 8 + [
    "add",
    "delete",
    "word",
    "rewire",
    "rewire",
    "target",
    "macro",
    "rule",
    "define",
]
HIDDEN_EDITS = ["macro", "macro", "flag", "other config", "pattern", "group", "part", "line ends"]


class Model:
    """The files and targets of a workspace. A target depends only on earlier ones."""

    def __init__(self, chance, readers):
        self.chance, self.readers = chance, readers
        self.files = {
            f"{package}/{name}.txt": "" for package in PACKAGES for name in ("x", "y", "z", "all/0")
        }
        self.words = dict.fromkeys([*ORDINARY_EDITS, *HIDDEN_EDITS, *READERS], "")
        self.inputs = [f"//{package}:{name}.txt" for package in PACKAGES for name in "xyz"]
        self.inputs += [f"@{name}//:copy" for name in readers]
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
        choices = [*earlier, *self.inputs]
        first, second, third = self.chance.sample(choices, 3)
        select = f'select({{"//:two": ["{second}"], "//conditions:default": ["{third}"]}})'
        extra = self.chance.choice(["[]", f'["{second}"]', 'glob(["all/*.txt"], allow_empty = True)', select])
        self.targets[index] |= {"first": first, "inputs": f'["{first}"] + {extra}'}

    def edit(self):
        """Make one random edit. Its words are new, so that no cache has its results."""
        chance, index = self.chance, self.chance.randrange(len(self.targets))
        globbed = [name for name in self.files if "/all/" in name]
        kind = chance.choice([*ORDINARY_EDITS, *HIDDEN_EDITS, *self.readers, *self.readers])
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
            self.words[kind] = self.word()
        return kind

    def write(self, project):
        words = self.words
        for package in PACKAGES:
            for path in project.root.glob(f"{package}/all/*.txt"):
                path.unlink()
        for name, text in self.files.items():
            project.write(name, f"{name} {text}\n")
        project.write("rules.bzl", RULES.replace("(echo {}", f"(echo {words['rule']} {{}}"))
        mode = "fastbuild" if words["define"] else "opt"
        values = f'values = {{"compilation_mode": "{mode}"}}, visibility = ["//visibility:public"]'
        project.write("BUILD", f'config_setting(name = "two", {values})')
        for package in PACKAGES:
            lines = [_declaration(**target) for target in self.targets if target["package"] == package]
            head = f'load("//:macros.bzl", "macro_test")\n{LOAD}exports_files(["x.txt", "y.txt", "z.txt"])'
            project.write(f"{package}/BUILD", "\n".join([head, *lines, 'check_test(name = "alone")']))
        self._write_hidden_inputs(project)

    def _write_hidden_inputs(self, project):
        words = self.words
        project.write("both/macros.txt", MACROS.format(macro=words["macro"]))
        flags = f"test --test_env=A=a{words['flag']}\ntest:other --test_env=A=a{words['other config']}\n"
        project.write("both/flags.txt", flags)
        project.write("both/targets.txt", "//...\n//both:unlisted\n" if words["pattern"] else "//...\n")
        project.write("choices.bzl", f"GROUP = {'_validation' if words['group'] else 'spare'!r}")
        project.write("both/parts/kept", "")
        project.write("both/parts/deleted", "deleted")
        if words["part"]:
            (project.root / "both/parts/deleted").unlink()
        for name in self.readers:
            project.write(f"both/{READERS.index(name)}.txt", LINKED.format(words[name]))
        project.write(".gitattributes", "a/**/*.txt eol=crlf\n" if words["line ends"] else "")
        if words["line ends"]:
            project.commit()
            for path in project.root.glob("a/**/*.txt"):
                path.unlink()
            project.git("checkout", ".")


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


def _write_fixed_files(project, readers, has_modules):
    project.job("listed", f'{{ bazel = ["test", "--keep_going", "{PATTERN_FILE}"] }}')
    project.append(".bazelrc", "import %workspace%/both/flags.txt")
    project.write("actions.bzl", odd_rules.ACTIONS)
    project.write("both/BUILD", BOTH.replace("check_test", LOAD + "check_test", 1))
    (project.root / "macros.bzl").symlink_to("both/macros.txt")
    if readers:
        project.write("repositories.bzl", odd_rules.REPOSITORIES)
        project.write("list.json", json.dumps({name: f"both/{at}.txt" for at, name in enumerate(READERS)}))
        if not has_modules:
            project.write("WORKSPACE", odd_rules.WORKSPACE)


class Round(NamedTuple):
    edits: list[str]
    tests: int  # Of the whole job.
    selected: int
    rerun: int  # The tests that the whole job ran again, and the targets that it could not build.
    missed: set[str]
    everything: str  # Why everything was selected, if it was.


def pull_requests(folder, seed, count):
    """Yield a round for each. Odd seeds have Bazel 7, and every other pair of seeds has repository rules."""
    chance, has_modules = random.Random(seed), seed % 2 == 0
    # Only a MODULE.bazel has extensions.
    readers = READERS[: 4 if has_modules else 3] if seed % 4 >= 2 else ()
    base, fetched = Model(chance, readers), ""
    with new_workspace(
        folder, "bazel9" if has_modules else "latest", odd_rules.MODULE * bool(readers)
    ) as project:
        _write_fixed_files(project, readers, has_modules)
        base.write(project)
        make_base(project)
        for _ in range(count):
            model = copy.deepcopy(base, {id(chance): chance})
            edits = [model.edit() for _ in range(chance.randint(1, 3))]
            back_to_base(project)
            model.write(project)
            if chance.random() < 0.3:
                project.commit()
            if fetched != model.words["executed"]:
                fetched = model.words["executed"]
                odd_rules.execute_again(project)
            yield _judge(project, model, edits)


def _judge(project, model, edits):
    answer, rerun = affected(project, job="listed"), rerun_by_bazel(project, PATTERN_FILE)
    declared = sum("test" in target["kind"] for target in model.targets)
    tests = declared + len(PACKAGES) + 2 + bool(model.words["pattern"])
    if answer["everything"]:
        return Round(edits, tests, tests, len(rerun), set(), answer["reason"])
    selected = labels(answer) | {target["label"] for target in answer["other_targets"]}
    return Round(edits, tests, len(answer["tests"]), len(rerun), rerun - selected, "")
