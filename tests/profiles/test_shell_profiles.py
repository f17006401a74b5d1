import subprocess

import pytest

from tfci.errors import UsageError
from tfci.profiles import shell_reader

from support.project import wait_for

ENVS = "ci/official/envs"
FILES = {
    "ci_default": "TFCI_PYTHON_VERSION=\nTFCI_BAZEL_COMMON_ARGS=\nTFCI_OUTPUT_DIR=\nTFCI_BRAND_NEW=\n",
    "py311": "TFCI_PYTHON_VERSION=3.11\n",
    "linux_x86": """\
        # A comment
        TFCI_BAZEL_COMMON_ARGS="--repo_env=HERMETIC_PYTHON_VERSION=$TFCI_PYTHON_VERSION --config opt"
        TFCI_BAZEL_TARGET_SELECTING_CONFIG_PREFIX=linux_cpu
        TFCI_OUTPUT_DIR=build_output
        TFCI_WHL_SIZE_LIMIT=123M
        """,
    "linux_x86_riscv": """\
        source ci/official/envs/linux_x86
        case $TFCI_PYTHON_VERSION in
          3.11) TFCI_LIB_SUFFIX=$(echo -eleven) ;;
          *) TFCI_LIB_SUFFIX=-other ;;
        esac
        TFCI_BRAND_NEW=yes
        export PLAIN_NAME=1
        """,
    "macos_x86": "TFCI_BAZEL_COMMON_ARGS=--mac\n",
    "cache": """\
        if [[ $(uname -s) == Darwin ]]; then
          TFCI_BAZEL_COMMON_ARGS="$TFCI_BAZEL_COMMON_ARGS --mac_cache"
        else
          TFCI_BAZEL_COMMON_ARGS="$TFCI_BAZEL_COMMON_ARGS --cache"
        fi
        """,
}


@pytest.fixture
def branch(tensorflow):
    for name, text in FILES.items():
        tensorflow.write(f"{ENVS}/{name}", text)
    return tensorflow


def commands(steps):
    return [" ".join(step["argv"]) for step in steps if "argv" in step]


def test_the_variables_are_those_that_bash_gives(branch):
    names = ["ci_default", "py311", "linux_x86_riscv", "cache"]
    script = "set -a; " + "".join(f"source {ENVS}/{name}; " for name in names) + "env"
    listing = subprocess.check_output(["bash", "-c", script], cwd=branch.root, text=True)
    expected = dict(
        line.split("=", 1) for line in listing.splitlines() if line.startswith(("TFCI_", "PLAIN_"))
    )
    config = branch.compose("cache,linux_x86_riscv,py311")
    assert expected.items() <= config.settings.variables().items()
    assert (len(expected), config.warnings) == (8, ())


def test_overrides_reach_derived_values_and_branches(branch):
    settings = branch.compose("py311,linux_x86_riscv", TFCI_PYTHON_VERSION="3.12").settings
    assert settings.bazel.args[0].endswith("=3.12")
    assert settings.library.suffix == "-other"


def test_a_bom_crlf_and_trailing_spaces_change_nothing(branch):
    clean = branch.compose("py311,linux_x86_riscv,cache").settings
    for path in (branch.root / ENVS).iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n"))
    assert branch.compose("py311,linux_x86_riscv,cache").settings == clean


def test_explain_gives_the_file_and_line(branch):
    out = branch.tfci("env", "--explain", "-p", "py311,linux_x86_riscv,cache").out
    assert f"{ENVS}/linux_x86:5 set 123M" in out
    assert f"{ENVS}/cache:4 added --cache" in out


def test_uname_answers_for_the_platform(branch):
    assert branch.compose("cache,macos_x86").settings.bazel.args == ("--mac", "--mac_cache")


def test_shell_and_toml_profiles_see_each_other(branch):
    config = branch.compose("py312,linux_x86,disk_cache,cache")
    assert config.settings.bazel.args[0].endswith("=3.12")
    assert config.settings.bazel.args[-2:] == ("--disk_cache=build_output/cache", "--cache")


