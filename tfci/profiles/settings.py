"""Every setting, declared once with its type, its TFCI_* name and its description.

An editor shows a description alone, so each must make sense without its neighbours.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from tfci.profiles.specs import NamedLimit, StepSpec, VersionField
from tfci.profiles.values import (
    FROM_JSON,
    LIST,
    UNSET_MARKER,
    Count,
    Date,
    Duration,
    EngineName,
    Form,
    FrozenModel,
    Header,
    ImageName,
    OptionalPath,
    PythonVersion,
    RemoteAddress,
    Size,
    StorageUri,
    String,
    Switch,
    Text,
    Words,
)

Strings = Annotated[tuple[String, ...], FROM_JSON, LIST]
StepList = Annotated[tuple[StepSpec, ...], FROM_JSON, LIST]
Headers = Annotated[tuple[Header, ...], FROM_JSON, LIST]
VersionFields = Annotated[tuple[VersionField, ...], FROM_JSON, LIST]
NamedLimits = Annotated[tuple[NamedLimit, ...], FROM_JSON, LIST]


def var(default: Any, name: str, description: str) -> Any:
    """Declare a setting whose variable is TFCI_ and then `name`."""
    return Field(default, title=f"TFCI_{name}", description=description)


# fmt: off
class Python(FrozenModel):
    """The Python that the build is for."""

    version: PythonVersion = var("", "PYTHON_VERSION",
        "The Python version to build for, such as 3.11.")


class Output(FrozenModel):
    """The files that a run leaves."""

    dir: OptionalPath = var(Path("build_output"), "OUTPUT_DIR",
        "The folder for a run's logs, reports and artifacts.")
    index_html: Switch = var(True, "INDEX_HTML_ENABLE",
        "Write the run's report as a page, `index.html`.")


class History(FrozenModel):
    """The runs that are kept."""

    dir: OptionalPath = var(None, "HISTORY_DIR",
        "The folder that keeps the runs. By default each checkout has one in tfci's state folder.")
    max_runs: Count = var(1000, "HISTORY_MAX_RUNS",
        "The number of runs that the history keeps. The oldest go first. 0 is no limit.")
    max_size: Size = var(2 << 30, "HISTORY_MAX_SIZE",
        "The size that the history may reach before its oldest runs go. 0 is no limit.")
    remote: Text = var("", "HISTORY_REMOTE",
        "The git remote, by name or URL, that keeps the project's shared history.")


class Cache(FrozenModel):
    """The folder that a pipeline restores before a job, and saves after it."""

    dir: OptionalPath = var(None, "CACHE_DIR",
        "The folder for Bazel's disk cache, its downloads, and the analyses of `--affected`.")
    max_size: Size = var(None, "CACHE_MAX_SIZE",
        "The size to which `cache.dir` is trimmed at the end of a run. 0 is no limit. "
        "By default it is 1.4 times what the jobs need, and at most 2G.")


class Mask(FrozenModel):
    """Which variables hold secrets, besides those whose names say so."""

    variables: Words = var((), "MASK_VARIABLES",
        "Names or globs of further variables whose values are masked as secrets.")
    exempt: Words = var((), "MASK_EXEMPT",
        "Names or globs of variables whose values are not masked, though they are named like secrets.")


class Host(FrozenModel):
    """The machine that tfci runs on."""

    setup: StepList = var((), "SETUP_STEPS",
        "Steps that run before those of every job.")
    nvidia_smi: Switch = var(False, "NVIDIA_SMI_ENABLE",
        "Run `nvidia-smi` before a release build.")
    rocm_smi: Switch = var(False, "ROCM_SMI_ENABLE",
        "Run `rocm-smi` before a release build.")
    checkout: OptionalPath = var(None, "GIT_DIR",
        "The checkout's root. tfci always sets this itself.")
    find: Text = var("find", "FIND_BIN",
        "The `find` program that a checkout's scripts should call.")
    github_actions: Text = var("", "GITHUB_ACTIONS",
        "`true` tells shell profiles that GitHub Actions runs them.")


class Docker(FrozenModel):
    """The container that jobs run in."""

    enable: Switch = var(False, "DOCKER_ENABLE",
        "Run a job's commands in a container.")
    engine: EngineName = var("auto", "DOCKER_ENGINE",
        "The container engine: `docker`, `podman`, or `auto`, which takes Podman if there is no Docker.")
    image: ImageName = var("", "DOCKER_IMAGE",
        "The container's image, or the base of that image if `docker.packages` is set.")
    packages: Words = var((), "DOCKER_PACKAGE_LISTS",
        "Files that name apt packages to add to the image.")
    args: Words = var((), "DOCKER_ARGS",
        "Further arguments for `docker run`.")
    pass_env: Words = var((), "DOCKER_PASS_ENV",
        "Names or globs of the host's variables that each command in the container gets.")
    root: Switch = var(False, "DOCKER_ROOT_ENABLE",
        "Run the container's commands as root, not as the calling user.")
    pull: Switch = var(False, "DOCKER_PULL_ENABLE",
        "Pull the image before each job.")
    pull_backoff: Duration = var(5.0, "DOCKER_PULL_BACKOFF",
        "The wait before a failed pull or push is retried. It doubles with each retry.")
    timeout: Duration = var(60.0, "DOCKER_ENGINE_TIMEOUT",
        "How long the container engine may take to answer a request.")
    rebuild: Switch = var(False, "DOCKER_REBUILD_ENABLE",
        "Build the image before each job.")
    rebuild_args: Words = var((), "DOCKER_REBUILD_ARGS",
        "Arguments for `docker build`, including the context folder.")
    push: Switch = var(False, "DOCKER_REBUILD_UPLOAD_ENABLE",
        "Push the image that `docker.rebuild` builds.")
    windows_dir: Text = var("", "OUTPUT_WIN_DOCKER_DIR",
        "The checkout's drive in a Windows container.")


class Bazel(FrozenModel):
    """How Bazel is called."""

    startup_args: Words = var((), "BAZEL_BAZELRC_ARGS",
        "Startup flags for every Bazel command.")
    args: Words = var((), "BAZEL_COMMON_ARGS",
        "Flags for every Bazel build, test, coverage and run.")
    config_prefix: Text = var("", "BAZEL_TARGET_SELECTING_CONFIG_PREFIX",
        "The prefix of the Bazel configs that hold a platform's test suites, such as `linux_cpu`.")
    retries: Count = var(2, "BAZEL_RETRIES",
        "How often a Bazel command is retried after a transient error of a remote service or a download.")
    fit_memory: Switch = var(True, "BAZEL_FIT_MEMORY",
        "Finish a build with fewer jobs if the kernel kills a part of it for memory, and remember how.")
    hermetic_cuda_umd: Switch = var(False, "BAZEL_HERMETIC_CUDA_UMD_ENABLE",
        "Use the hermetic CUDA user-mode driver.")


class Remote(FrozenModel):
    """Bazel's remote cache and remote execution."""

    cache: RemoteAddress = var("", "REMOTE_CACHE",
        "The address of Bazel's remote cache.")
    executor: RemoteAddress = var("", "REMOTE_EXECUTOR",
        "The address of Bazel's remote executor.")
    instance: Text = var("", "REMOTE_INSTANCE",
        "The instance name at the remote cache and executor.")
    headers: Headers = var((), "REMOTE_HEADERS",
        "Headers for the remote cache and executor, each written as NAME=VALUE.")
    credential_helper: Text = var("", "REMOTE_CREDENTIAL_HELPER",
        "The program that Bazel asks for credentials to remote services.")
    google_key_file: OptionalPath = var(None, "REMOTE_GOOGLE_KEY_FILE",
        "A Google service account's key file, for the remote cache and executor.")
    read_only: Switch = var(False, "REMOTE_READ_ONLY",
        "Upload no local result to the remote cache.")
    key_by_image: Switch = var(True, "REMOTE_KEY_BY_IMAGE",
        "Add the image to the keys of a remote cache. Turn it off to share with builds outside tfci.")


