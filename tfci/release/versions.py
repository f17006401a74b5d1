"""Reading a project's version from its files, and working out the edits that change it."""

import contextlib
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfci.errors import ConfigErrors, UsageError
from tfci.profiles.specs import VERSION_PARTS, VersionField
from tfci.util.units import parse_date, today
from tfci.workspace.undo import Edit

_BOM = "\ufeff"
_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)(?:[-.]?((?:a|b|rc|dev|post)\d+))?", re.ASCII)


@dataclass(frozen=True)
class ProjectVersion:
    """A version as TensorFlow writes it, such as 2.21.0-rc1."""

    major: str
    minor: str
    patch: str
    suffix: str = ""

    @classmethod
    def parse(cls, text: str) -> "ProjectVersion":
        if not (match := _VERSION.fullmatch(text)):
            raise ValueError(f"'{text}' is not a version; write 2.21.0 or 2.21.0-rc1")
        return cls(match[1], match[2], match[3], f"-{match[4]}" if match[4] else "")

    @property
    def pep440_suffix(self) -> str:
        """The suffix as a wheel writes it: rc1 or .dev20260105."""
        return re.sub(r"^-(?=a|b|rc)", "", re.sub(r"^-(?=dev|post)", ".", self.suffix))

    @property
    def numbers(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"

    @property
    def date(self) -> str:
        """The date of a nightly, and else an empty string."""
        with contextlib.suppress(ValueError):
            return parse_date(self.suffix.lstrip("-.").removeprefix("dev"))
        return ""

    def __str__(self) -> str:
        return self.numbers + self.suffix


def read(root: Path, fields: Sequence[VersionField]) -> ProjectVersion:
    """Read the version from a checkout's files."""
    parts: dict[str, str] = {}
    for field, value in _values(root, fields):
        templates = [field.value] if field.nightly is None else [field.nightly, field.value]
        match = next(
            filter(None, (re.fullmatch(_as_pattern(template), value) for template in templates)), None
        )
        if match:
            parts = match.groupdict() | parts
        elif "{" in field.value:
            raise UsageError(
                f"{root / field.file}: '{value}' does not have the form {field.value}.",
                "Correct that line, or its entry in version.fields.",
            )
    if missing := [name for name in ("major", "minor", "patch") if name not in parts]:
        raise UsageError(
            f"No entry of version.fields holds {{{missing[0]}}}.", "Add it to the `value` of an entry."
        )
    suffix = parts.get("suffix") or re.sub(r"^\.?(?=.)", "-", parts.get("pep440_suffix", ""))
    if "date" in parts:
        suffix = f"-dev{parts['date']}"
    return ProjectVersion(parts["major"], parts["minor"], parts["patch"], suffix)


def variables(root: Path, fields: Sequence[VersionField]) -> dict[str, str]:
    """Return the version as the TF_VER_* variables."""
    version = read(root, fields)
    python = next((value for field, value in _values(root, fields) if field.python), None)
    return {
        "TF_VER_MAJOR": version.major,
        "TF_VER_MINOR": version.minor,
        "TF_VER_PATCH": version.patch,
        "TF_VER_SUFFIX": version.suffix,
        "TF_VER_SHORT": f"{version.major}.{version.minor}",
        "TF_VER_FULL": str(version),
        "TF_VER_PYTHON": python or version.numbers + version.pep440_suffix,
    }


def nightly_date(root: Path, fields: Sequence[VersionField], setting: str) -> str:
    """Return a nightly's date: the setting's, else that of a bump that is in the checkout, else today."""
    return setting or (read(root, fields).date if fields else "") or today()


def nightly(root: Path, fields: Sequence[VersionField], date: str) -> list[Edit]:
    """Return the edits that make the current version a nightly of that date."""
    now = read(root, fields)
    return bump(root, fields, ProjectVersion(now.major, now.minor, now.patch, f"-dev{date}"), date)


def bump(root: Path, fields: Sequence[VersionField], to: ProjectVersion, date: str = "") -> list[Edit]:
    """Return the edits that set the version. Nothing is written."""
    _values(root, fields)
    edits = []
    for path in dict.fromkeys((root / field.file).resolve() for field in fields):
        before = _load(path)
        text = _with_version(before, _fields_in(root, fields, path), to, date)
        if text != before:
            edits.append(Edit(path, _encode(before), _encode(text), by_line=True))
    return edits


def is_nightly_bump(root: Path, fields: Sequence[VersionField], path: Path, committed: str) -> bool:
    """Return whether a file differs from its committed text by a nightly's version alone."""
    own = _fields_in(root, fields, path)
    try:
        now = read(root, fields)
    except UsageError:
        return False
    if not now.date:
        return False
    return _with_version(committed, own, now, now.date).splitlines() == _load(path).splitlines()


def _fields_in(root: Path, fields: Sequence[VersionField], path: Path) -> list[VersionField]:
    return [field for field in fields if (root / field.file).resolve() == path]


def _with_version(text: str, fields: Sequence[VersionField], to: ProjectVersion, date: str) -> str:
    parts = vars(to) | {"pep440_suffix": to.pep440_suffix, "date": date}
    for field in fields:
        template = field.nightly if date and field.nightly is not None else field.value
        for start, end in reversed(list(_spans(text, field.pattern))):
            text = text[:start] + template.format(**parts) + text[end:]
    return text


def _values(root: Path, fields: Sequence[VersionField]) -> list[tuple[VersionField, str]]:
    """Return each field's current text, or raise unless each has exactly one."""
    if not fields:
        raise UsageError(
            f"{root} has neither of TensorFlow's version layouts.",
            "Say where the version is written, with version.fields in tfci.toml.",
        )
    values, problems = [], []
    for field in fields:
        text = _load(root / field.file)
        found = list(dict.fromkeys(text[start:end] for start, end in _spans(text, field.pattern)))
        values += [(field, value) for value in found]
        if len(found) != 1:
            what = (
                f"lines with different values ({', '.join(found[:5])}) match" if found else "no line matches"
            )
            problems.append(f"{root / field.file}: {what} {field.pattern}")
    if problems:
        raise ConfigErrors(problems)
    return values


def _spans(text: str, pattern: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each match's group. Lines are searched singly, so no BOM or CR is in the way."""
    compiled = re.compile(pattern)
    for line in re.finditer(f"[^\r\n{_BOM}]+", text):
        if (match := compiled.search(line[0])) and match[1] is not None:
            yield line.start() + match.start(1), line.start() + match.end(1)


def _as_pattern(template: str) -> str:
    pattern = ""
    for literal, name, _, _ in string.Formatter().parse(template):
        pattern += re.escape(literal)
        if name:
            pattern += f"(?P={name})" if f"<{name}>" in pattern else f"(?P<{name}>{VERSION_PARTS[name]})"
    return pattern


def _load(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.", "Check version.fields.") from None


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
