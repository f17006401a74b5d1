"""tfci init --from-shell"""

import re
from pathlib import Path

import pytest

from tfci.errors import UsageError
from tfci.features.maintenance.from_shell import conversion
from tfci.workspace.checkout import Checkout

from support.shell_checkouts import ENVS, convert_and_delete, listed, write_checkout

LIST = ("-p", "py311,linux_x86")


@pytest.fixture
def shell(project):
    write_checkout(project)
    return project


def refusal(project):
    """The error of a conversion, which must have changed nothing."""
    project.commit()
    error = project.tfci("init", "--from-shell", code=2).err
    assert project.git("status", "--porcelain", "--ignored") == ""
    return error


def test_jobs_stay_the_same_when_the_listed_files_are_deleted(shell):
    shell.append("ci/official/wheel.sh", "apt-get install cuda-compat")
    shell.write("ci/official/ours.sh", "bash ci/official/pycpp.sh\n")
    shell.write("kokoro.cfg", "ci/official/wheel.sh\n")
    shell.commit()
    jobs = [(job, *LIST, "--set=bazel.hermetic_cuda_umd=1") for job in ("pycpp", "ci/official/wheel.sh")]
    before = [shell.plan(*job) for job in jobs]
    assert "there is no GPU" in str(before)
    assert "cuda-compat" in str(before)

    out = shell.tfci("init", "--from-shell").out
    assert shell.git("status", "--porcelain").split() == ["??", ".tfci/", "??", "tfci.toml"]
    deletable = listed(out, "you can delete them")
    assert deletable == [
        *(f"{ENVS}/{name}" for name in ("ci_default", "linux_x86", "py311")),
        "ci/official/utilities/rename_and_verify_wheels.sh",
        "ci/official/wheel.sh",
    ]
    assert listed(out, "Jobs still run") == ["ci/official/utilities/code_check_full.bats"]
    assert listed(out, "no job for") == ["ci/official/ours.sh"]
    assert listed(out, "until no other script") == [
        "ci/official/pycpp.sh (for ci/official/ours.sh)",
        "ci/official/utilities/setup.sh (for ci/official/pycpp.sh)",
    ]
    assert listed(out, "change them first") == ["kokoro.cfg"]
    shell.git("rm", "-q", *deletable)
    assert [shell.plan(*job) for job in jobs] == before
    assert "converted already" in refusal(shell)


def test_the_environment_stays_a_reference(shell):
    shell.write(f"{ENVS}/mine", 'export KEY=$API_TOKEN\nTFCI_DOCKER_ARGS="$MORE -v $HOME/a:$PWD/a"\n')
    here = {"API_TOKEN": "s3cret-value", "MORE": "--mine", "TFCI_LIB_SUFFIX": "-mine", "HOME": "/home/me"}
    shell.write(shell.home / "config/tfci/profiles/py311.toml", 'python.version = "3.9"')
    shell.write("tfci.toml", '[vars]\ntf_cuda_compat = "${env.LOCAL_CHOICE:-}"')
    shell.commit()
    convert_and_delete(shell, env=here | {"LOCAL_CHOICE": "mine"})
    assert shell.read(".tfci/mine.toml").splitlines() == [
        'export.KEY = "${env.API_TOKEN:-}"',
        'docker.args = ["${env.MORE[@]:-}", "-v", "${env.HOME:-}/a:${host.checkout}/a"]',
    ]
    assert "mine" not in shell.read("tfci.toml")
    assert 'python.version = "3.11"' in shell.read(".tfci/py311.toml")
    assert shell.compose("mine", MORE="--a --b").settings.docker.args[:3] == ("--a", "--b", "-v")


def test_all_that_cannot_be_converted_is_named_and_none_of_it_is_run(shell):
    lines = [
        "TFCI_LIB_SUFFIX=$(touch ran)",
        "for x in a b; do A=$x; done",
        "B=${HOME%/*}",
        "if [[ -d /opt ]]; then C=1; fi",
        'TFCI_DOCKER_ARGS="--first $TFCI_DOCKER_ARGS"',
        "source /etc/profile",
        "D=$RANDOM",
        "E=~/x",
        "F=(a b)",
        "helper() { G=1; }",
        "echo text >ran",
        "unset H",
        "I='never closed",
    ]
    shell.write(f"{ENVS}/odd", "\n".join(lines))
    error = refusal(shell)
    assert [number for number in range(1, len(lines) + 1) if f"{ENVS}/odd:{number}: " not in error] == []
    assert "Nothing was written" in error


def test_the_proof_finds_a_value_that_depends_on_the_order(shell):
    """Bash reads the value of the moment, and a reference has the final one."""
    shell.write(f"{ENVS}/reads", "TFCI_LIB_SUFFIX=-$TFCI_OUTPUT_DIR\n")
    shell.write(f"{ENVS}/writes", "TFCI_OUTPUT_DIR=other\n")
    error = refusal(shell)
    assert f"{ENVS}/reads:1: with -p py311,linux_x86,reads,writes, TFCI_LIB_SUFFIX would change" in error


