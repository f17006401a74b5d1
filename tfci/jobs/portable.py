"""Telling what a run asked for from what belonged to its machine: its paths, its caches and their logins."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tfci.bazel import arguments
from tfci.profiles import overrides
from tfci.record import Invocation
from tfci.util.files import digest

_CHECKOUT = "${host.checkout}"
# These say where results go, not what they are.
_DESTINATION_SETTINGS = (
    "output.",
    "history.",
    "cache.",
    "staging.",
    "upload.",
    "host.checkout",
    "docker.push",
    "remote.key_by_image",
)
_MACHINE_SETTINGS = (
    *_DESTINATION_SETTINGS,
    "bazel.fit_memory",
    "docker.engine",
    "remote.cache",
    "remote.credential_helper",
    "remote.google_key_file",
    "remote.headers",
    "remote.read_only",
)
_MACHINE_FLAGS = (
    "--bes_",
    "--build_event_",
    "--build_metadata",
    "--credential_helper",
    "--disk_cache",
    "--execution_log_",
    "--experimental_disk_cache_gc_",
    "--google_credentials",
    "--google_default_credentials",
    "--invocation_id",
    "--noremote_upload_local_results",
    "--output_base",
    "--output_user_root",
    "--remote_cache",
    "--remote_header",
    "--remote_upload_local_results",
    "--repo_contents_cache",
    "--repository_cache",
)
FLAG_SETTINGS = ("bazel.args", "bazel.startup_args")


def is_destination(key: str) -> bool:
    """Return whether a setting, or an override of one, only says where results go."""
    return key.startswith(_DESTINATION_SETTINGS)


def is_machines_setting(key: str) -> bool:
    """Return whether a setting, or an override of one, differs by machine and changes no result."""
    return key.startswith(_MACHINE_SETTINGS)


def is_machines_flag(flag: arguments.Argument) -> bool:
    if flag.name == "--profile":  # A script's own flag may have this name too.
        return flag.value.startswith(("/", _CHECKOUT)) or flag.value.endswith((".gz", ".json"))
    return flag.name.startswith(_MACHINE_FLAGS)


def without_machines_flags(words: Sequence[str]) -> list[str]:
    return arguments.words_of(one for one in arguments.parse(words) if not is_machines_flag(one))


def without_machines_overrides(flags: Iterable[str]) -> list[str]:
    """Return values of --set without the machine's settings, and without its flags in the lists of flags."""
    kept = []
    for flag in (flag for flag in flags if not is_machines_setting(flag)):
        name = flag.partition("=")[0]
        words = _words_of(flag) if name.removesuffix("+") in FLAG_SETTINGS else []
        rest = without_machines_flags(words)
        if rest == words:
            kept.append(flag)
        elif rest or not name.endswith("+"):
            kept.append(f"{name}={shlex.join(rest)}")
    return kept


def _words_of(flag: str) -> list[str]:
    """Return the words of an override of a list. One that cannot be read is refused when it is composed."""
    try:
        [override] = overrides.from_flags([flag], [])
        value = overrides.value_of(override, is_list=True)
        return shlex.split(value) if isinstance(value, str) else list(map(str, value))
    except ValueError:
        return []


def without_machine(invocation: Invocation) -> Invocation:
    """Return an invocation as it may run on another machine."""
    return replace(
        invocation,
        arguments=tuple(without_machines_flags(invocation.arguments)),
        overrides=tuple(without_machines_overrides(invocation.overrides)),
    )


def key_of(invocation: Invocation) -> str:
    """Return a hash of an invocation's words that is the same on any machine. It must be masked first."""
    own = without_machine(invocation)
    words: list[object] = [own.job, own.arguments, own.mode, own.profiles, own.overrides]
    # A pass of what a change affects must not stand for a pass of the whole job.
    if own.affected_base is not None:
        words.append(own.affected_base)
    return digest(json.dumps(words).encode())


def job_key_of(invocation: Invocation) -> str:
    """Return the key that a run with --affected shares with a run of its whole job."""
    return key_of(replace(invocation, affected_base=None))


def to_stored(invocation: Invocation, root: str) -> Invocation:
    """Return an invocation with a marker in place of the checkout's path."""
    if not root:
        return invocation
    # The path /app is not meant in //app, /apple or /opt/app.
    path = re.compile(rf"(?<![\w/.@]){re.escape(root)}(?![\w.-])")
    return _with_words(invocation, lambda text: path.sub(_CHECKOUT, text))


def from_stored(invocation: Invocation, root: str) -> Invocation:
    """Return an invocation with a checkout's path in place of the marker."""
    return _with_words(invocation, lambda text: text.replace(_CHECKOUT, root))


def _with_words(invocation: Invocation, change: Callable[[str], str]) -> Invocation:
    return replace(
        invocation,
        arguments=tuple(map(change, invocation.arguments)),
        profiles=tuple(map(change, invocation.profiles)),
        overrides=tuple(map(change, invocation.overrides)),
    )
