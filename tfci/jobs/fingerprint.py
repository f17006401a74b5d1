"""Telling whether two runs test in the same way, so that the results of one say something of the other."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfci.bazel import arguments
from tfci.jobs import portable
from tfci.masking import Masker
from tfci.plan import Command, Step, is_optional
from tfci.profiles.config import Config
from tfci.profiles.settings import KEY_OF_VARIABLE
from tfci.profiles.specs import reachable_steps
from tfci.util.files import digest

# These flags choose targets, or change what Bazel prints, keeps or goes on with.
_NEUTRAL_FLAGS = (
    "--announce_rc",
    "--build_tag_filters",
    "--color",
    "--curses",
    "--experimental_profile_",
    "--keep_going",
    "--profile",
    "--show_",
    "--terminal_columns",
    "--test_output",
    "--test_summary",
    "--test_tag_filters",
    "--verbose_failures",
    "-k",
)


def testing_settings(variables: Mapping[str, str], root: str, commit: str | None) -> dict[str, str]:
    """Return by key the settings that can change a result, in a form that holds for any folder and commit."""
    by_key = {KEY_OF_VARIABLE.get(name, f"export.{name}"): value for name, value in variables.items()}
    for key in by_key.keys() & portable.FLAG_SETTINGS:
        by_key[key] = portable.without_machines_overrides([f"{key}={by_key[key]}"])[0].partition("=")[2]
    return {
        key: _portable(value, root, commit, by_key.get("version.date"))
        for key, value in by_key.items()
        # Every night has another date, whether or not the setting gives it.
        if value and not portable.is_machines_setting(key) and key != "version.date"
    }


def settings_of(config: Config, masker: Masker) -> dict[str, str]:
    """Return a configuration's `testing_settings`, masked."""
    checkout = config.checkout
    return testing_settings(masker.data(config.settings.variables()), str(checkout.root), checkout.commit)


def of_steps(config: Config, steps: Sequence[Step], masker: Masker) -> str:
    """Hash a job's steps and settings, with the flags of its rc files and without its targets."""
    checkout = config.checkout
    settings = testing_settings(config.settings.variables(), str(checkout.root), checkout.commit)
    settings.pop("bazel.args", None)  # The steps have them.
    return _digest(config, [settings, config.system, list(_work(config, steps))], masker)


def of_definition(config: Config, job: str, masker: Masker) -> str:
    """Hash what tfci.toml says of a job, and of the jobs that it runs."""
    steps = reachable_steps(config.jobs, config.jobs[job].steps if job in config.jobs else ())
    return _digest(config, [step.model_dump(mode="json", exclude_defaults=True) for step in steps], masker)


def of_words(config: Config, words: Sequence[str], masker: Masker) -> str:
    """Hash some flags or patterns, without what differs by machine, folder or commit."""
    return _digest(config, portable.without_machines_flags(words), masker)


def _work(config: Config, steps: Sequence[Step]) -> Iterator[list[str]]:
    for step in steps:
        if is_optional(step):
            continue
        if not isinstance(step, Command):
            yield [step.action.kind]
            continue
        if step.env:
            yield [f"{name}={value}" for name, value in sorted(step.env.items())]
        if step.bazel and step.bazel.events:
            verb = step.bazel.verb
            in_force = config.rc.flags_in_force(verb, step.line.words)
            flags = arguments.parse(arguments.without_targets(in_force))
            yield [verb, *arguments.words_of(one for one in flags if not is_neutral(one))]
        else:
            yield list(step.argv)


def is_neutral(flag: arguments.Argument) -> bool:
    """Return whether a flag changes no result."""
    # The second comes with cache.dir.
    if portable.is_machines_flag(flag) or (flag.name, flag.value) == ("--remote_download_outputs", "all"):
        return True
    # Streamed output also turns sharding off.
    return flag.name.startswith(_NEUTRAL_FLAGS) and (flag.name, flag.value) != ("--test_output", "streamed")


def _digest(config: Config, value: Any, masker: Masker) -> str:
    # Masked, because a hash of a weak secret gives it away, and a new token changes no result.
    text = json.dumps(masker.data(value), ensure_ascii=False).replace(str(config.output), "${output.dir}")
    text = _portable(text, str(config.checkout.root), config.checkout.commit, config.settings.version.date)
    return digest(text.encode(errors="replace"))


def _portable(text: str, root: str, commit: str | None, date: str | None) -> str:
    for reference, value in (("${host.checkout}", root), ("${commit}", commit), ("${version.date}", date)):
        text = text.replace(value, reference) if value else text
    return text
