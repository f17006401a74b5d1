"""A TOML profile that is built up in a shell file's order, and its text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfci.features.maintenance.from_shell.conditions import ALWAYS, If

_WIDTH = 100


@dataclass(frozen=True)
class Entry:
    """One setting's value, or what is appended to it."""

    value: Any
    append: bool = False
    comments: tuple[str, ...] = ()


@dataclass
class Block:
    """A [[when]] block, or with no condition, the settings before those."""

    condition: If
    entries: dict[str, Entry] = field(default_factory=dict)


@dataclass
class Draft:
    """The keys that describe a profile, and its settings."""

    head: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=lambda: [Block({})])

    def add(self, key: str, entry: Entry, condition: If) -> None:
        """Add an entry to the first block that has its condition, and that no later block overrules."""
        last = max((at for at, block in enumerate(self.blocks) if key in block.entries), default=0)
        condition = condition or (ALWAYS if last else {})
        block = next((one for one in self.blocks[last:] if one.condition == condition), None)
        if block is None:
            self.blocks.append(block := Block(condition))
        if entry.append and (earlier := block.entries.get(key)):
            comments = (*earlier.comments, *entry.comments)
            entry = replace(earlier, value=[*earlier.value, *entry.value], comments=comments)
        block.entries[key] = entry

    def text(self, table: str = "") -> str:
        """Return the profile as a file, or as a table of tfci.toml."""
        head = [assignment(key, value) for key, value in self.head.items()]
        parts = [head, list(_lines(self.blocks[0]))]
        if table:
            parts = [[f"[{table}]", *head, *parts[1]]]
        for block in self.blocks[1:]:
            heading = f"[[{table}.when]]" if table else "[[when]]"
            parts.append([heading, f"if = {_condition(block.condition)}", *_lines(block)])
        return "\n".join("".join(f"{line}\n" for line in part) for part in parts if part)


def assignment(key: str, value: Any) -> str:
    """Return a line of TOML. A list that is too long for one has a line for each flag and its value."""
    line = f"{key} = {_inline(value)}"
    if len(line) <= _WIDTH or not isinstance(value, list):
        return line
    rows: list[list[Any]] = []
    for item in value:
        if rows and _is_value_of(rows[-1], item):
            rows[-1].append(item)
        else:
            rows.append([item])
    return "\n".join([f"{key} = [", *(f"  {', '.join(map(_inline, row))}," for row in rows), "]"])


def _is_value_of(row: Sequence[Any], item: Any) -> bool:
    flag = str(row[0])
    return len(row) == 1 and flag.startswith("-") and "=" not in flag and not str(item).startswith("-")


def _lines(block: Block) -> Iterator[str]:
    for key, entry in block.entries.items():
        yield from entry.comments
        yield assignment(f"append.{key}" if entry.append else key, entry.value)


def _condition(condition: If) -> str:
    pairs = []
    for key, values in condition.items():
        texts = list(map(_condition if key == "not" else _inline, values))
        pairs.append(f"{key} = {texts[0]}" if len(texts) == 1 else f"{key} = [{', '.join(texts)}]")
    return f"{{ {', '.join(pairs)} }}"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_inline(item)}' for key, item in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return json.dumps(value, ensure_ascii=False)
