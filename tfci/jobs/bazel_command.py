"""Bazel commands that the user types, in `tfci bazel` or `tfci shell`, with the profiles' flags added.

Other startup flags would restart Bazel's server, and other build flags would discard its analysis cache.
"""

import shlex
from collections.abc import Sequence

from tfci.bazel import arguments, flag_table
from tfci.jobs import bazel_flags, inner_cache
from tfci.profiles.config import Config

_WRAPPER = """\
#!/bin/sh
# Calls Bazel with the flags of the profiles that `tfci shell` was given.
PATH=$(printf %s "$PATH" | tr : '\\n' | grep -vxF -- "${{0%/*}}" | tr '\\n' :) PATH=${{PATH%:}}
count=$# verb=
for word; do
  set -- "$@" "$word"
  [ -n "$verb" ] || case $word in
{cases}
  esac
done
shift "$count"
[ -z "$verb" ] || set -- {startup} "$@"
exec bazel "$@"
"""


def with_profile_flags(config: Config, words: Sequence[str]) -> list[str]:
    """Return a command line with the profiles' flags before the user's own, so that the user's win."""
    at = 0
    for argument in arguments.parse(words):
        if argument.kind != "flag":
            verb = words[at]
            flags = bazel_flags.for_any_command(config, verb)
            return ["bazel", *_startup(config), *words[:at], verb, *flags, *words[at + 1 :]]
        at += len(argument.words)
    return ["bazel", *words]  # Bazel understands --version only on its own.


def wrapper_script(config: Config) -> str:
    """Return a script that does the same for a shell that finds it first on its PATH."""
    cases = []
    for verb in sorted(flag_table.commands()):
        flags = bazel_flags.for_any_command(config, verb, with_results=False)  # The user may install tools.
        cases.append(f'    {verb}) verb=$word; set -- "$@" {shlex.join(flags)} ;;')
    return _WRAPPER.format(cases="\n".join(cases), startup=shlex.join(_startup(config)))


def _startup(config: Config) -> list[str]:
    return bazel_flags.anchored(config, inner_cache.startup_args(config))
