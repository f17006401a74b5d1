"""Planning how Bazel's caches are kept apart by image, which Bazel's own keys leave out.

A disk cache gets a folder for each image, which changes no key. Any other cache gets the image as a salt in
every key. The salt goes through Bazel's scrubbing config, since that reaches every action, on any platform.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import flag_table
from tfci.bazel.arguments import last_value
from tfci.errors import UsageError
from tfci.jobs import bazel_flags
from tfci.jobs.builder import BUILDING_VERBS
from tfci.plan import Command, Step, bazel_calls
from tfci.profiles.config import Config
from tfci.util.files import read_tail
from tfci.workspace.checkout import IMAGE_RC_IN_CONTAINER, SALT_FLAG, SALT_IN_CONTAINER

_CACHE_FLAG = re.compile(r"""(--(?:remote_cache|remote_http_cache|disk_cache|config))[= ]["']?([^\s"';)]+)""")
_SCRIPT_ENDINGS = (".sh", ".bash", ".py", ".env", "Makefile", "bazelrc")
_LARGEST_SCRIPT = 1 << 20
_PUBLIC_CONFIGS = "tf_public_"  # TensorFlow's public caches were filled with no salt.


class Caches:
    """The caches that some steps use in a container. `folders` are those that it mounts anyway."""

    def __init__(self, config: Config, steps: Sequence[Step], folders: Sequence[Path]) -> None:
        self._config = config
        self._folders = (config.checkout.root, *folders)
        # A script gets at least the flags of the rc files, and may pass the settings'.
        self._builds = [config.rc.flags_in_force("test", bazel_flags.from_settings(config))]
        # These come from a script's text, so they may add the salt, but never a mount.
        self._guessed_builds: list[list[str]] = []
        for step in steps:
            if isinstance(step, Command) and step.where == "container":
                self._builds += filter(None, map(self._flags_of, commands_in(step.argv)))
                self._guessed_builds += self._builds_in_scripts(step.argv)
                if not step.bazel and bazel_flags.with_private_cache(config, "test", ()):
                    # A script that passes no settings still fills the rc files' cache.
                    self._builds.append(config.rc.flags_in_force("test", ()))
        named = {call.disk_cache for call in bazel_calls(steps) if call.disk_cache}
        others = filter(None, map(self._disk_cache, self._builds))
        seen = named | {cache for cache in others if any(map(cache.is_relative_to, self._folders))}
        of_settings = self._disk_cache(self._builds[0])
        if of_settings and of_settings in (
            config.checkout.ci_disk_cache,
            bazel_flags.kept_disk_cache(config),
        ):
            seen.add(of_settings)  # Then one container serves jobs with and without Bazel steps.
        self.disk_caches = sorted(cache for cache in seen if not bazel_flags.is_mounted(config, cache))
        self.split_disk_caches = [cache for cache in self.disk_caches if self._can_split(cache)]

    def with_salt(self, step: Step) -> Step:
        """Return a step with the flag for the salt, if it is a build that needs it."""
        if not (isinstance(step, Command) and step.where == "container"):
            return step
        at = verb_index(step.argv, BUILDING_VERBS)
        if at is None or not self._needs_salt(self._flags_of(step.argv)):
            return step
        flag = f"{SALT_FLAG}={SALT_IN_CONTAINER}"
        return replace(step, argv=(*step.argv[: at + 1], flag, *step.argv[at + 1 :]))

    def home_rc(self) -> tuple[str, ...]:
        """Return the rc lines that give the salt to the calls of Bazel inside scripts."""
        if any(map(self._keeps_keys, self._builds)):
            return ()
        if not any(map(self._needs_salt, [*self._builds, *self._guessed_builds])):
            has_own_salt = any(last_value(flags, SALT_FLAG) for flags in self._builds)
            return () if has_own_salt else (f"try-import {IMAGE_RC_IN_CONTAINER}",)
        rc = self._config.rc
        kept = (name for name in sorted(rc.configs) if self._keeps_keys(rc.expansion("test", name)))
        return (
            f"build {SALT_FLAG}={SALT_IN_CONTAINER}",
            *(f"build:{name} {SALT_FLAG}={os.devnull}" for name in kept),
        )

    def _flags_of(self, argv: Sequence[str]) -> list[str]:
        """Return the flags in force for a command, if it is a build."""
        at = verb_index(argv, BUILDING_VERBS)
        return [] if at is None else self._config.rc.flags_in_force(argv[at], argv[at + 1 :])

    def _builds_in_scripts(self, argv: Sequence[str]) -> list[list[str]]:
        """Return the flags in force for each line, in a command's scripts, that may turn on a cache."""
        text = "\n".join(_scripts_named_in(self._config.checkout.root, " ".join(argv)))
        if "--remote_executor" in text:
            return []  # Bazel would run salted actions here, not there.
        lines = (_CACHE_FLAG.findall(line) for line in text.splitlines() if "--" in line)
        # A relative path may start from any folder.
        flags = {
            tuple(f"{name}={'$FOLDER' if name == '--disk_cache' else value}" for name, value in line)
            for line in lines
        }
        return [self._config.rc.flags_in_force("test", one) for one in sorted(flags) if one]

    def _disk_cache(self, flags: Sequence[str]) -> Path | None:
        if re.search(r"[$`]|\{\{", last_value(flags, "--disk_cache")):
            return None  # It is filled in later.
        return bazel_flags.path_of(self._config, flags, "--disk_cache")

    def _can_split(self, cache: Path) -> bool:
        """Return whether a mount there would hide nothing else, and leave no other path to the whole."""
        needed = [folder for folder in self._folders if folder != cache]
        needed += [self._config.checkout.root, self._config.output, self._config.checkout.cache_dir]
        return cache == cache.resolve() and not any(folder.is_relative_to(cache) for folder in needed)

    def _needs_salt(self, flags: Sequence[str]) -> bool:
        if self._keeps_keys(flags):
            return False
        is_split = self._disk_cache(flags) in self.split_disk_caches
        if not (_remote_cache(flags) or (last_value(flags, "--disk_cache") and not is_split)):
            return False
        if last_value(flags, SALT_FLAG):
            raise UsageError(
                f"tfci keys Bazel's cache by image through {SALT_FLAG}, which this project sets too.",
                "Set remote.key_by_image = false, and change the salt in your own file with the image.",
            )
        return True

    def _keeps_keys(self, flags: Sequence[str]) -> bool:
        """Return whether a build shares its cache with others that have no salt."""
        remote, rc, cache = self._config.settings.remote, self._config.rc, _remote_cache(flags)
        if last_value(flags, "--remote_executor"):
            return True  # Its workers have their own image, which is in the keys.
        if not remote.key_by_image:
            return True
        public = (rc.expansion("test", name) for name in rc.configs if name.startswith(_PUBLIC_CONFIGS))
        return bool(cache) and not remote.cache and cache in map(_remote_cache, public)


def _remote_cache(flags: Sequence[str]) -> str:
    return last_value(flags, "--remote_cache") or last_value(flags, "--remote_http_cache")


def commands_in(argv: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield a command, and those in any of its words that are shell text."""
    yield argv
    for text in argv:
        if "bazel" in text and " " in text:
            for command in re.split(r"[;&|\n]", text.replace("\\\n", "")):
                with contextlib.suppress(ValueError):
                    yield shlex.split(command)


def _scripts_named_in(root: Path, command: str) -> Iterator[str]:
    """Yield the text of each script of the checkout that a command names, or that those name in turn."""
    unread = [(root, command)]
    seen: set[Path] = set()
    while unread:
        folder, text = unread.pop()
        # A path may start with a variable for the checkout, or for the script's own folder.
        words = set(re.findall(r"[\w./+-]+", text.replace(str(root), "")))
        names = {word.lstrip("/") for word in words if "/" in word or word.endswith(_SCRIPT_ENDINGS)}
        for path in {
            Path(os.path.normpath(start / name)) for name in names for start in (root, folder)
        } - seen:
            seen.add(path)
            if path.is_relative_to(root) and (script := _script_text(path)):
                if path.suffix != ".py":  # A script may name thousands, only to check them.
                    unread.append((path.parent, script))
                yield script


def _script_text(path: Path) -> str:
    """Return a script's text without its comment lines, or an empty string for any other file."""
    if not os.path.isfile(path) or path.stat().st_size > _LARGEST_SCRIPT:
        return ""
    text = read_tail(path, _LARGEST_SCRIPT).decode(errors="replace")
    if not (text.startswith("#!") or path.name.endswith(_SCRIPT_ENDINGS)):
        return ""
    return re.sub(r"(?m)^\s*#.*", "", text).replace("\\\n", "")


def verb_index(argv: Sequence[str], verbs: Container[str]) -> int | None:
    """Return where the verb is, if a command calls Bazel with one of some verbs."""
    has_bazel = False
    for index, word in enumerate(argv):
        if has_bazel and word in flag_table.commands():
            return index if word in verbs else None
        has_bazel = has_bazel or os.path.basename(word) in ("bazel", "bazelisk")
    return None