class Affected(FrozenModel):
    """What `--affected` runs besides the targets that a change reaches."""

    everything_files: Words = var((), "AFFECTED_EVERYTHING_FILES",
        "Globs or folders, from the checkout's root. A change to one makes `--affected` run everything.")
    always_tags: Words = var((), "AFFECTED_ALWAYS_TAGS",
        "More tags of tests that `--affected` always runs, as it does `external`, `local`, `no-cache` and "
        "`no-sandbox`.")


class Pycpp(FrozenModel):
    """The `pycpp` job, which runs the Python and C++ test suite."""

    setup: StepList = var((), "PYCPP_SETUP_STEPS",
        "Steps that run before the suite of the `pycpp` job.")
    skip_exports: Switch = var(False, "PYCPP_DISABLE_DEF_FILE_GEN",
        "Keep the `pycpp` job from regenerating the export lists on Windows.")
    base_args: Words = var((), "PYCPP_BASE_ARGS",
        "Bazel flags for the `pycpp` job. They come straight after `bazel.args`.")
    args: Words = var((), "PYCPP_ARGS",
        "Bazel flags for the `pycpp` job. They come before `pycpp.config`.")
    config: Text = var("", "PYCPP_CONFIG",
        "The Bazel config that holds the targets of the `pycpp` job.")
    build_only: Switch = var(False, "PYCPP_SWAP_TO_BUILD_ENABLE",
        "Make the `pycpp` job build its tests without running them.")


