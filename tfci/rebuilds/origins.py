"""Finding the line of a profile or of an rc file that gave Bazel a flag or a variable."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.build_events import Option
from tfci.bazel.rc import split_line
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.rebuilds.stored import IMAGE_SETTING


def origins(config: Config, plan: Plan, command: Command, options: Sequence[Option]) -> dict[str, str]:
    """Return where each of a call's flags came from, by its text. A variable has `$` and its name."""
    found = dict.fromkeys(_flags(command.line.words), f"the step '{command.name}'")
    for changes in config.changes.values():
        for change in changes:
            if isinstance(change.value, tuple | list):
                words = [word for word in change.value if isinstance(word, str)]
                found |= dict.fromkeys(_flags(words), _short(config, str(change.origin)))
    found |= dict.fromkeys(_flags(plan.request.arguments), "the command line")
    typed = {flag: found[flag] for flag in _flags(command.line.words)}

    in_use = {option.value: option.text for option in options if option.name == "config"}
    from_files: dict[str, str] = {}
    for place, name, words in _rc_lines(config):
        if name in ("", config.system) or name in in_use:
            chosen = typed.get(in_use.get(name, ""))
            origin = f"{place}, through --config={name} in {chosen}" if chosen else place
            from_files |= dict.fromkeys(_flags(words), origin)
    by_flag = from_files | typed

    wanted = {option.text: by_flag[option.text] for option in options if option.text in by_flag}
    for key, changes in config.changes.items():
        if key.startswith("export.") and changes:
            wanted[f"${key.removeprefix('export.')}"] = _short(config, str(changes[-1].origin))
        elif key == IMAGE_SETTING and changes:
            wanted[key] = _short(config, str(changes[-1].origin))
    wanted |= {f"${name}": f"the step '{command.name}'" for name in command.env}
    return wanted


def _flags(words: Sequence[str]) -> list[str]:
    return [" ".join(one.words) for one in arguments.parse(words) if one.kind == "flag"]


def _rc_lines(config: Config) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each command of the rc files: its place, its config if it has one, and its words."""
    for path in dict.fromkeys(config.rc.files.paths):
        head = ""
        is_continued = False
        for number, line in enumerate((config.checkout.text(str(path)) or "").split("\n"), 1):
            words = split_line(line.strip().removesuffix("\\"))
            if words and not is_continued:
                head, *words = words
            is_continued = line.endswith("\\")
            if words:
                yield f"{_short(config, str(path))}:{number}", head.partition(":")[2], words


def _short(config: Config, place: str) -> str:
    return place.removeprefix(f"{config.checkout.root}{os.sep}").replace(f"{Path.home()}{os.sep}", "~/")
