"""What programs may rely on. `released.txt` lists what the releases have offered, one promise a line.

Each test finds out what tfci offers today, so an addition passes, and a removal or a rename fails.
"""

import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest

from tfci.cli import group

from support.project import wait_for
from support.wheels import build_wheel

RELEASED = [line.split(" ", 1) for line in Path(__file__).with_name("released.txt").read_text().splitlines()]


def assert_still_offered(kind, offered):
    released = {item for listed_kind, item in RELEASED if listed_kind == kind}
    assert released, f"released.txt has no line that starts with '{kind}'"
    assert sorted(released - set(offered)) == []


def command_line_of(command, path):
    """Each command, each spelling of an option with what it takes, and each argument by position."""
    yield path
    arguments = [param for param in command.params if isinstance(param, click.Argument)]
    for position, argument in enumerate(arguments, 1):
        yield f"{path} ARGUMENT{position}"
        if argument.nargs == -1:
            yield f"{path} ARGUMENT{position}..."
    for option in (param for param in command.params if isinstance(param, click.Option)):
        for name in option.opts:
            yield f"{path} {name}" if option.is_flag else f"{path} {name} VALUE"
            if option.multiple:
                yield f"{path} {name} VALUE..."
            for choice in getattr(option.type, "choices", ()):
                yield f"{path} {name} {choice}"
            if option.envvar:
                yield f"{path} {name} ${option.envvar}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_line_of(command.get_command(context, name), f"{path} {name}")


def keys_of(document, path=""):
    """The path of every key in a JSON document."""
    if isinstance(document, dict):
        for key, value in document.items():
            yield f"{path}.{key}"
            yield from keys_of(value, f"{path}.{key}")
    elif isinstance(document, list):
        for item in document:
            yield from keys_of(item, f"{path}[]")