def test_looking_runs_neither_netsh_nor_powershell_and_the_plan_has_them(branch):
    for program in ("netsh", "powershell"):
        branch.fake(program, "touch ran")
    branch.write(
        f"{ENVS}/windows_new", 'export ADDRESS=$(powershell -command "Get-It")\nnetsh add at=$ADDRESS\n'
    )
    branch.tfci("env", "-p", "windows_new")
    steps = commands(branch.plan("any", "-p", "windows_new", "--", "//x"))
    assert steps[:2] == ["powershell -command Get-It", "netsh add at={{POWERSHELL_1}}"]
    assert not (branch.root / "ran").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("echo goodbye\nexit 0\n", r"broken:2: bash stopped(.|\n)*goodbye"),
        ("if true; then\n", r"broken(.|\n)*syntax error"),
        ("sleep 600\n", "broken: bash was still reading"),
        ("source ci/official/envs/broken\n", "broken: it sources more than"),
        ("source ci/official/envs/absent\n", "broken(.|\n)*absent: No such file"),
        ("A=xx\nwhile :; do A=$A$A; done\n", "broken: its values grow past the limit"),
        ("#\nTFCI_WHL_SIZE_LIMIT=big\n", "broken:2: wheel.size_limit"),
        ("TFCI_DOCKER_ENABEL=1\n", "broken:1: unknown variable .* Did you mean TFCI_DOCKER_ENABLE"),
        (
            'TFCI_LIB_SUFFIX="$TFCI_PYTHON_VERISON"\n',
            "broken:1: unknown variable .* Did you mean TFCI_PYTHON_VERSION",
        ),
    ],
)
def test_a_broken_file_is_named(branch, monkeypatch, text, expected):
    monkeypatch.setattr(shell_reader, "TIME_LIMIT", 2.0 if "sleep" in text else 60.0)
    branch.write(f"{ENVS}/broken", text)
    with pytest.raises(UsageError, match=expected):
        branch.compose("broken")


def test_a_bash_that_never_starts_is_named(branch, monkeypatch):
    monkeypatch.setattr(shell_reader, "START_LIMIT", 1.0)
    start_up = branch.write("bash_env", "sleep 600\n")
    with pytest.raises(UsageError, match="bash had not started"):
        branch.compose("linux_x86", BASH_ENV=str(start_up))


def test_a_list_with_no_python_is_refused_unless_the_old_variable_gives_one(branch):
    assert "py311" in branch.tfci("run", "pycpp", "-p", "linux_x86", "--dry-run", code=2).err
    steps = branch.plan("pycpp", "-p", "linux_x86", env={"TF_PYTHON_VERSION": "3.10"})
    assert "HERMETIC_PYTHON_VERSION=3.10 " in commands(steps)[0]


def test_a_branch_before_2_16_is_refused(branch):
    branch.write(f"{ENVS}/ci_default", "TFCI_BAZEL_COMMON_ARGS=()\n")
    assert "older than TensorFlow 2.16" in branch.tfci("env", code=2).err


def test_jobs_follow_a_2024_branch(branch):
    branch.write("ci/official/wheel.sh", "bazel build $TFCI_BUILD_PIP_PACKAGE_ARGS\n")
    branch.write("ci/official/pycpp.sh", "bazel test\n")
    branch.append(f"{ENVS}/linux_x86", 'TFCI_BUILD_PIP_PACKAGE_ARGS="--repo_env=WHEEL_NAME=tensorflow_cpu"')
    wheel = commands(branch.plan("wheel", "-p", "py311,linux_x86", "--set", "version.nightly=1"))[0]
    assert "WHEEL_NAME=tf_nightly_cpu" in wheel
    assert "cuda_wheel" not in wheel
    assert "override_include_cuda_libs" not in commands(branch.plan("pycpp", "-p", "py311,linux_x86"))[0]


def test_jobs_follow_a_2026_branch(branch):
    branch.append(f"{ENVS}/ci_default", "TFCI_BAZEL_HERMETIC_CUDA_UMD_ENABLE=")
    branch.write(f"{ENVS}/umd", "TFCI_BAZEL_HERMETIC_CUDA_UMD_ENABLE=1\n")
    assert "override_include_cuda_libs" not in commands(branch.plan("pycpp", "-p", "py311,linux_x86"))[0]
    gated = commands(branch.plan("pycpp", "-p", "py311,linux_x86,umd"))[0]
    assert "override_include_cuda_libs=true --config=hermetic_cuda_umd" in gated

    branch.write("ci/official/utilities/rename_and_verify_wheels.sh", "cuda-compat; No GPU devices found!")
    steps = {step["name"]: step for step in branch.plan("wheel", "-p", "py311,linux_x86_cuda,umd")}
    assert "install the CUDA compatibility driver" in steps
    assert "GPU" in steps["install the wheel"]["inputs"]["extra_checks"][0]

    env = {"KOKORO_KEYSTORE_DIR": "/keys", "TFCI_ARTIFACT_FINAL_GAR_ARGS": "--repository second"}
    steps = branch.plan("upload", "-p", "versions_upload", env=env)
    assert [step["inputs"]["arguments"][-1] for step in steps[2:4]] == ["pypi-warehouse", "second"]