class Requirements(FrozenModel):
    """Python lock files."""

    args: Words = var((), "REQUIREMENTS_ARGS",
        "The target and flags with which `bazel run` updates a lock file.")
    swap_from: OptionalPath = var(None, "REQUIREMENTS_SWAP_DIR",
        "The folder whose `*.txt` lock files replace those in the root when `wheel.numpy` is 1.")


class Version(FrozenModel):
    """The project's version."""

    nightly: Switch = var(False, "NIGHTLY_UPDATE_VERSION_ENABLE",
        "Make release jobs build a nightly version.")
    date: Date = var("", "VERSION_DATE",
        "The date of a nightly's jobs and upload. With none, a job keeps the checkout's, or takes today.")
    fields: VersionFields = var((), "VERSION_FIELDS",
        "The places in the checkout where the version is written.")


class Wheel(FrozenModel):
    """How wheels are built, repaired, checked and tested."""

    setup: StepList = var((), "WHL_SETUP_STEPS",
        "Steps that run before the wheel is built. A word `{{repo_env.NAME}}` is its tests' `--repo_env`.")
    target: Text = var("", "WHL_TARGET",
        "The Bazel target that builds the wheel.")
    build_args: Words = var((), "WHL_BUILD_ARGS",
        "Bazel flags for the wheel's build. They come before `wheel.target`.")
    late_build_args: Words = var((), "WHL_LATE_BUILD_ARGS",
        "Bazel flags for the wheel's build. They come after the flags that name the wheel.")
    base_args: Words = var((), "BUILD_PIP_PACKAGE_BASE_ARGS",
        "Bazel flags for both the wheel's build and its tests.")
    name_args: Words = var((), "BUILD_PIP_PACKAGE_WHEEL_NAME_ARG",
        "Bazel flags that name the wheel.")
    package_args: Words = var((), "BUILD_PIP_PACKAGE_ARGS",
        "`wheel.base_args` and `wheel.name_args` in one, as older TensorFlow branches give them.")
    additional_names: Words = var((), "BUILD_PIP_PACKAGE_ADDITIONAL_WHEEL_NAMES",
        "Further names under which the wheel is built.")
    name_flag: Text = var("", "WHL_NAME_FLAG",
        "The start of the Bazel flag that ends with one of `wheel.additional_names`.")
    release_name: Text = var("", "WHL_RELEASE_NAME",
        "The start of a wheel's name, which a nightly replaces with `wheel.nightly_name`.")
    nightly_name: Text = var("", "WHL_NIGHTLY_NAME",
        "The text that replaces `wheel.release_name` in the name of a nightly wheel.")
    audit: Switch = var(False, "WHL_AUDIT_ENABLE",
        "Repair each wheel with auditwheel.")
    audit_platform: Text = var("", "WHL_AUDIT_PLAT",
        "The platform policy that auditwheel repairs for, such as `manylinux_2_27_x86_64`.")
    audit_excludes: Words = var((), "WHL_AUDIT_EXCLUDES",
        "Shared libraries that auditwheel leaves out of the wheel.")
    check_size: Switch = var(False, "WHL_SIZE_LIMIT_ENABLE",
        "Fail a job whose wheel is over its size limit.")
    size_limit: Size = var(None, "WHL_SIZE_LIMIT",
        "The largest size of a wheel that passes the size check.")
    limits_by_name: NamedLimits = var((), "WHL_SIZE_LIMITS_BY_NAME",
        "Size limits by a wheel's file name, for when `wheel.size_limit` is unset. The first match wins.")
    interpreter: Text = var("python3", "WHL_INTERPRETER",
        "The Python that makes the clean venv in which a wheel is installed.")
    pip_args: Words = var((), "PYTHON_VERIFY_PIP_INSTALL_ARGS",
        "Arguments for `pip install` in the clean venv.")
    import_test: Switch = var(True, "WHL_IMPORT_TEST_ENABLE",
        "Run `wheel.import_checks` and `wheel.gpu_checks` after a wheel is installed.")
    import_checks: Strings = var((), "WHL_IMPORT_CHECKS",
        "Python programs that must succeed in the venv where the wheel is installed. "
        "With none, its packages are imported.")
    library_dirs: Words = var((), "WHL_LIBRARY_DIRS",
        "Globs for folders. The first that exists leads LD_LIBRARY_PATH in the checks of an installed wheel.")
    gpu_extra: Text = var("", "WHL_GPU_EXTRA",
        "An extra of the wheel to install when `bazel.args` mention gpu or cuda.")
    gpu_checks: Strings = var((), "WHL_GPU_CHECKS",
        "Python programs that must succeed after `wheel.gpu_extra` is installed.")
    numpy: Count = var(2, "WHL_NUMPY_VERSION",
        "NumPy's major version. 1 uses `requirements.swap_from` and the `wheel.numpy1_*` settings.")
    numpy1_pins: Words = var((), "WHL_NUMPY1_PINS",
        "Requirements to install before the wheel when `wheel.numpy` is 1.")
    numpy1_peers: Words = var((), "WHL_NUMPY1_PEERS",
        "Packages to install in the wheel's place, and to check too, when `wheel.numpy` is 1.")
    test: Switch = var(False, "WHL_BAZEL_TEST_ENABLE",
        "Run the Bazel tests of the built wheel.")
    test_args: Words = var((), "WHL_TEST_ARGS",
        "Bazel flags for the wheel's tests. They come before `wheel.test_config`.")
    test_config: Text = var("", "WHL_TEST_CONFIG",
        "The Bazel config that holds the wheel's tests.")

    @property
    def limit_table(self) -> tuple[tuple[str, int], ...]:
        """`limits_by_name` as pairs of a glob and its bytes."""
        return tuple((entry.name, entry.limit or 0) for entry in self.limits_by_name)