def keys_allowed_by(schema, definitions, path=""):
    """The path of every key that a JSON Schema allows, and each of its fixed values."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for value in schema.get("enum", ()):
        yield f"{path}={value}"
    for alternative in schema.get("anyOf", ()):
        yield from keys_allowed_by(alternative, definitions, path)
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from keys_allowed_by(inner, definitions, f"{path}.{key}")
    for name, mark in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(name), dict):
            yield from keys_allowed_by(schema[name], definitions, path + mark)


def test_commands_and_options():
    assert_still_offered("command", command_line_of(group, "tfci"))


def test_the_keys_of_profiles_and_tfci_toml(project):
    schema = project.tfci("profiles", "schema").json
    assert_still_offered("key", keys_allowed_by(schema, schema["$defs"]))


def test_variables(tensorflow):
    variables = tensorflow.tfci("env", "--format=json").json
    variables |= tensorflow.tfci("version", "show", "--format=json").json
    assert_still_offered("variable", variables)


def test_built_in_profiles_and_jobs(tensorflow):
    profiles = tensorflow.tfci("profiles", "list", "--format=json").json["profiles"]
    assert_still_offered("profile", [profile["name"] for profile in profiles])
    menu = tensorflow.tfci("run", code=2).err.partition("The jobs are:\n")[2]
    assert_still_offered("job", [line.split()[0] for line in menu.splitlines()])


def test_the_names_of_actions(tensorflow):
    rebuilt = ["--set=docker.rebuild=1", "--set=docker.push=1"]
    steps = [
        step
        for job, profiles in [
            ("wheel", "py311,linux_x86,numpy1,nightly_upload"),
            ("libtensorflow", "py311,linux_x86"),
            ("installer_wheel", "installer_wheel_tensorflow_cpu"),
            ("upload", "nightly_upload"),
            ("debug_tfci", "py311"),
        ]
        for step in tensorflow.plan(job, "-p", profiles, *rebuilt, env={"KOKORO_KEYSTORE_DIR": "/keys"})
    ]
    assert_still_offered("action", [step["action"] for step in steps if "action" in step])


def test_the_keys_of_json_documents(project):
    project.job("job", "test ! -e broken", '{ action = "check-wheels" }')
    project.job("pass", "true")
    good = project.commit("good")
    project.write("broken", "")
    project.commit("bad")
    old = build_wheel(project.home / "old")
    new = build_wheel(project.home / "new", version="2.0")
    project.tfci("run", "pass")
    commands = {
        "history": ["history"],
        "explain": ["explain"],
        "merge": ["merge", "build_output"],
        "run --dry-run": ["run", "job", "--dry-run"],
        "bisect": ["bisect", f"--good={good}", "--bad=HEAD", "--command=test ! -e broken"],
        "matrix": ["matrix", "pass", "--axis=py311"],
        "matrix --list": ["matrix", "pass", "--axis=py311", "--list"],
        "profiles list": ["profiles", "list"],
        "wheel check": ["wheel", "check", old],
        "wheel diff": ["wheel", "diff", old, new],
    }
    offered = [
        f"{name} {key}"
        for name, words in commands.items()
        for key in keys_of(project.tfci(*words, "--format=json").json)
        # The manual says that the inputs may change, and the settings are those of this machine's run.
        if ".inputs." not in key and ".settings." not in key
    ]
    assert_still_offered("json", offered)


@pytest.mark.docker
def test_the_keys_of_a_result_and_of_the_container_list(project):
    project.copy_example("plain")
    build_wheel(project.root / "wheels")
    project.write("broken/BUILD", 'genrule(name = "broken", outs = ["out"], cmd = "false")')
    project.job(
        "job",
        'cp wheels/*.whl "$TFCI_OUTPUT_DIR"',
        '{ action = "collect-wheels" }',
        '{ bazel = ["test", "--keep_going", "//..."] }',
    )
    result = project.tfci("run", "job", "--format=json", code=1).json
    assert result == project.result
    assert_still_offered("result", [key for key in keys_of(result) if not key.startswith(".settings.")])
    assert_still_offered("containers", keys_of(project.tfci("container", "list", "--format=json").json))


def test_the_files_and_github_outputs_of_a_run(project):
    project.job("job", "true")
    outputs = project.write(project.home / "outputs", "")
    github = {"GITHUB_ACTIONS": "true", "GITHUB_OUTPUT": str(outputs)}
    project.tfci("run", "job", env=github)
    folder = project.root / "build_output"
    assert_still_offered("file", [path.relative_to(folder).as_posix() for path in folder.rglob("*.*")])

    project.write("broken", "")
    project.commit()
    project.tfci("bisect", "--good=HEAD~", "--bad=HEAD", "--command=test ! -e broken", env=github)
    project.tfci("matrix", "job", "--axis=py311", "--list", env=github)
    assert_still_offered(
        "github-output", [line.partition("=")[0] for line in outputs.read_text().split("\n")]
    )


def exit_code_after_signal(project, number):
    (project.root / "started").unlink(missing_ok=True)
    # A test runner may have been started with the signal ignored.
    process = project.start("run", "wait", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    wait_for((project.root / "started").exists)
    process.send_signal(number)
    return project.finish(process, code=None).code


def exit_code_with_closed_output(project):
    with subprocess.Popen([sys.executable, "-c", ""], stdin=subprocess.PIPE) as reader:
        reader.wait()
        return project.finish(project.start("env", "--format=json", stdout=reader.stdin), code=None).code


def test_exit_codes(project):
    project.job("pass", "true")
    project.job("fail", "exit 7")
    project.job("wait", "touch started; sleep 600")
    project.write(".tfci/other.toml", 'kind = "platform"\nos = "windows"')
    project.commit()
    wheel = build_wheel(project.home / "wheels")
    commands = {
        "success": ["run", "pass"],
        "a step that exits with 7": ["run", "fail"],
        "exec of a command that exits with 7": ["exec", "--", "sh", "-c", "exit 7"],
        "a matrix whose step exits with 7": ["matrix", "fail", "--axis=py311"],
        "a missing program": ["exec", "--", "no-such-program"],
        "a failed check": ["wheel", "check", "--size-limit=1", wheel],
        "a bisection with no culprit": ["bisect", "--good=HEAD~", "--bad=HEAD", "--command=true"],
        "an unknown option": ["run", "--no-such-option"],
        "an unknown profile": ["run", "pass", "-p", "no_such_profile"],
        "the timeout": ["run", "wait", "--timeout=2s"],
        "a job that cannot run here": ["run", "pass", "-p", "other"],
    }
    codes = {case: project.tfci(*words, code=None).code for case, words in commands.items()}
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        codes[number.name] = exit_code_after_signal(project, number)
    codes["a closed standard output"] = exit_code_with_closed_output(project)
    assert_still_offered("exit", [f"{code} for {case}" for case, code in codes.items()])


def test_a_removal_is_noticed():
    offered = set(command_line_of(group, "tfci")) - {"tfci run --failed"}
    with pytest.raises(AssertionError, match="tfci run --failed"):
        assert_still_offered("command", offered)
