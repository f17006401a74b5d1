"""A run that may not publish has no step that does, and its commands see every switch off."""

import json

import pytest

from tfci.jobs.planning import make_plan
from tfci.jobs.requests import program_request
from tfci.request import NamedJob, Request

SWITCHES = (
    "TFCI_ARTIFACT_STAGING_GCS_ENABLE",
    "TFCI_ARTIFACT_FINAL_GCS_ENABLE",
    "TFCI_ARTIFACT_FINAL_PYPI_ENABLE",
    "TFCI_DOCKER_REBUILD_UPLOAD_ENABLE",
)
FAILED_TEST = {"id": {"testSummary": {"label": "//x"}}, "testSummary": {"overallStatus": "FAILED"}}


@pytest.fixture
def publisher(project):
    """A job that records the switches, tests, and publishes. Its test fails while the file `red` exists."""
    project.env |= dict.fromkeys(SWITCHES, "1")
    seen, sent = project.home / "seen", project.home / "sent"
    project.job(
        "job",
        f'echo "{"".join(f"${name}" for name in SWITCHES)}" >>"{seen}"',
        '{ bazel = ["test", "//..."] }',
        f"""{{ run = ["touch", "{sent}"], publishes = true }}""",
    )
    project.fake(
        "bazel",
        f"""
        [ -e red ] || exit 0
        for word; do case $word in --build_event_json_file=*) events=${{word#*=}} ;; esac; done
        echo '{json.dumps(FAILED_TEST)}' >"$events"; exit 3
        """,
    )
    project.commit()
    return project


def what_happened(project):
    """The switches that the last run saw, and whether any run published."""
    return (project.home / "seen").read_text().splitlines()[-1], (project.home / "sent").exists()


def test_a_whole_run_publishes_and_sees_the_switches_on(publisher):
    publisher.tfci("run", "job", "--yes")
    assert what_happened(publisher) == ("1111", True)


@pytest.mark.parametrize(
    ("args", "env"),
    [
        (["job", "--only=//x"], {}),
        (["job", "--mode=coverage"], {}),
        (["job", "-p", "no_upload"], {}),
        (["any"], {"TF_ANY_SCRIPT": "job"}),
    ],
)
def test_a_narrowed_or_trial_run_does_not(publisher, args, env):
    publisher.tfci("run", *args, "--yes", env=env)
    assert what_happened(publisher) == ("", False)


def test_a_rerun_of_the_failures_does_not(publisher):
    red = publisher.write("red", "")
    publisher.tfci("run", "job", "--yes", code=3)
    red.unlink()
    publisher.tfci("run", "--failed", "--yes")
    assert what_happened(publisher) == ("", False)


def test_a_probe_does_not(publisher):
    good = publisher.commit()
    publisher.write("red", "")
    publisher.tfci("bisect", "--good", good, "--bad", publisher.commit(), "job")
    assert set((publisher.home / "seen").read_text()) == {"\n"}
    assert not (publisher.home / "sent").exists()


def test_the_repeat_command_of_a_run_that_did_not_publish_does_not_either(publisher):
    publisher.tfci("run", "any", env={"TF_ANY_SCRIPT": "job"})
    publisher.tfci(*publisher.result["repeat"].split()[1:], env={"CI": "true"})
    assert what_happened(publisher) == ("", False)


def test_a_single_program_never_pushes_the_image(project):
    project.job("job", "true")
    project.use_container()
    config = project.compose("", "docker.rebuild=1", "docker.rebuild_args=.", "docker.push=1")
    for request, pushes in ((Request(NamedJob("job")), True), (program_request("true"), False)):
        assert ("push the image" in [step.name for step in make_plan(config, request).steps]) is pushes


def test_the_confirmation_masks_secrets_in_the_arguments(project):
    project.write("s.sh", "true")
    done = project.tfci("run", "--script=s.sh", "--set=staging.enable=1", "--", "--token=hunter2", code=2)
    assert "would publish" in done.err
    assert "--token=***" in done.err
    assert "hunter2" not in done.text


def test_upload_with_no_destination_names_the_setting(project):
    done = project.tfci("run", "upload", f"--set=staging.uri={project.home.as_uri()}", "--dry-run", code=2)
    assert "The job 'upload' needs upload.storage (TFCI_ARTIFACT_FINAL_GCS_ENABLE)" in done.err
