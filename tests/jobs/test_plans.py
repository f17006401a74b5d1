import itertools
from pathlib import Path

import pytest

from tfci.jobs.planning import make_plan
from tfci.report import plans
from tfci.report.text import unstyled
from tfci.request import ANY, NamedJob, Request, RunOptions, TerminalSpec
from tfci.workspace.checkout import Checkout

GOLDEN = Path(__file__).with_name("plans.txt")
CASES = [
    ("pycpp", "py311,linux_x86,public_cache,disk_cache"),
    ("pycpp", "py312,linux_x86_cuda,rbe,numpy1,enable_pycpp_build"),
    ("pycpp", "py311,linux_arm64,no_docker"),
    ("pycpp", "py313,macos_arm64,public_cache"),
    ("pycpp", "py311,windows_x86_2022"),
    ("wheel", "py311,linux_x86"),
    ("wheel", "py313,linux_x86,numpy1"),
    (
        "wheel",
        "py312,linux_x86_cuda,nightly_upload",
        "host.nvidia_smi=1",
        "docker.rebuild=1",
        "docker.push=1",
    ),
    ("wheel", "py311,linux_x86_tpu,versions_upload"),
    ("wheel", "py311,windows_x86_2022,nightly_upload"),
    (
        "wheel",
        "py311,macos_arm64",
        "macos.install_twine=1",
        "macos.install_bazelisk=1",
        "macos.bazelisk_url=https://example.com/bazelisk",
        "macos.cross_compile=1",
        "macos.sdk_source=/sdk",
        "macos.sdk_destination=copy",
    ),
    ("libtensorflow", "py311,linux_x86,nightly_upload"),
    ("libtensorflow", "py311,windows_x86_2022,versions_upload"),
    ("installer_wheel", "installer_wheel_tensorflow_cpu,nightly_upload"),
    ("upload", "nightly_upload"),
    ("upload", "versions_upload"),
    ("code_check_full", "py311,linux_x86"),
    ("code_check_changed_files", "py311,linux_x86"),
    ("requirements", "py312,linux_x86"),
    ("debug_tfci", "py311,linux_x86"),
]
KEYS = {"KOKORO_KEYSTORE_DIR": "/keystore"}


def bazel(steps):
    [argv] = [
        step["argv"]
        for step in steps
        if step.get("argv", [""])[0] == "bazel" and "analyze" not in step["name"]
    ]
    return [
        word
        for word in argv
        if not word.startswith(("--build_event", "--execution_log", "--experimental_profile"))
    ]


def test_the_plans_are_as_reviewed(tensorflow, request):
    """`pytest --update-golden` rewrites the file, and the change shows each command that differs."""
    tensorflow.append(".bazelrc", "build:rbe_linux_cuda --jobs=1")
    checkout, text = Checkout(tensorflow.root), ""
    for job, profiles, *sets in CASES:
        plan = make_plan(tensorflow.compose(profiles, *sets, **KEYS), Request(NamedJob(job)))
        text += f"## {' '.join([job, profiles, *sets])}\n{unstyled(list(plans.lines(plan.steps)))}\n"
    for actual, name in ((checkout.run_dir, "$RUN"), (checkout.root, "$ROOT"), (checkout.commit, "$COMMIT")):
        text = text.replace(str(actual), name)
    if request.config.getoption("--update-golden"):
        GOLDEN.write_text(text)
    assert text == GOLDEN.read_text()


def test_a_job_that_lacks_a_setting_names_the_profiles_that_give_it(tensorflow):
    err = tensorflow.tfci("run", "pycpp", "-p", "py311", "--dry-run", code=2).err
    assert "needs bazel.config_prefix" in err
    assert "linux_x86, " in err
    assert "installer_wheel_tensorflow" in tensorflow.tfci("run", "installer_wheel", "--dry-run", code=2).err


def test_an_unset_variable_matters_only_to_the_step_that_needs_it(tensorflow):
    assert tensorflow.plan("wheel", "-p", "py311,linux_x86,nightly_upload")[-1]["publishes"]
    assert (
        "KOKORO_KEYSTORE_DIR"
        in tensorflow.tfci("run", "upload", "-p", "nightly_upload", "--dry-run", code=2).err
    )


def test_any_follows_the_shells_variables(tensorflow):
    env = {
        "TFCI": "py311,linux_x86",
        "TF_ANY_TARGETS": "//a  //b/...",
        "TF_ANY_MODE": "build",
        "TF_ANY_EXTRA_ENV": "disk_cache",
    }
    argv = bazel(tensorflow.plan("any", env=env))
    assert (argv[1], argv[-3:]) == ("build", ["--disk_cache=build_output/cache", "//a", "//b/..."])
    assert "no targets" in tensorflow.tfci("run", "any", code=2).err


def test_negative_targets_follow_a_separator_and_flags_precede_it(project):
    [step] = project.plan("any", "--", "//a/...", "-//a/b", "--test_output", "all")
    assert step["argv"][-3:] == ["--", "//a/...", "-//a/b"]
    assert step["argv"][:4] == ["bazel", "test", "--test_output", "all"]