def test_windows_makes_its_export_lists_first_on_a_2026_branch(branch):
    flags = "--dynamic_mode=off --copt=-DTF_WIN_CACHE_BUSTER_PR_927401425"
    branch.write("ci/official/pycpp.sh", f"bazel test {flags}\npython3 regenerate_win_exports.py\n")
    platform = "TFCI_BAZEL_BAZELRC_ARGS=--batch\nTFCI_BAZEL_COMMON_ARGS=--own\n"
    branch.write(f"{ENVS}/windows_x86", f"{platform}TFCI_BAZEL_TARGET_SELECTING_CONFIG_PREFIX=win\n")

    headers, lists, tests, _ = commands(branch.plan("pycpp", "-p", "py311,windows_x86"))
    target = "--remote_download_outputs=all //tensorflow/python:pywrap_required_headers"
    assert headers.startswith(f"bazel --batch build --own {flags} {target}")
    assert lists.split() == [
        *("python3", "./tensorflow/tools/def_file_gen/regenerate_win_exports.py", "--stage=discovery"),
        "--output_def_file=tensorflow/python/_pywrap_tensorflow_unmangled.def",
    ]
    assert f" test --own {flags} --profile=" in tests

    skipped = branch.plan("pycpp", "-p", "py311,windows_x86", env={"TFCI_PYCPP_DISABLE_DEF_FILE_GEN": "1"})
    assert commands(skipped)[0] == tests
    on_linux = commands(branch.plan("pycpp", "-p", "py311,linux_x86"))
    assert len(on_linux) == 2
    assert "--dynamic_mode" not in on_linux[0]


def test_a_step_that_tfci_lacks_stops_the_job(branch):
    branch.append(f"{ENVS}/ci_default", "TFCI_SIGN_WHEELS_ENABLE=1")
    branch.write("ci/official/wheel.sh", "[[ $TFCI_SIGN_WHEELS_ENABLE == 1 ]] && sign\n")
    done = branch.tfci("run", "wheel", "-p", "py311,linux_x86", "--dry-run", code=2)
    assert "TFCI_SIGN_WHEELS_ENABLE asks ci/official/wheel.sh for a step" in done.err


def test_a_value_built_from_a_name_that_nothing_sets_is_refused_with_its_line(branch):
    branch.write(f"{ENVS}/more", 'TFCI_BAZEL_COMMON_ARGS="$TFCI_ARGS ${TFCI_OPTIONAL:-} --b"\n')
    with pytest.raises(UsageError, match=r"^\S*more:1: nothing sets TFCI_ARGS"):
        branch.compose("more")
    assert branch.compose("more", TFCI_ARGS="--a").settings.bazel.args == ("--a", "--b")


def test_an_output_folder_with_a_space_stays_one_word(branch):
    branch.write(f"{ENVS}/disk", 'TFCI_BAZEL_COMMON_ARGS="--a --disk_cache=$TFCI_OUTPUT_DIR/cache"\n')
    assert branch.compose("disk", TFCI_OUTPUT_DIR="my out").settings.bazel.args == (
        "--a",
        "--disk_cache=my out/cache",
    )


def test_a_file_finds_its_neighbours_and_may_miss_one(branch):
    branch.write(f"{ENVS}/suffix.txt", "-beside")
    branch.write(
        f"{ENVS}/more", 'source ./absent || true\nTFCI_LIB_SUFFIX=$(cat "${BASH_SOURCE%/*}/suffix.txt")\n'
    )
    assert branch.compose("more").settings.library.suffix == "-beside"


def test_a_daemon_that_a_file_starts_does_not_hold_up_the_refusal(branch, monkeypatch):
    monkeypatch.setattr(shell_reader, "TIME_LIMIT", 1.0)
    branch.write(
        f"{ENVS}/more",
        "setsid timeout 60 sh -c 'until [ -e go ]; do sleep 0.1; done; touch gone' &\nsleep 60\n",
    )
    with pytest.raises(UsageError, match="still reading"):
        branch.compose("more")
    branch.write("go", "")
    wait_for((branch.root / "gone").exists, seconds=10)
