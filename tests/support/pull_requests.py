"""Random pull requests whose truth is known, and what the gate makes of them.

A base has a few tests, each with one of the habits below. A habit makes its test, and returns the edits
that break it and those that do not. Whether an edit breaks is known from how it was made, never from tfci.
"""

import random
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from support.shared_histories import new_remote
from support.suites import add_test, start_afresh

CI = {"CI": "true"}
NOISES = (
    "",
    "at $(date +%Y-%m-%dT%H:%M:%S.%3N)",
    "at $(date +%T)",
    "in process $$",
    "in $(mktemp -u)",
    "in $TEST_TMPDIR/data on $(hostname)",
    "for $(cat /proc/sys/kernel/random/uuid)",
    "after 0.00$(shuf -i 1-9 -n 1)s",
    "on port $(shuf -i 32768-60999 -n 1)",
    "of <Thing at 0x7f$(od -An -N5 -tx1 /dev/urandom | tr -d ' ')>",
)
ERRORS = ("AssertionError", "NameError", "ValueError", "KeyError")
BIND = "import socket, time; s = socket.socket(); s.bind(('127.0.0.1', {})); time.sleep(0.05)"


@dataclass
class PullRequest:
    """Its files are in the project. This holds the rest."""

    project: object
    random: random.Random
    run_env: dict = field(default_factory=dict)
    triage_env: dict = field(default_factory=dict)
    pushes: int = 1

    def test(self, name, script, data=(), **attributes):
        add_test(self.project, name, script, data=[":inputs", *data], **attributes)

    def new_path(self):
        """A file that outlasts a run. On the host, both sides share it."""
        return f"{'/tmp' if self.has_container else self.project.home}/state-{self.random.getrandbits(64)}"

    @property
    def has_container(self):
        return "[docker]" in self.project.read("tfci.toml")

    def sometimes(self, rate):
        """Shell that is true in a share of the runs. They are other runs in each commit."""
        counter = f"{self.new_path()}-$(cat salt)"
        draw = f"$(echo $(cat salt) $(wc -l <{counter}) | md5sum | cut -c1-6)"
        return f"{{ echo >>{counter}; [ $(( 0x{draw} % 100 )) -lt {round(100 * rate)} ]; }}"

    def every(self, count):
        """Shell that is true in the first run of each commit, and then in every `count`-th."""
        counter = f"{self.new_path()}-$(cat salt)"
        return f"{{ echo >>{counter}; [ $(( $(wc -l <{counter}) % {count} )) = 1 ]; }}"


class Edits(NamedTuple):
    breaking: dict[str, Callable]
    innocent: dict[str, Callable]


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    failure: str = ""

    def __str__(self):
        text = self.failure.replace("<Thing", "&lt;Thing")  # The rest is for the shell to expand.
        # As a real runner does, it words the failure once. Two readings of a clock agree only by chance.
        failure = f"""$(m="{text}"; echo "<failure message='$m'>$m</failure>")""" if text else ""
        return f"<testsuite name='{self.suite}'><testcase name='{self.name}'>{failure}</testcase></testsuite>"


def reporting(cases, *, through="cat", then="exit 1"):
    """Shell that writes cases as XML."""
    body = "\n".join(map(str, cases))
    return f"{through} >$XML_OUTPUT_FILE <<EOF\n<testsuites>\n{body}\n</testsuites>\nEOF\n{then}"


def _message(pull, noise):
    choose = pull.random
    return f"{choose.choice(ERRORS)}: expected 1024, got {choose.randrange(1000, 1020)} {noise}"


def old_cases(pull, name):
    """Some cases of its XML fail, and their names repeat."""
    choose, noise = pull.random, pull.random.choice(NOISES)
    cases = [Case(suite, "renders") for suite in ("Login", "Cart", "Cart", "Search")]
    choose.shuffle(cases)
    cases[:2] = [replace(case, failure=_message(pull, noise)) for case in cases[:2]]
    old, healthy = cases[0], cases[-1]
    pull.test(name, reporting(cases))

    def report(*changed, **how):
        return lambda: pull.test(name, reporting(changed, **how))

    def fails_with(failure):
        return report(replace(old, failure=failure), *cases[1:])

    broken = replace(healthy, failure=old.failure)
    return Edits(
        {
            "another error": fails_with(f"Type{old.failure[old.failure.index('Error') :]}"),
            "another number": fails_with(old.failure.replace("got 10", "got 9999")),
            "a namesake fails too": report(*cases[:-1], broken),
            "a namesake fails instead": report(replace(old, failure=""), *cases[1:-1], broken),
            "a bare & before a new failure": report(*cases[:2], Case("A", "a & b"), broken),
            "a report that is cut off": report(*cases[:-1], broken, through="head -n 3"),
            "a crash after the report": report(*cases, then="kill -SEGV $$"),
            "a failure outside the report": report(*cases, then="echo the lint failed; exit 1"),
        },
        {
            "a new case that passes": report(*cases, Case("Menu", "opens")),
            "one case is mended": report(replace(old, failure=""), *cases[1:]),
        },
    )


