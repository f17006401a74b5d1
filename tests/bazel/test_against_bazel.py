"""tfci's reading of flags and rc files, compared with what Bazel 7, 8 and 9 say that they understood."""

import json
import os
import random
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tfci.bazel import arguments, flag_table
from tfci.bazel.narrowing import narrow
from tfci.bazel.rc import BazelRc
from tfci.plan import CommandLine

from support.later_bazels import use_for_mini_tensorflow
from support.project import REPOSITORY, Project

pytestmark = pytest.mark.docker
ROUNDS = int(os.environ.get("RC_ROUNDS", "20"))
REPEATABLE = ("--copt", "--test_arg")
SINGLE = ("--test_filter", "--host_crosstool_top")
SWITCHES = ("-k", "--subcommands", "--nobuild", "--verbose_failures")
# As an rc file spells them.
VALUES = (
    "v",
    "pkg:t",
    "'a b'",
    '"a\\.b"',
    "'it\\'s'",
    "a\\ b",
    '"#x"',
    "a'b'\"c\"",
    "-I/usr/include",
    "a\\\nb",
)
# Each may use only those after it, so that there is no cycle.
CONFIGS = ("one", "two", "three")


@pytest.fixture(scope="module", params=[7, 8, 9])
def bazel(request, tmp_path_factory):
    with Project.new(tmp_path_factory.mktemp("rc")) as project:
        project.copy_example("mini_tensorflow")
        project.write(".bazelrc", "common --noenable_bzlmod\ncommon --enable_workspace\n")
        use_for_mini_tensorflow(project, request.param)
        home = Path(project.tfci("exec", "--", "sh", "-c", "echo $HOME").out.strip())
        [container] = project.containers()

        def call(*words):
            argv = ["docker", "exec", container, "bazel", *words]
            return subprocess.run(argv, capture_output=True, text=True)

        starts = {path: path.read_text() for path in (project.root / ".bazelrc", home / ".bazelrc")}
        yield SimpleNamespace(root=project.root, home=home, call=call, starts=starts)


def test_the_table_has_every_flag_as_this_bazel_describes_it(bazel):
    flags_in = runpy.run_path(str(REPOSITORY / "scripts/flag_table.py"))["flags"]
    described = list(flags_in(bazel.call("help", "flags-as-proto").stdout))
    assert len(described) > 900
    every_command = set().union(*(commands for _, _, commands in described))
    for spelling, takes_value, commands in described:
        known = flag_table.look_up(spelling)
        assert known.takes_value == takes_value, spelling
        assert known.commands & every_command <= commands, spelling
    assert sum(flag_table.accepts("test", spelling) for spelling, _, _ in described) > 800


class Generator:
    """Makes rc files and command lines that Bazel accepts. Each value and pattern has its own number."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0

    def number(self):
        self.count += 1
        return self.count

    def flag(self, values):
        if self.random.random() < 0.2:
            return [self.random.choice(SWITCHES)]
        name = self.random.choice(REPEATABLE + SINGLE)
        value = "//tc:" if name == "--host_crosstool_top" else self.random.choice(values)
        value += str(self.number())
        return self.random.choice([[name, value], [f"{name}={value}"]])

    def words(self, values, configs, chance_of_pattern):
        words = []
        for _ in range(self.random.randint(1, 3)):
            words += self.flag(values)
            if configs and self.random.random() < 0.25:
                words.append(f"--config={self.random.choice(configs)}")
            if self.random.random() < chance_of_pattern:
                words.append(self.random.choice(["//absent:p", "absent:q", "absent_"]) + str(self.number()))
        return words

    def rc_lines(self, count):
        for _ in range(count):
            command = self.random.choice(["common", "build", "build", "test", "test", "run"])
            config = self.random.choice(["", "", "linux", "macos", *CONFIGS])
            usable = CONFIGS[CONFIGS.index(config) + 1 :] if config in CONFIGS else CONFIGS
            words = self.words(VALUES, usable, 0 if command == "common" else 0.12)
            if command == "common":
                words.append("--output=label")  # Only queries take it, so the others pass over it.
            if not config and self.random.random() < 0.3:
                words.append("--enable_platform_specific_config")
            ending = self.random.choice(["", "", " # --copt=no", "#x", "\r", "  "])
            yield f"{command}{':' if config else ''}{config} {' '.join(words)}{ending}\n"


def generate(bazel, seed):
    generator = Generator(seed)
    workspace, home = bazel.starts
    defined = [f"build:{name} --copt={name}\n" for name in CONFIGS]
    lines = [*generator.rc_lines(6), *defined, "import %workspace%/imported.rc\n", "try-import absent.rc\n"]
    generator.random.shuffle(lines)
    workspace.write_text(bazel.starts[workspace] + "".join(lines))
    home.write_text(bazel.starts[home] + "".join(generator.rc_lines(2)))
    (bazel.root / "imported.rc").write_text("".join(generator.rc_lines(3)))
    suite = f"test:suite {' '.join(generator.words(VALUES, CONFIGS, 0))} -- //absent/... -//absent:x\n"
    (bazel.root / "extra.rc").write_text("".join([*generator.rc_lines(2), suite]))
    verb = generator.random.choice(["build", "test", "test"])
    words = generator.words(("v", "pkg:t", "a b", "--", "-x/y"), CONFIGS, 0.4)
    if verb == "test" and generator.random.random() < 0.5:
        words += ["--config", "suite"]
    return CommandLine(["--bazelrc=extra.rc"], verb, [*words, "//absent:last"])


def by_flag(pairs):
    pairs = list(pairs)
    found = {name: [value for flag, value in pairs if flag == name] for name in REPEATABLE + SINGLE}
    return found | {name: found[name][-1:] for name in SINGLE}


def as_bazel_reads(bazel, line):
    for path, text in line.files.items():
        path.write_text(text)
    events = bazel.root / "events.json"
    events.unlink(missing_ok=True)
    done = bazel.call(*line.startup, line.verb, f"--build_event_json_file={events}", *line.words)
    assert done.returncode == 1, done.stderr  # No pattern names a target.
    parsed = [json.loads(text) for text in events.read_text().splitlines()]
    canonical = next(
        event["structuredCommandLine"]
        for event in parsed
        if event["id"] == {"structuredCommandLine": {"commandLineLabel": "canonical"}}
    )
    [options] = [
        one["optionList"]["option"]
        for one in canonical["sections"]
        if one["sectionLabel"] == "command options"
    ]
    [patterns] = [child["pattern"]["pattern"] for child in parsed[0]["children"] if "pattern" in child]
    return by_flag((f"--{one['optionName']}", one.get("optionValue")) for one in options), patterns


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_flags_and_patterns_are_those_that_bazel_sees_and_narrowing_changes_only_the_patterns(bazel, seed):
    whole = generate(bazel, seed)
    rc = BazelRc(bazel.root, whole.startup, home=bazel.home)
    flags, patterns = as_bazel_reads(bazel, whole)
    in_force = arguments.parse(rc.flags_in_force(whole.verb, whole.words))
    assert by_flag((flag.name, flag.value) for flag in in_force) == flags
    assert rc.patterns(whole.verb, whole.words) == patterns

    targets = [f"//absent:only_{number}" for number in range(400 if seed % 4 == 0 else 1)]
    narrowed = narrow(rc, whole, targets, verb=whole.verb, folder=bazel.root)
    assert as_bazel_reads(bazel, narrowed) == (flags, targets)
