"""The flags that tfci gives Bazel: those of the settings, and those that it needs in order to report."""

import hashlib
import os
import re
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments, flag_table, version
from tfci.plan import Where
from tfci.profiles.config import Config
from tfci.request import TerminalSpec
from tfci.system import search_path
from tfci.workspace.base import is_ci
from tfci.workspace.cache_folder import IMAGE_PREFIX
from tfci.workspace.checkout import WORKSPACE_FILES, cache_home

# What a run reads after the build. A test's outputs are in a folder, and so need a pattern of their own.
_NEEDED_FILES = r".*(\.whl|/test\.xml|/test\.log|/test\.outputs(/.*)?|/_coverage_report\.dat)$"
# Bazel takes these from the current folder, and the settings give them from the checkout's root.
_PATH_FLAGS = ("--bazelrc", "--output_base", "--output_user_root", "--disk_cache", "--google_credentials")
_VARIABLE_FLAGS = ("--action_env", "--host_action_env", "--test_env", "--repo_env")
EXECUTION_LOG = "--execution_log_compact_file"
_EXECUTION_LOG_NAME = "execution.log.zst"
_LABELS_IN_TRACE = "--experimental_profile_include_target_label"
# By the `id` of a living Config. Planning asks many times, and each later run has a Config of its own.
_host_identities: dict[int, str] = {}


def from_settings(config: Config, *, with_results: bool = True) -> list[str]:
    """Return the flags for every build and test. `with_results` is about the disk cache in `cache.dir`."""
    remote = config.settings.remote
    values = {
        "--remote_cache": remote.cache,
        "--remote_executor": remote.executor,
        "--remote_instance_name": remote.instance,
        "--credential_helper": remote.credential_helper,
        "--google_credentials": remote.google_key_file,
        "--remote_upload_local_results": "false" if remote.read_only else "",
    }
    return [
        *_with_caches(config, kept_disk_cache(config) if with_results else None),
        *(f"{flag}={value}" for flag, value in values.items() if value),
        *(f"--remote_header={header}" for header in remote.headers),
    ]


def common_args(config: Config) -> Sequence[str]:
    """Return `bazel.args` for the job's scripts. One may install a tool first, so it gets no kept results."""
    return _with_caches(config, None)


def _with_caches(config: Config, kept: Path | None) -> Sequence[str]:
    """Return `bazel.args`. With `cache.dir`, `kept` is the only disk cache."""
    words = config.settings.bazel.args
    if config.cache is None:
        return with_private_cache(config, "test", words)
    flags = [f"--disk_cache={kept or ''}"]
    # A project's own may hold files that cannot be downloaded.
    if not arguments.values(config.rc.flags_in_force("test", words), "--repository_cache"):
        flags.append(f"--repository_cache={config.cache.local}")
    return arguments.add_flags(_without_disk_cache(words), flags)


def kept_disk_cache(config: Config) -> Path | None:
    """Return the disk cache in `cache.dir`. A container sees its image's folder there."""
    cache = config.cache
    if cache is None:
        return None
    if config.settings.docker.enable:
        return cache.disk
    return cache.disk / f"{IMAGE_PREFIX}{host_identity(config)}"


def host_identity(config: Config) -> str:
    """Return what stands for the image, for a command that runs on the host, as planning first found it."""
    if id(config) not in _host_identities:
        _host_identities[id(config)] = present_identity(config, "host", (), {})
        weakref.finalize(config, _host_identities.pop, id(config))
    return _host_identities[id(config)]


def present_identity(config: Config, where: Where, words: Sequence[str], env: Mapping[str, str]) -> str:
    """Return what stands for the tools that a call of Bazel would find now, apart from an image's.

    In a container those are the checkout's, so it is empty unless a search path leads there.
    """
    from tfci.system import tools

    paths, environ = _search_paths(config, where, words, env)
    if where == "container" and not paths:
        return ""
    return f"host-{tools.identity(paths, environ, config.checkout.root, _tools_memo())}"


def present_tools(
    config: Config, where: Where, words: Sequence[str], env: Mapping[str, str]
) -> dict[str, str]:
    """Return what went into `present_identity`, by the name of each tool."""
    from tfci.system import tools

    return tools.by_name(*_search_paths(config, where, words, env), config.checkout.root, _tools_memo())


def _tools_memo() -> Path:
    return cache_home() / "tools.json"


def _search_paths(
    config: Config, where: Where, words: Sequence[str], env: Mapping[str, str]
) -> tuple[list[tuple[str, str]], dict[str, str]]:
    """Return the variables that lead a call of Bazel to tools outside an image, and its environment."""
    from tfci.system import tools

    root, inherited = config.checkout.root, config.environ.get("PATH", os.defpath)
    environ = {**config.environ, **search_path.resolved(config.settings.export, inherited)}
    own = sorted(environ.items()) if where == "host" else []
    # A copy reads the rc files again, as a step such as ./configure may have written one.
    found = [*own, *_variables_of_builds(replace(config), environ), *_variables_in(words)]
    found += sorted(search_path.resolved(env, inherited).items())
    paths = [(name, value) for name, value in dict.fromkeys(found) if value and name in tools.VARIABLES]
    if where == "container":
        places = ((name, one) for name, value in paths for one in value.split(os.pathsep))
        paths = [(name, one) for name, one in places if Path(one).is_relative_to(root)]
    return paths, environ


