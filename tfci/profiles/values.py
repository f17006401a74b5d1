"""The types of settings: how each is parsed from text, and rendered again for a shell script."""

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, WithJsonSchema

from tfci.util.units import format_exact_size, parse_date, parse_duration, parse_size

# Stands in a value for a variable or setting that is not set. Only a step that uses the value fails.
UNSET_MARKER = re.compile(r"⟦([\w.]+)⟧")
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("", "0", "false", "no", "off"), False
)

# A project's own values, which `[vars]` declares and `${vars.NAME}` reads.
VARS_PREFIX = "vars."
VarValue = str | tuple[str, ...]


def unset_marker(name: str) -> str:
    """Return the text that stands for an unset reference to `name`."""
    return f"⟦{name}⟧"


class FrozenModel(BaseModel):
    """An immutable model that refuses unknown keys. Its validator is built on first use, to start faster."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


@dataclass(frozen=True)
class Form:
    """How a type is written in a variable, and its name in the manual."""

    label: str
    style: Literal["plain", "size", "words", "json"] = "plain"

    @property
    def is_list(self) -> bool:
        return self.style in ("words", "json")

    def render(self, value: Any) -> str:
        """Return a value as the text of its variable."""
        if value is None or value is False or value == ():
            return ""
        if self.style != "json" and isinstance(value, tuple):
            return " ".join(shlex.quote(w) if not w or re.search(r"""[\s'"]""", w) else w for w in value)
        if self.style == "json":
            items = [
                i.model_dump(mode="json", exclude_defaults=True) if isinstance(i, FrozenModel) else i
                for i in value
            ]
            return json.dumps(items, ensure_ascii=False)
        if self.style == "size":
            return format_exact_size(value)
        if isinstance(value, float):
            return f"{value:f}".rstrip("0").rstrip(".")
        if isinstance(value, Path):
            return value.as_posix()
        return "1" if value is True else str(value)


def split_words(text: str) -> list[str]:
    """Split text at spaces, outside quotes. A backslash is an ordinary letter, as in a Windows path."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise ValueError("a quote is never closed") from None


def split_names(words: Iterable[str]) -> list[str]:
    """Return the variables' names in a list. No name has a comma or a space, so those separate them too."""
    return [name for word in words for name in re.findall(r"[^\s,;]+", word)]


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not text; put it in quotes")
    if "\0" in value:
        raise ValueError("a NUL character cannot be passed to a command")
    return value


def as_text(value: Any) -> str:
    """Return text, a whole number or a boolean as text. A fraction is refused, as 3.10 would become 3.1."""
    if isinstance(value, int):
        return str(value).lower()
    return _text(value)


def is_off(text: str) -> bool:
    """Return whether a text is empty, or is a way to write a switch that is off."""
    return _SWITCH.get(text.strip().lower()) is False


def _switch(value: Any) -> bool:
    try:
        return _SWITCH[str(value).strip().lower()]
    except KeyError:
        raise ValueError(f"{value!r} is not a switch; write 1/0, true/false, yes/no or on/off") from None


def _size(value: Any) -> int | None:
    return None if value in (None, "") else parse_size(str(value))


def _count(value: Any) -> int:
    if not re.fullmatch(r"[0-9]{0,4}", text := str(value).strip()):
        raise ValueError(f"{value!r} is not a whole number below 10000")
    return int(text or 0)


def _date(value: Any) -> str:
    text = str(value).strip()  # TOML reads a bare date as a number or as a date.
    return text and parse_date(text)


def _path(value: Any) -> Path | None:
    if value is None or isinstance(value, Path):
        return value
    return Path(value) if _text(value) else None


def _words(value: Any) -> Any:
    return split_words(value) if isinstance(value, str) else value


def _json(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not value.lstrip().startswith("["):
        return [value] if value else []
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise ValueError("this is not a JSON list") from None


def _matching(pattern: str, what: str) -> BeforeValidator:
    def check(value: Any) -> str:
        text = _text(value).strip()
        if text and not UNSET_MARKER.search(text) and not re.fullmatch(pattern, text):
            raise ValueError(f"'{text}' is not {what}")
        return text

    return BeforeValidator(check)


def _json_types(*types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types)})


String = Annotated[str, BeforeValidator(_text)]
Text = Annotated[String, Form("text")]
Scalar = Annotated[str, BeforeValidator(as_text), _json_types("string", "integer", "boolean")]
Switch = Annotated[
    bool, BeforeValidator(_switch), _json_types("boolean", "string", "integer"), Form("switch")
]
Count = Annotated[int, BeforeValidator(_count), _json_types("integer", "string"), Form("number")]
Size = Annotated[int | None, BeforeValidator(_size), _json_types("string", "integer"), Form("size", "size")]
Duration = Annotated[
    float,
    BeforeValidator(lambda v: parse_duration(str(v))),
    _json_types("string", "number"),
    Form("duration"),
]
Date = Annotated[str, BeforeValidator(_date), _json_types("string", "integer"), Form("date")]
OptionalPath = Annotated[Path | None, BeforeValidator(_path), _json_types("string"), Form("path")]
Words = Annotated[
    tuple[String, ...], BeforeValidator(_words), _json_types("array", "string"), Form("words", "words")
]
PythonVersion = Annotated[
    str,
    _matching(r"3\.[0-9]+(\.[0-9]+)?(t|-[a-z]+)?", "a Python version such as 3.11 or 3.14t"),
    Form("version"),
]
ImageName = Annotated[str, _matching(r"[A-Za-z0-9][\w.:/@-]*", "the name of an image"), Form("image")]
StorageUri = Annotated[
    str,
    _matching(r"gs://[^/\s]+(/.*)?|file:///.+", "a gs://BUCKET/FOLDER or file:///FOLDER address"),
    Form("URI"),
]
RemoteAddress = Annotated[
    str,
    _matching(r"(grpcs?|https?)://\S+|unix:\S+", "a grpc(s)://, http(s):// or unix: address"),
    Form("URI"),
]
EngineName = Annotated[str, _matching(r"auto|docker|podman", "auto, docker or podman"), Form("text")]
Header = Annotated[str, _matching(r"[\w-]+=.*", "a header written as NAME=VALUE")]
FROM_JSON = BeforeValidator(_json)
LIST = Form("list", "json")


def is_var(key: str) -> bool:
    return key.startswith(VARS_PREFIX)


def validate_var(value: Any, *, is_list: bool) -> VarValue:
    """Return a variable's value as text, or as words."""
    if not is_list:
        return as_text(value)
    return tuple(map(as_text, value) if isinstance(value, list) else split_words(as_text(value)))
