"""Translating one shell profile into TOML, command by command. What is not understood is a problem."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfci.features.maintenance.from_shell import conditions
from tfci.features.maintenance.from_shell.conditions import If
from tfci.features.maintenance.from_shell.draft import Draft, Entry
from tfci.features.maintenance.from_shell.words import Scope, Untranslatable, command_in, key_of
from tfci.profiles.catalog import SHELL_DEFAULTS, Catalog
from tfci.profiles.file_specs import ProfileSpec
from tfci.profiles.settings import SETTINGS, setting
from tfci.profiles.shell_syntax import ShellCommand, split_commands
from tfci.util.files import read_text
from tfci.workspace.checkout import SHELL_CI

ENVS = f"{SHELL_CI}/envs"
_ASSIGNMENT = re.compile(r"(?s)([A-Za-z_]\w*)(\+?)=(.*)")
_SOURCED = re.compile(rf"(?:\./|\$\{{?TFCI_GIT_DIR\}}?/)?{ENVS}/([^/]+)|\$\{{BASH_SOURCE%/\*\}}/([^/]+)")
_HOST_PROGRAMS = ("netsh", "powershell")
_LICENCE = re.compile(r"(?s)\A(?:#!.*?\n)?# Copyright(?:[^\n]*\n#)*? ={20,}\n")


class Translation:
    """The TOML for a shell profile, and what the proof must know of how it depends on others."""

    def __init__(self, catalog: Catalog, name: str, defaults: Mapping[str, str | None]) -> None:
        self.name = name
        self.draft = Draft(_head(_spec(catalog, name)) if name != SHELL_DEFAULTS else {})
        self.scope = Scope(dict(defaults))
        self.problems: list[str] = []
        self.reads: dict[str, set[str]] = defaultdict(set)  # The keys that each key is made from.
        self.switched_on: dict[str, str] = {}  # Where a variable that is no setting becomes 1.
        self._catalog = catalog
        self._files: list[str] = []
        self._commands: deque[ShellCommand] = deque()
        self._condition: If = {}
        self._tested: set[str] = set()
        self._comments: tuple[str, ...] = ()
        self._message = ""
        self._read(name)
        for key, value in self.scope.mirrors.items():
            self.draft.add(key, Entry(value), {})

    def _read(self, name: str) -> None:
        text = read_text(self._catalog.shell_dir / name)
        text = _LICENCE.sub(lambda found: "\n" * found[0].count("\n"), re.sub(r"(?m)[ \t]+$", "", text))
        outer, self._commands = self._commands, deque(split_commands(text))
        self._files.append(name)
        self._run_until(lambda _: False)
        self._files.pop()
        self._commands = outer

    def _place(self, command: ShellCommand) -> str:
        return f"{ENVS}/{self._files[-1]}:{command.line}"

    def _run_until(self, is_last: Callable[[ShellCommand], bool]) -> None:
        """Translate commands, up to one that ends the block. A problem does not hide those after it."""
        while self._commands and not is_last(self._commands[0]):
            command = self._commands.popleft()
            self._comments += command.comments
            try:
                self._command(command)
            except Untranslatable as error:
                self.problems.append(f"{self._place(command)}: {error}.")
                self._skip_rest_of(command)

    def _skip_rest_of(self, command: ShellCommand) -> None:
        """Drop the rest of a compound command that could not be translated."""
        depth = _nesting(command) or int(command.words[-1:] == ("{",))
        while self._commands and (depth > 0 or command.end in ("&&", "||", "|")):
            command = self._commands.popleft()
            depth += _nesting(command)

    def _command(self, command: ShellCommand) -> None:
        self.scope.reads = set(self._tested)
        match command.words:
            case [] | [":"] | ["true"]:
                pass
            case ["if", "!", "grep", *_, config, ".bazelrc"] if not self._condition:
                self._needed_config(config)
            case ["if", *_]:
                self._if(command)
            case ["case", word, "in", *first]:
                if first:
                    self._commands.appendleft(replace(command, words=tuple(first)))
                self._case(word)
            case _ if command.end not in ("\n", ";", ";;"):
                raise Untranslatable(f"TOML has nothing for `{command.end or command.words[-1][:40]}`")
            case ["source" | ".", path]:
                self._source(path)
            case ["echo", *words] if _only_prints(words):
                self._message = " ".join(word.strip("\"'") for word in words if word != ">&2")
            case ["cat", "<<"]:
                pass
            case ["exit", code] if code != "0" and self._condition:
                self._add("refuse", self._message or f"The profile '{self.name}' does not allow this.")
            case [program, *_] if program.removesuffix(".exe") in _HOST_PROGRAMS:
                self._add_step(command.words, {})
            case ["export", *words] | [*words] if all(map(_ASSIGNMENT.fullmatch, words)):
                for word in words:
                    self._assign(word, self._place(command))
            case _:
                raise Untranslatable(f"TOML has nothing for the command `{' '.join(command.words)[:60]}`")

    def _needed_config(self, config: str) -> None:
        """Translate a search of .bazelrc that only says why it failed, and exits."""
        body = [one.words[:1] for one in self._commands]
        end = body.index(("fi",)) if ("fi",) in body else 0
        if not end or body[end - 1] != ("exit",) or set(body[: end - 1]) - {("then",), ("echo",), ("cat",)}:
            raise Untranslatable("a search of .bazelrc may only guard an `exit`")
        self.draft.head["needs_config"] = self.scope.text(config).replace(":-}", "}")
        self.reads["needs_config"] |= self.scope.reads
        self._comments = ()
        for _ in range(end + 1):
            self._commands.popleft()

    def _if(self, command: ShellCommand) -> None:
        earlier: list[If] = []
        while command.words != ("fi",):
            own: If = {}
            if command.words[0] != "else":
                words = list(command.words[1:])
                while self._commands and (following := self._commands.popleft()).words != ("then",):
                    words += [command.end, *following.words]
                    command = following
                own = self.scope.test(words or [""])
            self._branch(own, earlier, lambda one: one.words[:1] in (("elif",), ("else",), ("fi",)))
            if not self._commands:
                raise Untranslatable("this `if` has no `fi`")
            command = self._commands.popleft()

    def _case(self, word: str) -> None:
        earlier: list[If] = []
        while self._commands and self._commands[0].words != ("esac",):
            patterns: list[str] = []
            while self._commands:
                command = self._commands.popleft()
                patterns += command.words
                if command.end != "|":
                    break
            is_default = "*" in patterns
            own = {} if is_default else conditions.any_of(*(self.scope.matches(word, p) for p in patterns))
            # The last command of an arm carries its `;;`, so an empty one is put there to stop at.
            ends = (at for at, one in enumerate(self._commands) if one.end == ";;" or one.words == ("esac",))
            if (end := next(ends, None)) is None:
                break
            if command.end != ")" or any(one.words[:1] == ("case",) for one in list(self._commands)[:end]):
                raise Untranslatable("tfci cannot follow this `case`")
            stop = ShellCommand(0, (), "")
            self._commands.insert(end + (self._commands[end].end == ";;"), stop)
            self._branch(own, earlier, stop.__eq__)
            if self._commands:
                self._commands.popleft()
        if not self._commands:
            raise Untranslatable("this `case` has no `esac`")
        self._commands.popleft()

    def _branch(self, own: If, earlier: list[If], is_last: Callable[[ShellCommand], bool]) -> None:
        """Translate a branch that is taken if its own condition holds, and no earlier one does."""
        outer, tested, values = self._condition, self._tested, dict(self.scope.values)
        rivals = [one for one in earlier if conditions.all_of(own, one) != conditions.on_systems([])]
        not_earlier = conditions.negation(conditions.any_of(*rivals)) if rivals else {}
        self._condition, self._tested = conditions.all_of(outer, not_earlier, own), set(self.scope.reads)
        self._message = ""
        self._run_until(is_last)
        self.scope.reads, self._condition, self._tested = self._tested, outer, tested
        self.scope.values = {
            name: value if values.get(name) == value else None for name, value in self.scope.values.items()
        }
        earlier.append(own)

    def _source(self, path: str) -> None:
        found = _SOURCED.fullmatch(path.replace('"', ""))
        name = found and (found[1] or found[2])
        if not name or not (self._catalog.shell_dir / name).is_file():
            raise Untranslatable(f"{path} is no profile in {ENVS}")
        if name in self._files:
            raise Untranslatable(f"{name} is sourced in a cycle")
        is_first = len(self._files) == 1 and not (
            self._condition or self.reads or "extends" in self.draft.head
        )
        kinds = {_spec(self._catalog, one).kind for one in (name, self.name)}
        own = self.draft
        # A list may have a modifier and also one that sources it, and `extends` would apply it only once.
        if is_first and kinds in ({"python"}, {"platform"}):
            own.head["extends"], self.draft = name, Draft()
        self._read(name)
        self.draft = own

    def _assign(self, word: str, place: str) -> None:
        name, plus, value = re.split(r"(\+?)=", word, maxsplit=1)
        key = key_of(name)
        form = setting(key).form
        if (text := command_in(value)) and text.split()[0].removesuffix(".exe") in _HOST_PROGRAMS:
            [call, *more] = split_commands(text)
            if more or key in SETTINGS or plus:
                raise Untranslatable(f"TOML has nothing for `{word[:60]}`")
            self._add_step(call.words, {"capture": name})
            value = f"{{{{{name}}}}}"
        value = f'"${{{name}}}"{value}' if plus else value
        appended = re.fullmatch(rf'(?s)"\$(?:{name}|\{{{name}(?::-)?\}})((?:"")? .*)', value)
        if appended and form.style == "words":
            self._add(key, self.scope.split(self.scope.text('"' + appended[1], name)), append=True)
            return
        text = self.scope.text(value, name)
        if key not in SETTINGS:
            self.scope.values[name] = text
            if text == "1":
                self.switched_on[name] = place
        if self.name == SHELL_DEFAULTS and key in SETTINGS and not text:
            self._comments = ()  # It only declares the name.
        else:
            self._add(key, self.scope.split(text) if form.style == "words" else _typed(key, text))

    def _add_step(self, words: Sequence[str], more: dict[str, str]) -> None:
        run = [words[0].removesuffix(".exe"), *map(self.scope.text, words[1:])]
        self._add("host.setup", [{"run": run, "host": True, **more}], append=True)

    def _add(self, key: str, value: Any, *, append: bool = False) -> None:
        self.draft.add(key, Entry(value, append, self._comments), self._condition)
        self.reads[key] |= self.scope.reads
        self._comments = ()


def _spec(catalog: Catalog, name: str) -> ProfileSpec:
    chain = catalog.chain(name, name) if name != SHELL_DEFAULTS else []
    return chain[-1].spec if chain else ProfileSpec.model_construct()


def _head(spec: ProfileSpec) -> dict[str, Any]:
    """Return what a shell file could not say of itself, and tfci took from its name."""
    keys = ("description", "kind", "os", "arch", "conflicts", "final", "publishes", "replaced_by")
    return {
        key: getattr(spec, key) for key in keys if getattr(spec, key) != ProfileSpec.model_fields[key].default
    }


def _typed(key: str, text: str) -> Any:
    form = setting(key).form
    if form.label == "switch" and text in ("", "0", "1"):
        return text == "1"
    return int(text) if form.label == "number" and text.isdecimal() else text


def _only_prints(words: Sequence[str]) -> bool:
    return not any(re.search(r"\$\(|`|^\d*[<>](?!&2)|^&>|^[^\"']+>(?!&2)", word) for word in words)


def _nesting(command: ShellCommand) -> int:
    """Return 1 for a command that opens a block, and -1 for one that closes it."""
    first = command.words[0] if command.words else ""
    return (first in ("if", "case", "for", "while", "until")) - (first in ("fi", "esac", "done", "}"))