def _variables_of_builds(config: Config, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the variables that the rc files or any job's Bazel step may give to actions."""
    for words in (config.settings.bazel.args, *(section.words for section in config.rc.files.sections)):
        yield from _variables_in(words)
    of_jobs = (step for job in config.jobs.values() for step in job.steps)
    for step in (step for step in (*config.settings.host.setup, *of_jobs) if not step.run):
        yield from search_path.resolved(step.env, environ.get("PATH", os.defpath)).items()
        yield from _variables_in(step.bazel or ())


def _variables_in(words: Sequence[str]) -> list[tuple[str, str]]:
    pairs = (flag.value.partition("=") for flag in arguments.parse(words) if flag.name in _VARIABLE_FLAGS)
    return [(name, value) for name, _, value in pairs]


def _without_disk_cache(words: Sequence[str]) -> list[str]:
    return arguments.words_of(one for one in arguments.parse(words) if one.name != "--disk_cache")


def with_private_cache(
    config: Config, verb: str, words: Sequence[str], folders: Sequence[Path] = ()
) -> Sequence[str]:
    """In CI, keep the disk cache out of the output folder, and out of those `folders` that are around it.

    A cache has every action's output and every test's log, unmasked.
    """
    if not is_ci(config.environ):
        return words
    outputs = [config.output, *(folder for folder in folders if config.output.is_relative_to(folder))]
    outputs = [output for output in outputs if not config.is_shared(output)]
    cache = path_of(config, config.rc.flags_in_force(verb, words), "--disk_cache")
    if not (cache and any(cache.resolve().is_relative_to(output.resolve()) for output in outputs)):
        return words
    return arguments.add_flags(_without_disk_cache(words), [f"--disk_cache={config.checkout.ci_disk_cache}"])


def for_any_command(config: Config, verb: str, *, with_results: bool = True) -> list[str]:
    """Return those flags of the settings that a command accepts, in a form that works from any folder."""
    rc = config.rc
    flags: list[arguments.Argument] = []
    for argument in arguments.parse(
        arguments.without_targets(from_settings(config, with_results=with_results))
    ):
        candidates = list(argument.words)
        if argument.name == "--config":
            # `query` refuses a config that is defined for builds, but needs a part of it, such as --repo_env.
            usable = verb if rc.defines(verb, argument.value) else "build"
            expansion = rc.expansion(usable, argument.value)
            if argument.value in rc.configs and not rc.defines(usable, argument.value):
                continue
            if usable != verb or arguments.names_targets(expansion):
                candidates = arguments.without_targets(expansion)
        flags += (one for one in arguments.parse(candidates) if _is_accepted(verb, one))
    return anchored(config, arguments.words_of(flags))


def _is_accepted(verb: str, flag: arguments.Argument) -> bool:
    # A config that is left here may be one that no file on this machine defines. It is then for builds.
    return flag_table.accepts(verb, "--copt" if flag.name == "--config" else flag.name)


def anchored(config: Config, flags: Sequence[str]) -> list[str]:
    """Make the paths in some flags absolute."""
    words: list[str] = []
    for flag in arguments.parse(flags):
        if flag.name in _PATH_FLAGS and flag.value[:1] not in ("", "~", "%"):
            words.append(f"{flag.name}={config.checkout.root / flag.value}")
        else:
            words += flag.words
    return words


def for_outputs(verb: str, in_force: Sequence[str]) -> Iterator[str]:
    """Yield the flags without which Bazel would not leave the files that a run collects."""
    if _downloads_nothing(in_force):
        yield f"--remote_download_regex={_NEEDED_FILES}"
    if verb == "coverage" and not arguments.values(in_force, "--combined_report"):
        yield "--combined_report=lcov"


def for_kept_cache(config: Config, in_force: Sequence[str]) -> list[str]:
    """Return the flag with which Bazel copies every hit out of `cache.dir`, unless it has a remote too.

    Otherwise it fetches a file only once an action needs it, and fails if that is trimmed or damaged by then.
    """
    if config.cache is None or any(
        flag.name.startswith("--remote_download_") for flag in arguments.parse(in_force)
    ):
        return []
    if any(arguments.last_value(in_force, name) for name in ("--remote_cache", "--remote_executor")):
        return []
    return ["--remote_download_outputs=all"]


def own_execution_log(config: Config, in_force: Sequence[str]) -> Path | None:
    """Return where Bazel is to write its execution log, if tfci may ask for one."""
    # Bazel writes only one format at a time.
    if execution_log_flags(config, in_force):
        return None
    if _uploads_its_logs(in_force) or not version.may_satisfy(config.checkout.root, ">=7.4.0"):
        return None
    return config.checkout.scratch / _EXECUTION_LOG_NAME


def execution_log_flags(config: Config, in_force: Sequence[str]) -> list[str]:
    """Return the names of the project's own flags for an execution log."""
    ours = str(config.checkout.scratch / _EXECUTION_LOG_NAME)
    names = (flag.name for flag in arguments.parse(in_force) if flag.value != ours)
    return [name for name in dict.fromkeys(names) if re.fullmatch(r"--\w*execution_log\w*_file", name)]


def _uploads_its_logs(in_force: Sequence[str]) -> bool:
    """Return whether Bazel puts the files that its events name into a remote cache, even a read-only one."""
    remote = arguments.last_value(in_force, "--remote_cache") or arguments.last_value(
        in_force, "--remote_executor"
    )
    strategy = arguments.last_value(in_force, "--experimental_build_event_upload_strategy")
    if not remote or remote.startswith("http") or strategy == "local":
        return False
    files = (f"--build_event_{kind}_file" for kind in ("json", "binary", "text"))
    return bool(arguments.last_value(in_force, "--bes_backend")) or any(
        arguments.last_value(in_force, file)
        and arguments.is_on(in_force, f"{file}_path_conversion", default=True)
        for file in files
    )


def for_explaining(in_force: Sequence[str], execution_log: Path | None) -> Iterator[str]:
    """Yield the flags with which Bazel records what `tfci explain` needs."""
    if execution_log:
        yield f"{EXECUTION_LOG}={execution_log}"
    if arguments.is_on(in_force, _LABELS_IN_TRACE, default=True):
        yield _LABELS_IN_TRACE


def _downloads_nothing(in_force: Sequence[str]) -> bool:
    mode = ""
    for flag in arguments.parse(in_force):
        if flag.name == "--remote_download_outputs":
            mode = flag.value
        elif flag.name in (
            "--remote_download_minimal",
            "--remote_download_toplevel",
            "--remote_download_all",
        ):
            mode = flag.name.rpartition("_")[2]
    return mode == "minimal"


def for_terminal(terminal: TerminalSpec, in_force: Sequence[str]) -> Iterator[str]:
    """Yield what Bazel would find out for itself, if its output did not pass through tfci."""
    if terminal.has_colour and arguments.last_value(in_force, "--color") in ("", "auto"):
        yield "--color=yes"
    if arguments.last_value(in_force, "--curses") in ("", "auto"):
        yield "--curses=yes"
    if not arguments.values(in_force, "--terminal_columns"):
        yield f"--terminal_columns={terminal.columns}"


def path_of(config: Config, flags: Sequence[str], name: str) -> Path | None:
    """Return the host's path for the last value of a flag, if it has one."""
    return path_from(config, arguments.last_value(flags, name))


def path_from(config: Config, value: str) -> Path | None:
    """Return the host's path for a path in a flag, if it has one."""
    root = config.checkout.root
    value = value.replace("%workspace%", str(root))
    if not value or (value.startswith("~") and config.settings.docker.enable):
        return None  # That home is the container's own.
    return Path(os.path.abspath(root / os.path.expanduser(value)))


def own_output_folder(config: Config) -> Path | None:
    """Return the folder that the project chose for Bazel's output, if it chose one."""
    startup = config.rc.startup_flags()
    return path_of(config, startup, "--output_base") or path_of(config, startup, "--output_user_root")


def shared_output_base(config: Config) -> str:
    """Return Bazel's output base if several images may use it, or else an empty string.

    In a container it may start with `~`, or be only a name in Bazel's default output root.
    """
    startup, root = config.rc.startup_flags(), config.checkout.root
    workspaces = (
        one for one in (root, *root.parents) if any((one / name).is_file() for name in WORKSPACE_FILES)
    )
    name = hashlib.md5(os.fsencode(next(workspaces, root)), usedforsecurity=False).hexdigest()
    for flag, below in (("--output_base", ""), ("--output_user_root", name)):
        if value := arguments.last_value(startup, flag):
            return str(Path(path_of(config, startup, flag) or value, below))
    return name if config.settings.docker.enable and not reads_home_rc(config) else ""


def reads_home_rc(config: Config) -> bool:
    """Return whether Bazel in the container reads the rc file that gives each image its own output."""
    settings = config.settings
    if "HOME" in settings.export or any(
        re.match(r"(-e=?|--env=)?HOME\b", word) for word in settings.docker.args
    ):
        return False
    if arguments.is_on(settings.bazel.startup_args, "--ignore_all_rc_files", default=False):
        return False
    return arguments.is_on(settings.bazel.startup_args, "--home_rc", default=True)


def is_mounted(config: Config, folder: Path) -> bool:
    """Return whether docker.args mounts something at a folder."""
    return any(
        re.search(rf"[:=]{re.escape(str(folder))}/?([:,]|$)", word) for word in config.settings.docker.args
    )
