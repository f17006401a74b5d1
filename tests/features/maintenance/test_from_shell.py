"""tfci init --from-shell"""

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
    convert_and_delete(shell, env=here)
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
    shell.write("tfci.toml", '[jobs.mine]\nsteps = [{ run = "true", if.file = "ci/official/${vars.x}" }]\n')
    shell.append("tfci.toml", '[vars]\nx = "wheel.sh"')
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
        ("utilities/cleanup_summary.sh", "python3 tools/notify.py", "notify.py"),
    ],
)
def test_a_step_that_tfci_does_not_take_stops_it(shell, script, step, word):
    shell.write(f"ci/official/{script}", f"set -e\n{step}\n")
    assert f"ci/official/{script}:2: this has `{word}`" in refusal(shell)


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


def test_a_fork_with_another_name_is_known_by_its_history(shell):
    shell.write("WORKSPACE", "")
    shell.write("tfci.toml", 'base = "tensorflow"')
    shell.git("rm", "-rq", "ci")
    shell.commit()
    assert "first run `tfci init --from-shell`" in shell.tfci("run", "wheel", *LIST, "--dry-run", code=2).err


def test_it_is_only_for_a_checkout_with_scripts(project):
    assert "no ci/official to convert" in refusal(project)
    assert "no other option" in project.tfci("init", "--from-shell", "--ci=github", code=2).err