def test_relative_targets_mean_the_current_folder(project):
    project.write("pkg/BUILD", "")
    done = project.tfci(
        "-C",
        "pkg",
        "run",
        "any",
        "--dry-run",
        "--format=json",
        "--",
        "-c",
        "opt",
        ":all",
        "sub/...",
        "//x",
        "-:slow",
    )
    assert bazel(done.json["steps"])[2:] == [
        "-c",
        "opt",
        "--",
        "//pkg:all",
        "//pkg/sub/...",
        "//x",
        "-//pkg:slow",
    ]


def test_a_programs_own_arguments_stay_its_own(project):
    [step] = project.plan("any", "--mode", "run", "--", "//tool", "--", "--flag", "-/x")
    assert step["argv"][-3:] == ["--", "--flag", "-/x"]


@pytest.mark.parametrize("names", ["nightly_upload,py311,linux_x86", "py311,linux_x86,nightly_upload"])
def test_any_swaps_nightly_upload_for_the_caches(tensorflow, names):
    assert bazel(tensorflow.plan("any", "-p", names, "--", "//x"))[-3:-1] == [
        "--config=tf_public_cache",
        "--disk_cache=build_output/cache",
    ]


def test_beside_rbe_any_only_drops_nightly_upload(tensorflow):
    tensorflow.append(".bazelrc", "build:rbe_linux_cpu --jobs=1")
    steps = tensorflow.plan("any", "-p", "py311,nightly_upload,linux_x86,rbe", "--", "//x")
    assert bazel(steps)[-3:] == ["--config=release_cpu_linux", "--config=rbe_linux_cpu", "//x"]


@pytest.mark.parametrize(
    ("upload", "first"), list(itertools.product(["nightly_upload", "versions_upload"], [0, 1]))
)
def test_any_never_publishes(tensorflow, upload, first):
    names = f"{upload},py311,linux_x86" if first else f"py311,linux_x86,{upload}"
    env = {"TFCI": names, "TFCI_DOCKER_REBUILD_ENABLE": "1", "TFCI_DOCKER_REBUILD_UPLOAD_ENABLE": "1"}
    assert sum(step["publishes"] for step in tensorflow.plan("ci/official/wheel.sh", env=env)) == 2
    steps = tensorflow.plan("any", env=env | {"TF_ANY_SCRIPT": "ci/official/wheel.sh"})
    assert "build the wheel" in [step["name"] for step in steps]
    assert not any(step["publishes"] for step in steps)


def test_a_script_under_any_sees_publishing_switched_off(project):
    project.write("ci/mine.sh", 'echo "staging=[$TFCI_ARTIFACT_STAGING_GCS_ENABLE]"')
    env = {"TFCI_ARTIFACT_STAGING_GCS_ENABLE": "1", "TF_ANY_SCRIPT": "ci/mine.sh"}
    assert "staging=[]" in project.tfci("run", "any", env=env).out
    assert "staging=[1]" in project.tfci("run", "--script", "ci/mine.sh", "--yes", env=env).out


def test_only_replaces_the_patterns_inside_a_suites_config(tensorflow):
    argv = bazel(tensorflow.plan("pycpp", "-p", "py311,linux_x86", "--only", "//a:b"))
    assert argv[-3:] == ["--test_tag_filters=-gpu", "--", "//a:b"]
    assert "--config=release_cpu_linux" in argv


def test_remote_settings_become_flags_with_secrets_masked(project):
    project.write(
        "tfci.toml",
        """
        [remote]
        cache = "grpcs://cache.example.com"
        executor = "grpcs://workers.example.com"
        instance = "main"
        headers = ["x-api-key=${env.WHATEVER}"]
        credential_helper = "%workspace%/helper"
        read_only = true
        """,
    )
    assert bazel(project.plan("any", "--", "//x", env={"WHATEVER": "hunter2"}))[2:-1] == [
        "--remote_cache=grpcs://cache.example.com",
        "--remote_executor=grpcs://workers.example.com",
        "--remote_instance_name=main",
        "--credential_helper=%workspace%/helper",
        "--remote_upload_local_results=false",
        "--remote_header=x-api-key=***",
    ]


def test_text_that_only_looks_like_an_unset_reference_is_passed_on(project):
    assert bazel(project.plan("any", "--", "//x", "--test_arg=⟦x⟧"))[-1] == "--test_arg=⟦x⟧"


def test_an_unknown_job_gets_the_nearest_name(tensorflow):
    assert "Did you mean 'pycpp'" in tensorflow.tfci("run", "pycp", code=2).err


def test_another_platform_can_be_planned_but_not_run(tensorflow):
    assert "is for macos" in tensorflow.tfci("run", "pycpp", "-p", "py311,macos_arm64", code=125).err


def test_flags_alone_leave_the_targets_to_the_shells_variables(tensorflow):
    flags = ["--", "--config", "release_cpu_linux"]
    assert bazel(tensorflow.plan("any", *flags, env={"TF_ANY_TARGETS": "//x"}))[-1] == "//x"
    assert len(tensorflow.plan("any", "-p", "py311,linux_x86", *flags, env={"TF_ANY_SCRIPT": "wheel.sh"})) > 5
    assert "no targets" in tensorflow.tfci("run", "any", "--mode=build", *flags, code=2).err


