"""Every case of the table, against every place that tfci writes to. One project holds all the cases."""

import html
import json
import re
from dataclasses import asdict

import pytest

from tfci.masking import without_escapes

from support.project import Project
from support.secret_cases import ORDINARY, SECRETS, SETTINGS, Case, S
from support.suites import IMAGE
from support.terminal import on_a_terminal

NUMBERS = {name: f"{number:03}" for number, name in enumerate([*SECRETS, *ORDINARY])}
LINES = 4  # Reports show only the last few lines of an output, and only the start of a long one.
FILES = ("script.log", "result.json", "junit.xml", "index.html")


def filled(name):
    """A case with its own value, each half of which can be searched for."""
    first, second = f"hush-{NUMBERS[name]}", f"-{NUMBERS[name]}-word"
    text = json.dumps(asdict((SECRETS | ORDINARY)[name]))
    for placeholder, value in ((S, first + second), ("<FIRST>", first), ("<SECOND>", second)):
        text = text.replace(placeholder, value)
    return Case(**json.loads(text))


CASES = {name: filled(name) for name in NUMBERS}
KNOWN_BEFORE = [name for name, case in CASES.items() if not case.is_late]


def printed(name):
    return f"#{NUMBERS[name]} {CASES[name].prints};"


def expected(name):
    return f"#{NUMBERS[name]} ***;" if name in SECRETS and CASES[name].prints else printed(name)


def check(text, shown=()):
    """Assert that a place has no part of any secret, and that it has what some cases print."""
    halves = {name: f"hush-{NUMBERS[name]}|-{NUMBERS[name]}-word" for name in SECRETS}
    assert [name for name, half in halves.items() if re.search(half, text)] == []
    readable = without_escapes(html.unescape(text).replace("\\u001b", "\x1b").replace("\\x1b", "\x1b"))
    assert [name for name in shown if expected(name) not in readable] == []


class Table:
    """A project that has every case. Its job ends with the given steps."""

    def __init__(self, project, *last_steps):
        self.project, cases = project, CASES.values()
        project.env["HOME"] = str(project.home)
        for case in cases:
            project.env |= case.env
            for name, text in case.files.items():
                project.write(name.replace("~", str(project.home)), text)
        project.write(".bazelrc", "".join(f"{case.rc}\n" for case in cases))
        project.write(project.home / ".bazelrc", "".join(f"{case.home_rc}\n" for case in cases))
        texts = list(map(printed, CASES))
        project.write("printed", "".join(f"{' '.join(texts[line::LINES])}\n" for line in range(LINES)))
        shown = json.dumps(" ".join(map(printed, KNOWN_BEFORE)))
        project.write("tfci.toml", f"export.SHOWN = {shown}\nprofiles.more.export.MORE = {shown}\n{SETTINGS}")
        project.job("other", *(case.other_step for case in cases if case.other_step))
        project.job("job", *(case.step for case in cases if case.step), *last_steps)
        self.sets = [f"--set={case.set}" for case in cases if case.set]
        self.arguments = [case.argument for case in cases if case.argument]

    def run(self, *options):
        return ["run", "job", *self.sets, *options, "--", *self.arguments]

    def run_on_github(self):
        """Run the job, and return the text of each place that it wrote to."""
        project = self.project
        files = {name: project.home / name for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
        env = {"GITHUB_ACTIONS": "true"} | {name: str(path) for name, path in files.items()}
        done = project.tfci("--verbose", *self.run(), env=env, code=None)
        assert project.result["verdict"] == "failed", done.text
        return {
            "GitHub's log": done.out,
            "debug log": done.err,
            **{name: path.read_text() for name, path in files.items()},
            **{name: project.read(f"build_output/{name}") for name in FILES},
            "output folder": text_of(project.root / "build_output"),
            "history": text_of(project.home / "state"),
            "tfci history": project.tfci("history").text,
        }


def text_of(folder):
    return "\n".join(path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def of_a_command(tmp_path_factory):
    """The places of a job whose last command has the values as its arguments, prints them and fails."""
    with Project.new(tmp_path_factory.mktemp("command")) as project:
        words = ["sh", "-c", "cat printed; exit 1", *(printed(one) for one in KNOWN_BEFORE)]
        last = f'{{ name = "print", run = {json.dumps(words)} }}'
        table = Table(project, last, '{ bazel = ["build", "--config=used"] }')
        yield {
            "dry run": project.tfci(*table.run("--dry-run")).text,
            "dry run as JSON": project.tfci(*table.run("--dry-run", "--format=json")).text,
            "env": project.tfci("env", *table.sets).text,
            "env --explain": project.tfci("env", "--explain", *table.sets).text,
            "env --diff": project.tfci("env", "--diff=more", *table.sets).text,
            "pipe": project.tfci(*table.run(), code=1).text,
            "terminal": on_a_terminal(project, *table.run(), code=1),
            **table.run_on_github(),
        }


@pytest.mark.parametrize(
    "place", ["pipe", "terminal", "GitHub's log", "script.log", "junit.xml", "index.html", "history"]
)
def test_a_commands_output(of_a_command, place):
    check(of_a_command[place], CASES)


@pytest.mark.parametrize(
    "place", ["dry run", "dry run as JSON", "env", "env --explain", "env --diff", "debug log", "result.json"]
)
def test_settings_and_arguments(of_a_command, place):
    check(of_a_command[place], KNOWN_BEFORE)


def test_no_other_place_has_a_secret(of_a_command):
    assert "verdict=failed" in of_a_command["GITHUB_OUTPUT"]
    assert "export.SIGNING_KEY=***" in of_a_command["GITHUB_STEP_SUMMARY"]
    for text in of_a_command.values():
        check(text)


@pytest.fixture(scope="module")
def of_a_test(tmp_path_factory):
    """The places of a job whose Bazel test prints the values and fails. tfci cannot read one rc file."""
    with Project.new(tmp_path_factory.mktemp("test")) as project:
        bazel = '{ bazel = ["test", "--config=used", "--announce_rc", "--test_output=errors", "//:prints"] }'
        table = Table(project, "cp unread ~/.bazelrc", bazel)
        project.use_container(IMAGE)
        project.write("unread", "build --remote_header='Authorization=Bearer only-announced'\n")
        project.write("WORKSPACE", "")
        project.write("BUILD", 'sh_test(name = "prints", srcs = ["prints.sh"], data = ["printed"])')
        project.write("prints.sh", "#!/bin/sh\ncat printed; exit 1\n", executable=True)
        yield {
            "terminal": on_a_terminal(project, *table.run(), code=3),
            **table.run_on_github(),
            "the test's log": project.read("build_output/logs/prints.log"),
            "the test's history": project.tfci("history", "//:prints").text,
        }


@pytest.mark.docker
@pytest.mark.parametrize(
    "place",
    [
        *("terminal", "GitHub's log", "GITHUB_STEP_SUMMARY", "script.log", "junit.xml", "index.html"),
        *("the test's log", "history"),
    ],
)
def test_a_tests_output(of_a_test, place):
    check(of_a_test[place], CASES)


@pytest.mark.docker
def test_no_place_has_a_secret_that_only_bazel_announced(of_a_test):
    for place in ("terminal", "script.log"):
        assert "--remote_header=Authorization=***" in of_a_test[place]
    for text in of_a_test.values():
        assert "only-announced" not in text
        check(text)
