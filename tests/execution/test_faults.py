"""Faults of the disk, and of Bazel's services."""

import json
import subprocess

import pytest

from support.project import need


def on_a_small_disk(project, options):
    """The output folder is a file system of its own, which only the next command sees."""
    unshare = [need("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    (project.root / "build_output").mkdir()
    mount = f'mount -t tmpfs -o {options} none build_output && exec "$@"'
    project.launcher[:0] = [*unshare, "sh", "-c", mount, "sh"]


@pytest.mark.parametrize("step", ["seq 1000000", "seq 1000000 >build_output/big"])
def test_a_full_disk_is_125_and_the_next_run_works(project, step):
    project.job("job", step)
    on_a_small_disk(project, "size=256k")
    assert "No space left on device" in project.tfci("run", "job", code=125).err
    del project.launcher[:-1]
    project.tfci("run", "job")


def test_a_read_only_output_folder_stops_the_run_before_its_first_step(project):
    project.job("job", "touch ran")
    on_a_small_disk(project, "ro")
    assert "Read-only file system" in project.tfci("run", "job", code=125).err
    assert not (project.root / "ran").exists()


def test_an_output_folder_that_is_a_file(project):
    project.job("job", "true")
    project.write("build_output", "precious")
    assert "build_output" in project.tfci("run", "job", code=125).err
    assert project.read("build_output") == "precious"


def bazel_that_exits(project, *codes, events="", says=""):
    project.write("events", events)
    project.fake(
        "bazel",
        f"""
        for word; do case $word in --build_event_json_file=*) cp events "${{word#*=}}" ;; esac; done
        echo x >>calls; echo '{says}'
        exit $(echo {" ".join(map(str, codes))} | cut -d' ' -f$(wc -l <calls))
        """,
    )


@pytest.mark.parametrize(
    ("codes", "calls", "code"),
    [
        ((34, 0), 2, 0),
        ((39, 0), 2, 0),
        ((32, 38, 34, 0), 3, 34),
        ((3, 0), 1, 3),
        ((1, 0), 1, 1),
        ((37, 0), 1, 37),
    ],
)
def test_only_transient_errors_are_retried_and_not_for_ever(project, codes, calls, code):
    bazel_that_exits(project, *codes)
    done = project.tfci("run", "any", "--", "//x", code=code)
    assert project.read("calls").count("x") == calls
    assert done.err.count("Trying again") == calls - 1


def test_a_failed_download_of_bazel_is_tried_again(project):
    bazel_that_exits(project, 1, 0, says="could not download Bazel: connection reset")
    assert "Bazelisk" in project.tfci("run", "any", "--", "//x").err


def test_a_failed_test_is_never_tried_again_whatever_the_code(project):
    summary = {"id": {"testSummary": {"label": "//x"}}, "testSummary": {"overallStatus": "FAILED"}}
    bazel_that_exits(project, 38, 0, events=json.dumps(summary))
    project.tfci("run", "any", "--", "//x", code=38)


@pytest.mark.parametrize("events", ["", '{"id": {"testSummary": {"la', "\x00\xff[]\n7\n"])
@pytest.mark.parametrize("code", [0, 3])
def test_missing_or_cut_off_events_leave_the_result_alone(project, events, code):
    bazel_that_exits(project, code, code, events=events)
    project.tfci("run", "any", "--", "//x", code=code)
    assert project.result["verdict"] == ("failed" if code else "passed")


def test_a_resultstore_link_reaches_the_summary_and_the_sponge_log(project):
    link = "https://results.example.com/invocations/1234"
    bazel_that_exits(project, 3, 3, says=f"INFO: Streaming build results to: {link}")
    assert f"Results  {link}" in project.tfci("run", "any", "--", "//x", code=3).out
    sponge = project.read("build_output/Bazel_Test_and_Build_Results/sponge_log.xml")
    assert 'name="Test invocation 1234"' in sponge
    assert 'failures="1"' in sponge