class Installer(FrozenModel):
    """The `installer_wheel` job, which builds a pure wheel and retags it for each platform."""

    enable: Switch = var(False, "INSTALLER_WHL_ENABLE",
        "Allow the `installer_wheel` job.")
    args: Words = var((), "INSTALLER_WHL_ARGS",
        "Arguments with which `bazel run` builds the installer wheel. tfci adds the folder to write to.")
    env: Words = var((), "INSTALLER_WHL_ENV",
        "Variables for the installer wheel's build, as NAME=VALUE. `{name}` stands for its project name.")
    name: Text = var("", "INSTALLER_WHL_PROJECT_NAME",
        "The project name of the installer wheel.")
    nightly_name: Text = var("", "INSTALLER_WHL_NIGHTLY_PROJECT_NAME",
        "The project name of the installer wheel in a nightly.")
    tags: Words = var((), "INSTALLER_WHL_TAGS",
        "Wheel tags, such as `cp311-cp311-win_amd64`. One installer wheel is made for each.")


class Library(FrozenModel):
    """The `libtensorflow` job, which builds the C and Java libraries."""

    suffix: Text = var("", "LIB_SUFFIX",
        "The suffix of the names of the library's archives.")
    test_config: Text = var("", "LIB_TEST_CONFIG",
        "The Bazel config that holds the library's tests, if it has any.")
    build_config: Text = var("", "LIB_BUILD_CONFIG",
        "The Bazel config that builds the library.")
    repack: OptionalPath = var(None, "LIB_REPACK_SCRIPT",
        "The bash script that packs the library's archives. It takes a folder and `library.suffix`.")
    staged: Words = var((), "LIB_STAGED_FILES",
        "Globs for the library's archives that are staged.")


