"""The commands that only look: env, profiles, doctor's configs, help and completion."""

import io
import os
import re
import subprocess
import sys
import tomllib

import jsonschema
import pytest
from dotenv import dotenv_values

from support.project import REPOSITORY, TFCI, need

AWKWARD = [
    "$(touch ran)",
    "`touch ran`",
    "it's",
    "'; touch ran; '",
    'a "b" \\ c\\',
    "two\nlines",
    "é #x",
    "${HOME}",
]


@pytest.mark.parametrize("form", ["shell", "dotenv"])
def test_output_is_safe_to_evaluate_whatever_the_values_hold(project, form):
    values = {f"TFCI_ODD_{index}": value for index, value in enumerate([*AWKWARD, "".join(AWKWARD)])}
    project.write("vars", project.tfci("env", "--format", form, env=values).out.encode())
    listing = subprocess.check_output(["sh", "-c", "set -a; . ./vars; env -0"], cwd=project.root, text=True)
    assert values.items() <= dict(entry.split("=", 1) for entry in listing.split("\0") if entry).items()
    assert not (project.root / "ran").exists()


def test_a_dotenv_reader_gets_the_values(project):
    values = {f"TFCI_ODD_{index}": value for index, value in enumerate(AWKWARD) if not value.endswith("\\")}
    out = project.tfci("env", "--format", "dotenv", env=values).out
    assert values.items() <= dotenv_values(stream=io.StringIO(out), interpolate=False).items()


def test_json_has_what_a_script_expects(tensorflow):
    variables = tensorflow.tfci("env", "--format", "json", env={"TFCI": "py311 linux_x86"}).json
    wanted = ("TFCI_DOCKER_ENABLE", "TFCI_NVIDIA_SMI_ENABLE", "TFCI_WHL_SIZE_LIMIT")
    assert [variables[name] for name in wanted] == ["1", "", "260M"]


def test_explain_tells_who_set_each_value(tensorflow):
    out = tensorflow.tfci(
        "env", "-p", "py311,linux_x86_cuda", "--explain", "--set", "wheel.size_limit=1G"
    ).out
    story = out.partition("TFCI_WHL_SIZE_LIMIT=1G")[2].splitlines()[1:4]
    assert [line.rpartition(" ")[2] for line in story] == ["260M", "630M", "1G"]
    path, _, number = story[1].split()[0].rpartition(":")
    assert (tensorflow.root / path).read_text().splitlines()[int(number) - 1] == 'size_limit = "630M"'


def test_diff_shows_only_what_changes(tensorflow):
    out = tensorflow.tfci("env", "-p", "py311,linux_x86", "--diff", "py311,linux_x86,no_docker").out
    assert out == "- TFCI_DOCKER_ENABLE=1\n+ TFCI_DOCKER_ENABLE=\n"


def test_text_masks_secrets(project):
    done = project.tfci("env", "--explain", "--set", "remote.headers=authorization=Bearer hunter2hunter2")
    assert "TFCI_REMOTE_HEADERS" in done.out
    assert "hunter2" not in done.text


def test_profiles_list_and_show(tensorflow):
    listed = tensorflow.tfci("profiles", "list", "--format", "json").json["profiles"]
    assert listed[0] == {"name": "py39", "kind": "python", "description": "Python 3.9"}
    shown = tensorflow.tfci("profiles", "show", "linux_x86_cuda").out
    assert shown.index("260M") < shown.index("630M")
    assert "Did you mean 'rbe'" in tensorflow.tfci("profiles", "show", "rbee", code=2).err


def test_check_finds_a_mistake_in_a_profile_that_is_not_selected(project):
    project.write(".tfci/good.toml", "docker.enable = true")
    project.tfci("profiles", "check")
    project.write(".tfci/unused.toml", "docker.enable = 2")
    assert "unused.toml:1" in project.tfci("profiles", "check", code=2).err


def test_the_schema_takes_every_shipped_file_and_refuses_a_misspelt_key(project):
    schema = project.tfci("profiles", "schema").json
    validator = jsonschema.validators.validator_for(schema)(schema)
    for path in (*REPOSITORY.glob("envs/*.toml"), *REPOSITORY.glob("examples/*/tfci.toml")):
        validator.validate(tomllib.loads(path.read_text()))
    # This call checks the schema itself too, which is slow.
    with pytest.raises(jsonschema.ValidationError, match="'enabel' was unexpected"):
        jsonschema.validate({"docker": {"enabel": True}}, schema)


def test_help_imports_nothing_heavy():
    script = "import sys, tfci.cli as c; c.group(['--help'], standalone_mode=False); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "bisect" in modules
    assert not {"pydantic", "docker", "rich"} & set(modules)


def test_a_dry_run_needs_no_docker_or_bazel(tensorflow):
    (tensorflow.home / "bin").mkdir(parents=True)
    (tensorflow.home / "bin/git").symlink_to(need("git"))
    env = {"PATH": str(tensorflow.home / "bin"), "DOCKER_HOST": f"unix://{tensorflow.home}/none"}
    assert (
        "linux_cpu_pycpp_test"
        in tensorflow.tfci("run", "pycpp", "-p", "py311,linux_x86", "--dry-run", env=env).out
    )
    assert not (tensorflow.root / "build_output").exists()


