"""Turning what the user typed into a request, with the shell's ways to name a job: scripts and TF_ANY_*."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.bazel import arguments as bazel_arguments
from tfci.errors import UsageError
from tfci.jobs.bazel_command import with_profile_flags
from tfci.jobs.registry import job_of_script
from tfci.profiles.config import Config, ProfileSelection
from tfci.profiles.ordering import split_list
from tfci.request import ANY, MODES, Job, Mode, NamedJob, Program, Request, Script, Shard, Subset
from tfci.system import shell
from tfci.workspace.checkout import Checkout

_BEST_SHELL = "if command -v bash >/dev/null; then exec bash; else exec sh; fi"
_IN_FOLDER = shell.KEEP_ARGUMENTS + 'cd "$0" && exec "$@"'


@dataclass(frozen=True)
class JobArguments:
    """What a command line says about the job, apart from its name."""

    rest: tuple[str, ...] = ()  # The words after `--`.
    mode: Mode | None = None
    only: tuple[str, ...] = ()
    version: str = ""
    preview: bool = False
    shard: Shard | None = None

    def request(self, job: Job) -> Request:
        """Return the request for a job, taking the arguments as they are."""
        subset = Subset(only=self.only, shard=self.shard)
        return Request(job, self.rest, self.mode or "test", subset, self.version, preview=self.preview)


def resolve(
    checkout: Checkout, name: str, given: JobArguments, selection: ProfileSelection
) -> tuple[Request, ProfileSelection]:
    """Return the request for a job's name, and the selection to compose for it."""
    package = checkout.package_of(Path.cwd())
    given = replace(given, only=tuple(bazel_arguments.from_package(one, package) for one in given.only))
    job = _job_named(checkout, name)
    if job != ANY:
        return _job_request(job, given), selection

    environ = selection.environ
    added = (*selection.added, *split_list(environ.get("TF_ANY_EXTRA_ENV", "")))
    selection = replace(selection, added=added, use_replacements=True)
    has_targets = bool(given.only) or bazel_arguments.names_targets(given.rest)
    if not has_targets and environ.get("TF_ANY_SCRIPT"):
        job = _job_named(checkout, environ["TF_ANY_SCRIPT"])
    if job != ANY:
        return replace(_job_request(job, given), via_any=True), selection

    mode = given.mode or _mode_from(environ)
    words = _from_package(given.rest, mode, package)
    if not has_targets:
        words += tuple(environ.get("TF_ANY_TARGETS", "").split())
    return replace(given, rest=words, mode=mode).request(ANY), selection


def script_named(checkout: Checkout, name: str) -> Script:
    """Find a script from the current folder, or else from the checkout's root."""
    path = Path(os.path.abspath(name if os.path.exists(name) else checkout.root / name))
    if path.is_relative_to(checkout.root):
        return Script(f"./{path.relative_to(checkout.root).as_posix()}")
    return Script(str(path))


def program_request(*argv: str) -> Request:
    """Return the request to run one program where jobs run."""
    return Request(Program(argv[0]), argv[1:])


def bazel_request(config: Config, words: Sequence[str]) -> Request:
    """Return the request to run Bazel with the profiles' flags, in the current folder."""
    argv = with_profile_flags(config, words)
    if Path.cwd() == config.checkout.root:
        return program_request(*argv)
    return program_request("sh", "-c", _IN_FOLDER, str(Path.cwd()), *argv)


def shell_request(config: Config, first_on_path: Path) -> Request:
    """Return the request for an interactive shell: the user's own on the host, or the image's best."""
    start = _BEST_SHELL if config.settings.docker.enable else 'exec "${SHELL:-sh}"'
    return program_request("sh", "-c", f'PATH="$0:$PATH"; {start}', shell.path_for_shell(first_on_path))


def _job_named(checkout: Checkout, name: str) -> Job:
    if job := job_of_script(name):
        return job
    if "/" in name or name.endswith(".sh"):
        return script_named(checkout, name)
    return NamedJob(name)


def _job_request(job: Job, given: JobArguments) -> Request:
    if given.mode == "run":
        raise UsageError("--mode run is for the job `any`.")
    return given.request(job)


def _mode_from(environ: Mapping[str, str]) -> Mode:
    name = environ.get("TF_ANY_MODE") or "test"
    for mode in MODES:
        if mode == name:
            return mode
    raise UsageError(f"TF_ANY_MODE is '{name}'; choose from {', '.join(MODES)}.")


def _from_package(words: Sequence[str], mode: Mode, package: str) -> tuple[str, ...]:
    """Make the targets in some words, which were typed in a package's folder, mean the same at the root."""
    converted: list[str] = []
    targets_seen = 0
    for argument in bazel_arguments.parse(words):
        is_for_the_program = mode == "run" and targets_seen > 0
        if not package or not argument.names_targets or is_for_the_program:
            converted += argument.words
        elif argument.kind == "flag":
            converted.append(_pattern_file_from_root(Path(argument.value)))
        else:
            converted.append(bazel_arguments.from_package(argument.words[0], package))
            targets_seen += 1
    return tuple(converted)


def _pattern_file_from_root(file: Path) -> str:
    for line in file.read_text(encoding="utf-8", errors="replace").splitlines() if file.is_file() else ():
        pattern = line.partition("#")[0].strip()
        if pattern and not pattern.lstrip("-").startswith(("//", "@")):
            raise UsageError(
                f"{file} has the relative pattern '{pattern}', but tfci runs Bazel at the checkout's root.",
                "Start it with //.",
            )
    return f"{bazel_arguments.PATTERN_FILE}={file.absolute()}"