class Checks(FrozenModel):
    """The jobs that run a checkout's bats files."""

    full: OptionalPath = var(None, "CODE_CHECK_FULL_FILE",
        "The bats file that the `code_check_full` job runs.")
    changed_files: OptionalPath = var(None, "CODE_CHECK_CHANGED_FILE",
        "The bats file that the `code_check_changed_files` job runs.")


class Staging(FrozenModel):
    """Where release jobs put their artifacts, for the `upload` job to publish."""

    enable: Switch = var(False, "ARTIFACT_STAGING_GCS_ENABLE",
        "Copy what a release job builds to `staging.uri`.")
    uri: StorageUri = var("", "ARTIFACT_STAGING_GCS_URI",
        "The staging folder, which release jobs write and the `upload` job reads.")


class Upload(FrozenModel):
    """The `upload` job, which publishes the staging folder."""

    storage: Switch = var(False, "ARTIFACT_FINAL_GCS_ENABLE",
        "Mirror the staging folder to `upload.uri` and `upload.latest_uri`.")
    key_file: OptionalPath = var(None, "ARTIFACT_FINAL_GCS_SA_PATH",
        "A Google service account's key file, for writing to `upload.uri` and `upload.latest_uri`.")
    uri: StorageUri = var("", "ARTIFACT_FINAL_GCS_URI",
        "The storage folder that gets a subfolder for each published version.")
    latest_uri: StorageUri = var("", "ARTIFACT_LATEST_GCS_URI",
        "The storage folder that holds a copy of the latest release.")
    index: Switch = var(False, "ARTIFACT_FINAL_PYPI_ENABLE",
        "Upload the staged wheels to a package index, with twine.")
    index_args: Words = var((), "ARTIFACT_FINAL_PYPI_ARGS",
        "Arguments for `twine upload`.")
    second_index_args: Words = var((), "ARTIFACT_FINAL_GAR_ARGS",
        "Arguments for a second `twine upload`, to another package index.")
    expect: Words = var((), "ARTIFACT_FINAL_EXPECT",
        "Globs for the files that a release must have, in place of those that tfci expects by itself.")
    trust: Words = var((), "ARTIFACT_FINAL_TRUST",
        "Globs for files that belong to the release although tfci cannot show it, such as a dirty build's.")
    replace: Switch = var(False, "ARTIFACT_FINAL_REPLACE_ENABLE",
        "Let an upload overwrite or delete the files of a version that is already published.")