def test_the_proof_is_made_without_the_scripts(shell):
    shell.write(
        "tfci.toml", '[jobs.mine]\nsteps = [{ run = "true", if.file = "ci/official/${vars.x}.sh" }]\n'
    )
    shell.append("tfci.toml", '[vars]\nx = "wheel"')
    assert "the job 'mine' would change" in refusal(shell)


def test_the_proof_notices_a_feature_that_was_not_written_down(shell, monkeypatch):
    """The fault is planted in tfci, so the conversion is called directly."""
    monkeypatch.setattr(conversion, "searches_scripts", lambda _: False)
    with pytest.raises(UsageError, match="there is no GPU"):
        conversion.convert(Checkout(shell.root), {}, print)


@pytest.mark.parametrize(
    ("script", "step", "word"),
    [
        ("wheel.sh", "tfrun cosign sign dist/*.whl", "cosign"),
        ("wheel.sh", 'SIGNED="$(cosign sign dist/*.whl)"', "cosign"),
        ("wheel.sh", "tfrun bash -c 'cd dist && /opt/cosign sign'", "/opt/cosign"),
        ("wheel.sh", "(cd dist; cosign sign)", "cosign"),
        ("wheel.sh", "sign() { cosign sign; }", "cosign"),
        ("wheel.sh", "MORE=--stamp; tfrun bazel build $MORE", "--stamp"),
        ("wheel.sh", "tfrun bazel build $TFCI_OUR_ARGS", "TFCI_OUR_ARGS"),
        # Another job has each of these two.
        ("wheel.sh", "tfrun bazel build --dynamic_mode=off", "--dynamic_mode=off"),
        ("pycpp.sh", "gsutil cp log gs://logs", "gsutil"),
        ("bisect.sh", "notify-team", "notify-team"),
        ("utilities/cleanup_summary.sh", "python3 tools/notify.py", "notify.py"),
    ],
)
def test_a_step_that_tfci_does_not_take_stops_it(shell, script, step, word):
    shell.write(f"ci/official/{script}", f"set -e\n{step}\n")
    shell.write("tfci.toml", f"# We should run {word} one day.")
    assert f"ci/official/{script}:2: this has `{word}`" in refusal(shell)


def test_a_run_warns_of_such_a_step_until_the_toml_has_it(shell):
    shell.append("ci/official/wheel.sh", "cosign version")
    assert "wheel.sh:3: this has `cosign`" in shell.tfci("run", "wheel", *LIST, "--dry-run").text
    shell.write("tfci.toml", 'append.wheel.setup = [{ run = "cosign version" }]')
    assert "this has" not in shell.tfci("run", "wheel", *LIST, "--dry-run").text


def test_a_scripts_own_bookkeeping_is_no_step(shell):
    text = """
        function links {
          local FOUND where
          export FOUND
          where=$(dirname "$(realpath "$0")")
          grep http "$where/log" | sort | uniq
        }
        for ((try = 0; try < $((1 + 2)); try++)); do links; done
        [[ $A =~ ^(left|right)$ ]] && NAMES=(one two)
        python3 -c 'print(open("$(no command)"))'
        """
    shell.write("ci/official/utilities/cleanup_summary.sh", text)
    assert "this has" not in shell.tfci("run", "wheel", *LIST, "--dry-run").text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tools/release", "#!/bin/sh\ncd ci/official\n./wheel.sh\n"),
        ("ci/official/ours/nightly.sh", '"${BASH_SOURCE%/*}/../wheel.sh"\n'),
        ("tfci.toml", '[jobs.mine]\nsteps = [{ run = "cd ci/official && ./wheel.sh" }]'),
    ],
)
def test_what_another_script_or_a_job_runs_is_not_listed(shell, name, text):
    shell.write(name, text)
    shell.append("ci/official/wheel.sh", "bash ci/official/utilities/rename_and_verify_wheels.sh")
    shell.append("ci/official/utilities/setup.sh", 'source "ci/official/envs/$name"')
    assert listed(shell.tfci("init", "--from-shell").out, "you can delete them") == ["ci/official/pycpp.sh"]


def test_a_job_that_puts_a_scripts_path_together_stops_it(shell):
    shell.write(
        "tfci.toml", '[vars]\nx = "wheel"\n[jobs.mine]\nsteps = [{ run = "ci/official/${vars.x}.sh" }]'
    )
    assert "the job 'mine' uses ci/official/wheel.sh" in refusal(shell)


def test_a_private_profile_does_not_get_into_files_that_are_committed(shell):
    (shell.root / ENVS / "linked").symlink_to(shell.write(shell.home / "private", "export TOKEN=s3cret"))
    shell.write(".gitignore", "ignored\n")
    shell.commit()
    for name in ("ignored", "untracked"):
        shell.write(f"{ENVS}/{name}", "export TOKEN=s3cret")
    error = shell.tfci("init", "--from-shell", code=2).err
    assert all(f"{ENVS}/{name} is " in error for name in ("linked", "ignored", "untracked"))
    assert not (shell.root / ".tfci").exists()