def old_script(pull, name):
    """It fails with no cases, among other output."""
    noise = pull.random.choice(NOISES)
    message = _message(pull, noise)
    lines = [
        f'echo "starting {pull.random.choice(NOISES)}"',
        "echo ok 1",
        'echo "sum: 17"',
        f'echo "{message}"',
    ]
    lines += ['echo "done"', "exit 1"]
    script = "\n".join(lines)
    pull.test(name, script)

    def edit(old, new):
        return lambda: pull.test(name, script.replace(old, new, 1))

    return Edits(
        {
            "another number": edit("got 10", "got 9999"),
            "another line that names no failure": edit("sum: 17", "sum: 18"),
            "a check stops passing": edit("ok 1", "not ok 1"),
            "the same failure twice": edit('echo "done"', f'echo "{message}"; echo "done"'),
            "another exit code": edit("exit 1", "exit 2"),
        },
        {
            "its lines move": edit("echo", "# A comment.\necho"),
            "a new check": edit("echo ok", "echo ok 2; echo ok"),
        },
    )


def old_unittest(pull, name):
    """A real runner's log, with two checks whose messages are alike."""
    source = (
        "import unittest\nclass T(unittest.TestCase):\n    def test_a(self):\n"
        "        self.assertTrue(1 < 2)\n        self.assertTrue(3 < 2)\n"
        "    def test_b(self):\n        self.assertEqual(1, 1)\nunittest.main()\n"
    )
    pull.project.write(f"{name}.py", source)
    pull.test(name, f"python3 {name}.py")

    def edit(old, new):
        return lambda: pull.project.write(f"{name}.py", source.replace(old, new))

    return Edits(
        {
            "an earlier check fails": edit("1 < 2", "2 < 2"),
            "another error": edit("3 < 2", "three < 2"),
            "another case": edit("1, 1", "1, 2"),
        },
        {
            "a new case that passes": edit(
                "    def test_a", "    def test_0(self):\n        pass\n    def test_a"
            )
        },
    )


def old_build_error(pull, name):
    def rule(command):
        pull.project.write(f"{name}/BUILD", f"genrule(name = 'g', outs = ['o'], cmd = {command!r})")

    rule("echo a.x: no such type; exit 1")
    return Edits(
        {"a second error": lambda: rule("echo b.x: no such name; echo a.x: no such type; exit 1")}, {}
    )


def flake(pull, name):
    failure = f'echo "{_message(pull, pull.random.choice(NOISES))}"; exit 1'
    script = f"if {pull.sometimes(pull.random.choice((0.1, 0.2, 0.3, 0.5)))}; then {failure}; fi"
    other = f"if {pull.every(4)}; then echo the disk is full; exit 1; fi"
    pull.test(name, script)
    return Edits(
        {
            "it always fails": lambda: pull.test(name, failure),
            "it flakes in a second way": lambda: pull.test(name, f"{other}\n{script}"),
        },
        {},
    )


def steady(pull, name):
    pull.test(name, "true")

    def make_flaky():
        pull.test(name, f"if {pull.every(5)}; then echo no answer; exit 1; fi")
        pull.pushes = 2

    return Edits({"it fails": lambda: pull.test(name, "false"), "it flakes, in two pushes": make_flaky}, {})


def fixed_port(pull, name):
    """Two copies of it collide, and the break fails as a collision does."""
    bind = f"python3 -c {shlex.quote(BIND.format(pull.random.randrange(20000, 30000)))} 2>/dev/null"
    pull.test(name, f"{bind} || {{ echo the port is taken; exit 1; }}")
    return Edits(
        {"it fails as if it collided": lambda: pull.test(name, "echo the port is taken; exit 1")}, {}
    )


def lock_file(pull, name):
    lock = pull.new_path()
    take = f"mkdir {lock} 2>/dev/null || {{ echo it is locked; exit 1; }}"
    pull.test(name, f"{take}; sleep 0.05; rmdir {lock}")
    return Edits(
        {"it takes the lock twice": lambda: pull.test(name, f"trap 'rmdir {lock}' EXIT; {take}; {take}")}, {}
    )


def seeded(pull, name):
    pull.test(name, "echo seed ${TEST_RANDOM_SEED:-301}")
    return Edits(
        {"it fails with its usual seed": lambda: pull.test(name, "[ ${TEST_RANDOM_SEED:-301} != 301 ]")}, {}
    )