class Package(FrozenModel):
    """The package whose versions `tfci bisect --package` searches."""

    commit_command: Text = var("", "PACKAGE_COMMIT_COMMAND",
        "A shell command that prints the commit that an installed package was built from, for `bisect`.")


class Macos(FrozenModel):
    """Set-up steps for a macOS host."""

    test_dir_enable: Switch = var(False, "MACOS_BAZEL_TEST_DIR_ENABLE",
        "Make Bazel run tests in `macos.test_dir`.")
    test_dir: OptionalPath = var(None, "MACOS_BAZEL_TEST_DIR_PATH",
        "The folder in which Bazel runs tests on macOS.")
    cross_compile: Switch = var(False, "MACOS_CROSS_COMPILE_ENABLE",
        "Copy the macOS SDK into the checkout, for cross-compiling.")
    sdk_source: OptionalPath = var(None, "MACOS_CROSS_COMPILE_SDK_SOURCE",
        "The macOS SDK that is copied for cross-compiling.")
    sdk_destination: OptionalPath = var(None, "MACOS_CROSS_COMPILE_SDK_DEST",
        "The folder to which the macOS SDK is copied for cross-compiling.")
    install_bazelisk: Switch = var(False, "MACOS_INSTALL_BAZELISK_ENABLE",
        "Install Bazelisk on macOS before each job.")
    bazelisk_url: RemoteAddress = var("", "MACOS_INSTALL_BAZELISK_URL",
        "The address from which Bazelisk is downloaded on macOS.")
    upgrade_pyenv: Switch = var(False, "MACOS_UPGRADE_PYENV_ENABLE",
        "Upgrade pyenv on macOS before each job.")
    install_python: Switch = var(False, "MACOS_PYENV_INSTALL_ENABLE",
        "Install `python.version` with pyenv on macOS before each job.")
    install_twine: Switch = var(False, "MACOS_TWINE_INSTALL_ENABLE",
        "Install twine on macOS before each job.")
# fmt: on


class Settings(FrozenModel):
    """The value of every setting, by section."""

    python: Python
    output: Output
    history: History
    cache: Cache
    mask: Mask
    host: Host
    docker: Docker
    bazel: Bazel
    remote: Remote
    affected: Affected
    pycpp: Pycpp
    requirements: Requirements
    version: Version
    wheel: Wheel
    installer: Installer
    library: Library
    checks: Checks
    staging: Staging
    upload: Upload
    package: Package
    macos: Macos
    export: dict[str, String] = Field(description="Further variables for every command.")
    vars: dict[str, str | tuple[str, ...]] = Field(description="The project's own values.")

    def get(self, key: str) -> Any:
        """Return a value by its key, such as `docker.image`."""
        section, _, name = key.partition(".")
        if section == "export":
            return self.export.get(name, "")
        return getattr(getattr(self, section), name)

    def variables(self) -> dict[str, str]:
        """Return the variables that a shell script expects. As in a shell, an unset reference is empty."""
        texts = {s.variable: s.form.render(self.get(key)) for key, s in SETTINGS.items()} | self.export
        return {name: UNSET_MARKER.sub("", text) for name, text in sorted(texts.items())}


@dataclass(frozen=True)
class Setting:
    """The declaration of one setting."""

    key: str
    variable: str
    description: str
    default: Any
    form: Form


# The tables whose keys the user chooses.
FREE_SECTIONS = ("export", "vars")
SECTIONS: dict[str, Any] = {
    name: f.annotation for name, f in Settings.model_fields.items() if name not in FREE_SECTIONS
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
    """Return a declared setting, or the one that an `export.NAME` or `vars.NAME` key stands for."""
    return SETTINGS.get(key) or Setting(key, key.removeprefix("export."), "", "", Form("text"))