def test_options_may_come_before_the_command(tensorflow):
    elsewhere = tensorflow.beside("elsewhere")
    assert "=3.12" in elsewhere.tfci("-C", tensorflow.root / "tools", "-p", "py312", "env").out


def test_doctor_finds_a_config_that_no_rc_file_defines(project):
    project.write(".bazelrc", "try-import %workspace%/more.rc\nbuild:outer --config=inner\n")
    project.write("more.rc", "build:fast --jobs=9\n")
    project.write(".bazelversion", "7.4.1\n")
    project.fake("bazel", "echo bazel 6.0.0")
    out = project.tfci("doctor", "--set", "bazel.args=--config=fast --config fats --config=outer", code=1).out
    assert "ok       config  --config=fast" in out
    assert "'fats'. Did you mean 'fast'?" in out
    assert "'inner'" in out
    assert "Bazel is 6.0.0, but .bazelversion asks for 7.4.1" in out
    assert out.count(" fix ") == out.count("failed  ") + out.count("warning  ")


@pytest.mark.parametrize(
    ("program", "prints", "advice"),
    [
        ("git", "git version 2.30.9", "Upgrade git to 2.31"),
        ("git", "git version 2.9.0", "Upgrade git to 2.31"),
        ("git", "git version 2.31.0.windows.1", ""),
        ("bazel", "bazel 6.5.0", "Upgrade bazel to 7"),
        ("bazel", "bazel 10.0.0", ""),
    ],
)
def test_doctor_warns_of_a_program_that_is_too_old(project, program, prints, advice):
    project.fake("bazel", "echo bazel 7.0.0")
    real = need("git")
    project.fake(program, f'case "$*" in *--version) echo {prints} ;; *) exec {real} "$@" ;; esac')
    assert "".join(re.findall(r"Upgrade \w+ to [\d.]+", project.tfci("doctor").out)) == advice


COMPLETE = {
    "bash": 'eval "$(_TFCI_COMPLETE=bash_source tfci)"; COMP_WORDS=({line});'
    " COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1));"
    ' _tfci_completion tfci; echo "${{COMPREPLY[@]}}"',
    "zsh": 'compdef() {{ :; }}; compadd() {{ echo "${{(P)@[-1]}}"; }};'
    ' eval "$(_TFCI_COMPLETE=zsh_source tfci)";'
    " words=({line}); CURRENT=$#words; _tfci_completion",
    "fish": "_TFCI_COMPLETE=fish_source tfci | source; complete -C '{line}'",
}


@pytest.mark.parametrize("shell", COMPLETE)
@pytest.mark.parametrize(
    ("line", "expected"),
    [("tfci run li", ["libtensorflow", "lint"]), ("tfci run -p py311,linux_x86_c", ["py311,linux_x86_cuda"])],
)
def test_completion_has_jobs_and_profiles(tensorflow, shell, line, expected):
    tensorflow.job("lint", "true")
    env = os.environ | tensorflow.env | {"PATH": f"{os.path.dirname(TFCI)}:{os.environ['PATH']}"}
    script = COMPLETE[shell].format(line=line)
    done = subprocess.run(
        [need(shell), "-c", script], cwd=tensorflow.root, env=env, capture_output=True, text=True
    )
    assert done.stdout.split() == expected, done.stderr


def test_explain_takes_one_key_or_variable(tensorflow):
    by_key, by_variable = (
        tensorflow.tfci("env", "-p", "linux_x86", "--explain", name).out
        for name in ("wheel.size_limit", "TFCI_WHL_SIZE_LIMIT")
    )
    assert by_key == by_variable
    assert by_key.startswith("TFCI_WHL_SIZE_LIMIT=260M")
    assert by_key.count("TFCI_") == 1
    assert "Did you mean 'docker.image'" in tensorflow.tfci("env", "--explain", "docker.imgae", code=2).err
    assert "goes with --explain" in tensorflow.tfci("env", "docker.image", code=2).err


def test_no_help_speaks_of_tensorflow():
    reference = (REPOSITORY / "docs/commands.md").read_text()  # A check keeps it the same as --help.
    assert "tfci run [OPTIONS]" in reference
    assert re.findall(r"(?i)tensorflow|\bTF_|pycpp|linux_x86", reference) == []


@pytest.mark.parametrize("command", [["history"], ["explain"], ["clean", "--history"], ["merge", "parts"]])
@pytest.mark.parametrize(
    ("flag", "message"),
    [("--set=history.dirr=other", "unknown key 'history.dirr'"), ("-ppy3111", "unknown profile 'py3111'")],
)
def test_a_command_that_only_locates_files_refuses_a_misspelt_name(project, command, flag, message):
    project.job("job", "true")
    project.tfci("run", "job")
    assert message in project.tfci(*command, flag, code=2).err
    assert len(project.history()) == 1
