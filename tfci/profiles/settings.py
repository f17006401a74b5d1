"""Every setting, declared once with its type, its TFCI_* name and its description."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from tfci.profiles.records import NamedLimit, StepSpec, VersionField
from tfci.profiles.values import (
    AS_JSON,
    GAP,
    LIST,
    Count,
    Duration,
    Endpoint,
    Form,
    Frozen,
    Header,
    Image,
    Line,
    Place,
    PythonVersion,
    Size,
    StorageUri,
    Switch,
    Text,
    Words,
)

Lines = Annotated[tuple[Line, ...], AS_JSON, LIST]
Steps = Annotated[tuple[StepSpec, ...], AS_JSON, LIST]


def var(default: Any, name: str, description: str) -> Any:
    return Field(default, title=f"TFCI_{name}", description=description)


# fmt: off
class Python(Frozen):
    version: PythonVersion = var("", "PYTHON_VERSION", "The Python to build for.")


class Output(Frozen):
    dir: Place = var(Path("build_output"), "OUTPUT_DIR", "Where logs, reports and artifacts go.")
    index_html: Switch = var(True, "INDEX_HTML_ENABLE", "Write `index.html`.")


class Host(Frozen):
    setup: Steps = var((), "SETUP_STEPS", "Steps that come before those of every job.")
    nvidia_smi: Switch = var(False, "NVIDIA_SMI_ENABLE", "Run `nvidia-smi` before a release build.")
    rocm_smi: Switch = var(False, "ROCM_SMI_ENABLE", "Run `rocm-smi` before a release build.")
    checkout: Place = var(None, "GIT_DIR", "The checkout's root. tfci always sets this itself.")
    find: Text = var("find", "FIND_BIN", "The `find` program, for scripts.")
    github_actions: Text = var("", "GITHUB_ACTIONS", "`true` tells shell profiles that GitHub runs them.")


class Docker(Frozen):
    enable: Switch = var(False, "DOCKER_ENABLE", "Run commands in a container.")
    image: Image = var("", "DOCKER_IMAGE", "The image, or the base of it if there are package lists.")
    packages: Words = var((), "DOCKER_PACKAGE_LISTS", "Files that name apt packages to add to the image.")
    args: Words = var((), "DOCKER_ARGS", "Arguments for `docker run`.")
    pass_env: Words = var((), "DOCKER_PASS_ENV", "Host variables that travel with each command; globs work.")
    root: Switch = var(False, "DOCKER_ROOT_ENABLE", "Run as root, not as the caller.")
    pull: Switch = var(False, "DOCKER_PULL_ENABLE", "Pull the image before each job.")
    pull_backoff: Duration = var(5.0, "DOCKER_PULL_BACKOFF", "The first wait between tries; it then doubles.")
    timeout: Duration = var(60.0, "DOCKER_ENGINE_TIMEOUT", "How long the engine may take to answer.")
    rebuild: Switch = var(False, "DOCKER_REBUILD_ENABLE", "Build the image before each job.")
    rebuild_args: Words = var((), "DOCKER_REBUILD_ARGS", "Arguments for `docker build`, with the context.")
    push: Switch = var(False, "DOCKER_REBUILD_UPLOAD_ENABLE", "Push the rebuilt image.")
    windows_dir: Text = var("", "OUTPUT_WIN_DOCKER_DIR", "The checkout's drive in a Windows container.")


class Bazel(Frozen):
    startup_args: Words = var((), "BAZEL_BAZELRC_ARGS", "Startup flags of every Bazel command.")
    args: Words = var((), "BAZEL_COMMON_ARGS", "Flags of every build, test and run.")
    config_prefix: Text = var("", "BAZEL_TARGET_SELECTING_CONFIG_PREFIX", "Starts suite configs' names.")
    retries: Count = var(2, "BAZEL_RETRIES", "Further tries after passing trouble with a remote service.")
    hermetic_cuda_umd: Switch = var(False, "BAZEL_HERMETIC_CUDA_UMD_ENABLE", "Use the hermetic CUDA driver.")


class Remote(Frozen):
    cache: Endpoint = var("", "REMOTE_CACHE", "The remote cache.")
    executor: Endpoint = var("", "REMOTE_EXECUTOR", "The remote executor.")
    instance: Text = var("", "REMOTE_INSTANCE", "The instance name at those services.")
    headers: Annotated[tuple[Header, ...], AS_JSON, LIST] = var((), "REMOTE_HEADERS", "Each as NAME=VALUE.")
    credential_helper: Text = var("", "REMOTE_CREDENTIAL_HELPER", "A Bazel credential helper.")
    google_key_file: Place = var(None, "REMOTE_GOOGLE_KEY_FILE", "A service account's key file.")
    read_only: Switch = var(False, "REMOTE_READ_ONLY", "Upload no local result to the cache.")


class Pycpp(Frozen):
    args: Words = var((), "PYCPP_ARGS", "Flags that come before the suite's config.")
    config: Text = var("", "PYCPP_CONFIG", "The config that holds the suite.")
    build_only: Switch = var(False, "PYCPP_SWAP_TO_BUILD_ENABLE", "Build the tests and do not run them.")


class Requirements(Frozen):
    args: Words = var((), "REQUIREMENTS_ARGS", "The updater's target and flags, for `bazel run`.")
    swap_from: Place = var(None, "REQUIREMENTS_SWAP_DIR", "Its `*.txt` stand in for the root's with NumPy 1.")


class Version(Frozen):
    nightly: Switch = var(False, "NIGHTLY_UPDATE_VERSION_ENABLE", "Release jobs build a nightly.")
    fields: Annotated[tuple[VersionField, ...], AS_JSON, LIST] = var(
        (), "VERSION_FIELDS", "Where the version is written.")


class Wheel(Frozen):
    setup: Steps = var((), "WHL_SETUP_STEPS", "Steps that come before the wheel's build.")
    target: Text = var("", "WHL_TARGET", "The target that builds the wheel.")
    build_args: Words = var((), "WHL_BUILD_ARGS", "Flags that come before that target.")
    late_build_args: Words = var((), "WHL_LATE_BUILD_ARGS", "Flags that come after the wheel's name.")
    base_args: Words = var((), "BUILD_PIP_PACKAGE_BASE_ARGS", "Flags of the wheel's build and its tests.")
    name_args: Words = var((), "BUILD_PIP_PACKAGE_WHEEL_NAME_ARG", "Flags that name the wheel.")
    package_args: Words = var((), "BUILD_PIP_PACKAGE_ARGS", "Both of the above in one, on older branches.")
    additional_names: Words = var((), "BUILD_PIP_PACKAGE_ADDITIONAL_WHEEL_NAMES", "Build under these too.")
    name_flag: Text = var("", "WHL_NAME_FLAG", "What stands before an additional name.")
    release_name: Text = var("", "WHL_RELEASE_NAME", "The part of a wheel's name that a nightly replaces.")
    nightly_name: Text = var("", "WHL_NIGHTLY_NAME", "What it is replaced with.")
    audit: Switch = var(False, "WHL_AUDIT_ENABLE", "Repair with auditwheel.")
    audit_platform: Text = var("", "WHL_AUDIT_PLAT", "The policy to repair for.")
    audit_excludes: Words = var((), "WHL_AUDIT_EXCLUDES", "Libraries that auditwheel leaves out.")
    check_size: Switch = var(False, "WHL_SIZE_LIMIT_ENABLE", "Fail a job whose wheel is too large.")
    size_limit: Size = var(None, "WHL_SIZE_LIMIT", "The largest size that passes.")
    limits_by_name: Annotated[tuple[NamedLimit, ...], AS_JSON, LIST] = var(
        (), "WHL_SIZE_LIMITS_BY_NAME", "With no size limit, the first of these that matches.")
    interpreter: Text = var("python3", "WHL_INTERPRETER", "The Python that makes the clean venv.")
    pip_args: Words = var((), "PYTHON_VERIFY_PIP_INSTALL_ARGS", "Arguments for `pip install`.")
    import_test: Switch = var(True, "WHL_IMPORT_TEST_ENABLE", "Run the import checks.")
    import_checks: Lines = var((), "WHL_IMPORT_CHECKS", "Python programs to run in the clean venv.")
    gpu_extra: Text = var("", "WHL_GPU_EXTRA", "An extra to install when Bazel's flags name gpu or cuda.")
    gpu_checks: Lines = var((), "WHL_GPU_CHECKS", "Python programs to run after that extra is installed.")
    numpy: Count = var(2, "WHL_NUMPY_VERSION", "1 swaps the lock files and uses the next two settings.")
    numpy1_pins: Words = var((), "WHL_NUMPY1_PINS", "Installed before the wheel.")
    numpy1_peers: Words = var((), "WHL_NUMPY1_PEERS", "Installed in the wheel's place and checked too.")
    test: Switch = var(False, "WHL_BAZEL_TEST_ENABLE", "Run the wheel tests.")
    test_args: Words = var((), "WHL_TEST_ARGS", "Flags that come before their config.")
    test_config: Text = var("", "WHL_TEST_CONFIG", "The config that holds them.")


class Installer(Frozen):
    enable: Switch = var(False, "INSTALLER_WHL_ENABLE", "Allow the `installer_wheel` job.")
    args: Words = var((), "INSTALLER_WHL_ARGS", "For `bazel run`; the folder to write to is added.")
    env: Words = var((), "INSTALLER_WHL_ENV", "NAME=VALUE for that command; `{name}` is the project's name.")
    name: Text = var("", "INSTALLER_WHL_PROJECT_NAME", "The project's name.")
    nightly_name: Text = var("", "INSTALLER_WHL_NIGHTLY_PROJECT_NAME", "Its name in a nightly.")
    tags: Words = var((), "INSTALLER_WHL_TAGS", "One wheel is made for each.")


class Library(Frozen):
    suffix: Text = var("", "LIB_SUFFIX", "Ends the archives' names.")
    test_config: Text = var("", "LIB_TEST_CONFIG", "The config that tests the library, if any.")
    build_config: Text = var("", "LIB_BUILD_CONFIG", "The config that builds it.")
    repack: Place = var(None, "LIB_REPACK_SCRIPT", "A bash script that takes a folder and the suffix.")
    staged: Words = var((), "LIB_STAGED_FILES", "Patterns for the archives that are staged.")


class Checks(Frozen):
    full: Place = var(None, "CODE_CHECK_FULL_FILE", "The bats file of `code_check_full`.")
    changed_files: Place = var(None, "CODE_CHECK_CHANGED_FILE", "That of `code_check_changed_files`.")


class Staging(Frozen):
    enable: Switch = var(False, "ARTIFACT_STAGING_GCS_ENABLE", "Stage what a release job builds.")
    uri: StorageUri = var("", "ARTIFACT_STAGING_GCS_URI", "The staging folder.")


class Upload(Frozen):
    storage: Switch = var(False, "ARTIFACT_FINAL_GCS_ENABLE", "Mirror the staging folder.")
    key_file: Place = var(None, "ARTIFACT_FINAL_GCS_SA_PATH", "The service account's key for the mirrors.")
    uri: StorageUri = var("", "ARTIFACT_FINAL_GCS_URI", "Gets a folder for each version.")
    latest_uri: StorageUri = var("", "ARTIFACT_LATEST_GCS_URI", "Mirrors the latest upload.")
    index: Switch = var(False, "ARTIFACT_FINAL_PYPI_ENABLE", "Upload the staged wheels with twine.")
    index_args: Words = var((), "ARTIFACT_FINAL_PYPI_ARGS", "Arguments for `twine upload`.")
    second_index_args: Words = var((), "ARTIFACT_FINAL_GAR_ARGS", "Arguments for a second `twine upload`.")


class Macos(Frozen):
    test_dir_enable: Switch = var(False, "MACOS_BAZEL_TEST_DIR_ENABLE", "Run tests in a folder of their own.")
    test_dir: Place = var(None, "MACOS_BAZEL_TEST_DIR_PATH", "That folder.")
    cross_compile: Switch = var(False, "MACOS_CROSS_COMPILE_ENABLE", "Copy the SDK into the checkout.")
    sdk_source: Place = var(None, "MACOS_CROSS_COMPILE_SDK_SOURCE", "Where the SDK is.")
    sdk_destination: Place = var(None, "MACOS_CROSS_COMPILE_SDK_DEST", "Where its copy goes.")
    install_bazelisk: Switch = var(False, "MACOS_INSTALL_BAZELISK_ENABLE", "Install Bazelisk.")
    bazelisk_url: Endpoint = var("", "MACOS_INSTALL_BAZELISK_URL", "Where to get it.")
    upgrade_pyenv: Switch = var(False, "MACOS_UPGRADE_PYENV_ENABLE", "Upgrade pyenv.")
    install_python: Switch = var(False, "MACOS_PYENV_INSTALL_ENABLE", "Install the Python with pyenv.")
    install_twine: Switch = var(False, "MACOS_TWINE_INSTALL_ENABLE", "Install twine.")
# fmt: on


class Settings(Frozen):
    python: Python
    output: Output
    host: Host
    docker: Docker
    bazel: Bazel
    remote: Remote
    pycpp: Pycpp
    requirements: Requirements
    version: Version
    wheel: Wheel
    installer: Installer
    library: Library
    checks: Checks
    staging: Staging
    upload: Upload
    macos: Macos
    export: dict[str, Line] = Field(description="Further variables for every command.")

    def get(self, key: str) -> Any:
        section, _, name = key.partition(".")
        return self.export.get(name, "") if section == "export" else getattr(getattr(self, section), name)

    def variables(self) -> dict[str, str]:
        """What a shell script expects to find. As in a shell, what is not set leaves nothing."""
        spelt = {s.variable: s.form.spell(self.get(key)) for key, s in SETTINGS.items()} | self.export
        return {name: GAP.sub("", text) for name, text in sorted(spelt.items())}


@dataclass(frozen=True)
class Setting:
    key: str
    variable: str
    description: str
    default: Any
    form: Form


SECTIONS: dict[str, Any] = {
    name: f.annotation for name, f in Settings.model_fields.items() if name != "export"
}
SETTINGS = {
    f"{section}.{name}": Setting(
        f"{section}.{name}",
        field.title,
        field.description,
        field.default,
        next(item for item in field.metadata if isinstance(item, Form)),
    )
    for section, model in SECTIONS.items()
    for name, field in model.model_fields.items()
}
KEY_OF_VARIABLE = {setting.variable: key for key, setting in SETTINGS.items()}


def setting(key: str) -> Setting:
    """A declared setting, or the plain variable that an `export.NAME` key stands for."""
    return SETTINGS.get(key) or Setting(key, key.removeprefix("export."), "", "", Form("text"))