def test_a_flags_value_is_no_negative_target(project):
    words = ["--copt", "-I/usr/include", "--test_arg", "-o/x", "//x"]
    assert bazel(project.plan("any", "--", *words))[2:] == words


def test_any_also_swaps_nightly_upload_inside_another_profile(tensorflow):
    tensorflow.write(".tfci/mine.toml", 'extends = "nightly_upload"\nappend.bazel.args = ["--mine"]')
    argv = bazel(tensorflow.plan("any", "-p", "mine", "--", "//x"))
    assert argv[2:-1] == ["--config=tf_public_cache", "--disk_cache=build_output/cache", "--mine"]


def test_a_script_that_could_publish_needs_confirming(project):
    project.write("s.sh", "true")
    done = project.tfci("run", "--script", "s.sh", "--set", "staging.enable=1", env={"CI": "off"}, code=2)
    assert "Publishing was not confirmed" in done.err


def test_no_upload_is_named_as_the_reason_that_upload_cannot_run(tensorflow):
    assert (
        "Leave out no_upload"
        in tensorflow.tfci("run", "upload", "-p", "nightly_upload,no_upload", code=2).err
    )


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (['{ action = "stage", files = ["**.zip"] }'], "is no pattern"),
        (['{ action = "stage", files = ["/abs/*"] }'], "is no pattern"),
        (['{ run = "true", capture = "TAG" }', "echo {{TGA}}"], "captures TGA"),
        (["""{ run = "head -c 1 /dev/zero", capture = "TAG" }"""], "is binary"),
    ],
)
def test_mistakes_in_a_projects_job(project, steps, expected):
    project.job("job", *steps)
    assert expected in project.tfci("run", "job", code=2).err


def test_the_mode_of_any_never_turns_another_jobs_tests_into_a_build(tensorflow):
    env = {"TFCI": "py311,linux_x86", "TF_ANY_MODE": "build"}
    assert bazel(tensorflow.plan("pycpp", "--only", "//x", env=env))[1] == "test"
    assert bazel(tensorflow.plan("pycpp", env=env))[1] == "test"
    assert bazel(tensorflow.plan("any", env=env | {"TF_ANY_SCRIPT": "pycpp.sh"}))[1] == "test"
    refused = tensorflow.tfci("run", "pycpp", "--mode=run", "--dry-run", env=env, code=2)
    assert "is for the job `any`" in refused.err


def test_with_no_job_the_jobs_are_listed(project):
    project.write("tfci.toml", 'jobs.lint = { description = "Check the style", steps = [{ run = "true" }] }')
    assert "lint                      Check the style" in project.tfci("run", code=2).err


def test_only_keeps_a_flags_separate_value(tensorflow):
    flags = ["--host_crosstool_top", "//tc:tc"]
    argv = bazel(tensorflow.plan("pycpp", "-p", "py311,linux_x86", "--only", "//a:b", "--", *flags))
    assert argv[-4:] == [*flags, "--", "//a:b"]


def test_only_any_takes_targets_without_a_separator(project):
    project.job("job", '{ bazel = ["test", "//..."] }')
    assert bazel(project.plan("any", "//x", "//y", "--", "-k")) == ["bazel", "test", "//x", "//y", "-k"]
    assert "pass --only TARGET" in project.tfci("run", "job", "//x", code=2).err


def test_an_events_file_in_a_platform_config_or_the_home_rc_file_is_kept(project):
    def uses_our_own():
        argv = project.plan("any", "//x", env={"HOME": str(project.home)})[-1]["argv"]
        return any(word.startswith("--build_event_json_file") for word in argv)

    project.write(".bazelrc", "build:linux --build_event_json_file=e\nbuild:macos --build_event_json_file=e")
    assert uses_our_own()
    project.write(project.home / ".bazelrc", "common --enable_platform_specific_config")
    assert not uses_our_own()


def test_a_pattern_file_is_found_from_a_package_unless_its_patterns_are_relative(project):
    listing = project.write("pkg/list", "//a  # fine\n")
    words = ["-C", "pkg", "run", "any", "--dry-run", "--", "--target_pattern_file", "list"]
    assert f"--target_pattern_file={listing}" in project.tfci(*words).out
    project.append("pkg/list", ":all")
    assert "the relative pattern ':all'" in project.tfci(*words, code=2).err


def test_a_terminal_changes_no_choice_of_the_projects(project):
    def terminal_flags():
        plan = make_plan(
            project.compose(), Request(ANY, ("//x",)), RunOptions(terminal=TerminalSpec(90, True))
        )
        return [word for word in plan.steps[-1].argv if word.startswith(("--color", "--curses"))]

    assert terminal_flags() == ["--color=yes", "--curses=yes"]
    project.write(".bazelrc", "common --curses=no")
    assert terminal_flags() == ["--color=yes"]