def test_variables_that_meet_in_no_setting_are_not_tried_in_every_combination(shell):
    shell.write(f"{ENVS}/tools", "".join(f'export TOOL_{n}="${{OWN_{n}:-$USUAL_{n}}}"\n' for n in range(8)))
    shell.commit()
    convert_and_delete(shell)
    assert shell.compose("tools", USUAL_7="usual").settings.export["TOOL_7"] == "usual"


def test_a_switch_that_tfci_lacks_is_still_refused_afterwards(shell):
    shell.append("ci/official/wheel.sh", "if [[ $TFCI_SIGN_ENABLE == 1 ]]; then gcloud kms sign; fi")
    shell.write(f"{ENVS}/signed", b"\n\nTFCI_SIGN_ENABLE=1\n")
    assert f"{ENVS}/signed:3: TFCI_SIGN_ENABLE asks ci/official/wheel.sh" in refusal(shell)
    (shell.root / ENVS / "signed").unlink()
    convert_and_delete(shell)
    done = shell.tfci("run", "wheel", *LIST, "--dry-run", env={"TFCI_SIGN_ENABLE": "1"}, code=2)
    assert "a step that tfci cannot do" in done.err


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        (".tfci/py311.toml", "", "TOML profile 'py311' already"),
        ("tfci.toml", "[profiles.py311]", "TOML profile 'py311' already"),
        ("tfci.toml", "[profiles.ci_default]", "TOML profile 'ci_default' already"),
        (".tfci", "", "is not a folder"),
        ("tfci.toml", "[broken", "tfci.toml"),
    ],
)
def test_nothing_of_the_users_is_overwritten(shell, name, text, error):
    shell.write(name, text)
    assert error in refusal(shell)


def test_a_tfci_toml_keeps_its_text(shell):
    own = b'# Ours\r\nformat = 1\r\n[jobs.mine]\r\nsteps = [{ run = "true" }]'
    shell.write("tfci.toml", own)
    assert "Added to tfci.toml" in convert_and_delete(shell).out
    assert own in (shell.root / "tfci.toml").read_bytes()
    assert len(shell.plan("mine", *LIST)) == 1


@pytest.mark.parametrize("lost", ["ci", ENVS, "ci/official/wheel.sh", f"{ENVS}/linux_x86"])
def test_scripts_that_are_gone_with_no_conversion_are_refused(shell, lost):
    shell.git("rm", "-rq", lost)
    error = shell.tfci("run", "wheel", *LIST, "--dry-run", code=2).err
    assert "Restore" in error
    assert lost in error
    if lost != f"{ENVS}/linux_x86":
        assert "Restore" in refusal(shell)


def test_the_built_in_profile_that_a_refusal_offers_can_be_copied(shell):
    shell.append(".bazelrc", "build:tf_public_cache --announce_rc")
    command = ("env", "-p", "py311,linux_x86,public_cache")
    source, copy = re.search(r"or copy (.+) to (\S+)\.", shell.tfci(*command, code=2).err).groups()
    shell.write(copy, Path(source).read_text())
    assert "--config=tf_public_cache" in shell.tfci(*command).out


def test_a_fork_with_another_name_is_known_by_its_history(shell):
    shell.write("WORKSPACE", "")
    shell.write("tfci.toml", 'base = "tensorflow"')
    shell.git("rm", "-rq", "ci")
    shell.commit()
    assert "first run `tfci init --from-shell`" in shell.tfci("run", "wheel", *LIST, "--dry-run", code=2).err


def test_a_fork_is_known_with_no_history_too(shell):
    shell.write("WORKSPACE", "")
    shell.write("tensorflow/core/framework/BUILD", "")
    shell.write("tfci.toml", 'base = "tensorflow"')
    shell.git("rm", "-rq", "ci")
    shell.commit()
    clone = shell.beside("shallow")
    clone.git("clone", "-q", "--depth=1", shell.root.as_uri(), ".")
    assert "first run `tfci init --from-shell`" in clone.tfci("run", "wheel", *LIST, "--dry-run", code=2).err


def test_switching_the_scripts_off_by_hand_is_no_conversion(shell):
    shell.write("tfci.toml", "reads_scripts = false")
    shell.write(".tfci/linux_x86.toml", 'bazel.config_prefix = "linux_cpu"')
    assert "no [profiles.ci_default]" in shell.tfci("run", "wheel", *LIST, "--dry-run", code=2).err


def test_it_is_only_for_a_checkout_with_scripts(project):
    assert "no ci/official to convert" in refusal(project)
    assert "no other option" in project.tfci("init", "--from-shell", "--ci=github", code=2).err