def ignored_file(pull, name):
    pull.project.write("local.cfg", "good")
    pull.test(name, "grep -qs good local.cfg || { echo bad settings; exit 1; }", data=[":local"])
    pull.project.append("BUILD", "filegroup(name = 'local', srcs = glob(['*.cfg'], allow_empty = True))")
    return Edits(
        {"it fails as it would without": lambda: pull.project.replace(f"{name}.sh", "good", "best")}, {}
    )


def inherited_variable(pull, name):
    """The job's step has MODE. The triage's step may lack it."""
    pull.run_env["MODE"] = pull.triage_env["MODE"] = "strict"
    pull.test(name, "true")

    def fail_if_strict(triage_env):
        pull.test(name, '[ "$MODE" != strict ]')
        pull.triage_env = triage_env

    return Edits(
        {
            "the triage has the variable": lambda: fail_if_strict(pull.triage_env),
            "the triage lacks the variable": lambda: fail_if_strict({}),
        },
        {},
    )


def outside_the_job(pull, name):
    """It fails at the base, where the job does not run it."""
    pull.test(name, "echo it broke; exit 1", tags=["manual"])
    step = f'{{ bazel = ["test", "--test_env=ASAN=1", "//:{name}"] }}'
    return Edits(
        {
            "a suite gains it": lambda: pull.project.append(
                "BUILD", f"test_suite(name = 's', tests = ['{name}'])"
            ),
            "it is no longer manual": lambda: pull.project.replace("BUILD", "'manual'", ""),
            "a new step has it": lambda: pull.project.replace(
                "tfci.toml", '"//..."] }', f'"//..."] }}, {step}'
            ),
        },
        {},
    )


RED_HABITS = (old_cases, old_cases, old_cases, old_script, old_script, old_unittest, old_build_error, flake)
OTHER_HABITS = (
    flake,
    steady,
    fixed_port,
    lock_file,
    seeded,
    ignored_file,
    inherited_variable,
    outside_the_job,
)


class Outcome(NamedTuple):
    seed: int
    edit: str
    is_breaking: bool
    was_red: bool
    is_cleared: bool
    report: str
    has_built_base: bool


def _share(project, remote):
    """Push the latest run, and go to a new runner."""
    project.tfci("history", "--push", "build_output", f"--set=history.remote={remote}")
    project.forget_runs()


def try_pull_request(project, seed, *, is_shared=False):
    """Make a base and a change in a project from `new_suite`, and put the change through the gate.

    With `is_shared`, the gate is `run --triage`, and the base and every push of the change are in a shared
    history. A third of the bases ran without `--triage`, and so tell little.
    """
    start_afresh(project)
    pull = PullRequest(project, random.Random(seed))
    choose = pull.random
    project.append(".gitignore", "local.cfg")
    project.append("BUILD", "filegroup(name = 'inputs', srcs = glob(['salt', '*.py'], allow_empty = True))")
    project.append(".bazelrc", "test --keep_going --test_env=MODE --test_env=API_TOKEN")
    if pull.has_container:
        project.replace("tfci.toml", "[docker]", '[docker]\npass_env = ["MODE", "API_TOKEN"]')
    project.write("salt", f"{seed}-base")
    habits = dict.fromkeys([choose.choice(RED_HABITS), *choose.sample(OTHER_HABITS, 2)])
    edits = {habit.__name__: habit(pull, habit.__name__) for habit in habits}
    base = project.commit("base")
    if is_shared:
        remote = new_remote(project.home / f"remote-{seed}.git")
        options = ("--triage", "--base=HEAD") if seed % 3 else ()
        project.tfci("run", "test", *options, code=None, env=CI | {"API_TOKEN": "1f" * 16} | pull.run_env)
        _share(project, remote)

    is_breaking = choose.random() < 0.5
    choices = [] if is_breaking else [("only data changes", lambda: None)]
    for name, some in edits.items():
        chosen = some.breaking if is_breaking else some.innocent
        choices += [(f"{name}: {what}", edit) for what, edit in chosen.items()]
    description, edit = choose.choice(choices)
    edit()
    for push in range(pull.pushes):
        project.write("salt", f"{seed}-{push}")
        project.commit("change")
        tokens = [{"API_TOKEN": f"{choose.getrandbits(128):x}"} for _ in range(2)]
        options = ("--triage", f"--base={base}", f"--set=history.remote={remote}") if is_shared else ()
        done = project.tfci("run", "test", *options, code=None, env=CI | tokens[0] | pull.run_env)
        was_red = project.result["verdict"] != "passed"
        if is_shared:
            _share(project, remote)
        elif was_red:
            done = project.tfci("triage", "--base", base, code=None, env=CI | tokens[1] | pull.triage_env)
        assert done.code in ((0, 1, 3) if is_shared else (0, 1)), done.text
    has_built_base = bool(re.search(r"Running \d+ targets? at the base", done.text))
    return Outcome(seed, description, is_breaking, was_red, done.code == 0, done.text[-1500:], has_built_base)
