"""The types of settings: how each is read from text, and spelt again for a shell script."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, WithJsonSchema

from tfci.units import parse_duration, parse_size, spell_size

# Stands in a value for a variable or setting that is not set. Only a step that uses the value fails.
GAP = re.compile(r"⟦([\w.]+)⟧")
_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("", "0", "false", "no", "off"), False
)


def gap(name: str) -> str:
    return f"⟦{name}⟧"


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


@dataclass(frozen=True)
class Form:
    """How a type is spelt in a variable, and its name in the manual."""

    label: str
    spelling: Literal["plain", "size", "words", "json"] = "plain"

    @property
    def is_list(self) -> bool:
        return self.spelling in ("words", "json")

    def spell(self, value: Any) -> str:
        if value is None or value is False or value == ():
            return ""
        if self.spelling == "words":
            return " ".join(shlex.quote(w) if not w or re.search(r"""[\s'"]""", w) else w for w in value)
        if self.spelling == "json":
            items = [
                i.model_dump(mode="json", exclude_defaults=True) if isinstance(i, Frozen) else i
                for i in value
            ]
            return json.dumps(items, ensure_ascii=False)
        if self.spelling == "size":
            return spell_size(value)
        if isinstance(value, float):
            return f"{value:f}".rstrip("0").rstrip(".")
        return "1" if value is True else value.as_posix() if isinstance(value, Path) else str(value)


def split_words(text: str) -> list[str]:
    """Split at spaces; quotes group. A backslash is an ordinary letter, as in a Windows path."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise ValueError("a quote is never closed") from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not text; put it in quotes")
    if "\0" in value:
        raise ValueError("a NUL character cannot be passed to a command")
    return value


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


def _path(value: Any) -> Path | None:
    return value if value is None or isinstance(value, Path) else Path(value) if _text(value) else None


def _words(value: Any) -> Any:
    return split_words(value) if isinstance(value, str) else value


def _json(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.lstrip().startswith("[") else [value] if value else []
    except (ValueError, RecursionError):
        raise ValueError("this is not a JSON list") from None


def _shaped(pattern: str, what: str) -> BeforeValidator:
    def check(value: Any) -> str:
        text = _text(value).strip()
        if text and not GAP.search(text) and not re.fullmatch(pattern, text):
            raise ValueError(f"'{text}' is not {what}")
        return text

    return BeforeValidator(check)


def _written_as(*types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types)})


Line = Annotated[str, BeforeValidator(_text)]
Text = Annotated[Line, Form("text")]
Switch = Annotated[
    bool, BeforeValidator(_switch), _written_as("boolean", "string", "integer"), Form("switch")
]
Count = Annotated[int, BeforeValidator(_count), _written_as("integer", "string"), Form("number")]
Size = Annotated[int | None, BeforeValidator(_size), _written_as("string", "integer"), Form("size", "size")]
Duration = Annotated[
    float,
    BeforeValidator(lambda v: parse_duration(str(v))),
    _written_as("string", "number"),
    Form("duration"),
]
Place = Annotated[Path | None, BeforeValidator(_path), _written_as("string"), Form("path")]
Words = Annotated[
    tuple[Line, ...], BeforeValidator(_words), _written_as("array", "string"), Form("words", "words")
]
PythonVersion = Annotated[
    str,
    _shaped(r"3\.[0-9]+(\.[0-9]+)?(t|-[a-z]+)?", "a Python version such as 3.11 or 3.14t"),
    Form("version"),
]
Image = Annotated[str, _shaped(r"[A-Za-z0-9][\w.:/@-]*", "the name of an image"), Form("image")]
StorageUri = Annotated[
    str,
    _shaped(r"gs://[^/\s]+(/.*)?|file:///.+", "a gs://BUCKET/FOLDER or file:///FOLDER address"),
    Form("URI"),
]
Endpoint = Annotated[
    str, _shaped(r"(grpcs?|https?)://\S+|unix:\S+", "a grpc(s)://, http(s):// or unix: address"), Form("URI")
]
Header = Annotated[str, _shaped(r"[\w-]+=.*", "a header written as NAME=VALUE")]
AS_JSON = BeforeValidator(_json)
LIST = Form("list", "json")
