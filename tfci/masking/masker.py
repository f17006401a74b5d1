"""Replacing known secrets in text, in records, and in output that comes in chunks."""

import dataclasses
import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar, cast
from urllib.parse import quote

from tfci.masking import escapes, heuristics
from tfci.masking.escapes import VisibleText, control_sequences, without_escapes
from tfci.masking.finder import Finder
from tfci.masking.search import SHORTEST, SecretSearch, Span

T = TypeVar("T")
MASK = "***"
_NOT_SECRET = {"true", "false", "none", "null"}
# Metadata for a dataclass field that holds tfci's own words, or names from the checkout.
# A password like "test" must not break those.
UNMASKED = {"unmasked": True}
# A short secret can occur in a hash by chance, and the hash must stay usable.
_HASH = re.compile(r"(sha256:)?[0-9a-f]{40,64}")
_SHORTEST_DISTINCTIVE = 6
_KEY = re.compile(r"(?=[A-Za-z+]{0,15}\d)[A-Za-z\d+]{16}")
# Bazel's JSON, such as its build events and its execution log, has these escaped too.
_BAZEL_JSON = {ord(char): f"\\u{ord(char):04x}" for char in "<>&='"}
_FEW = 16  # For this many secrets, a loop over a short text is quicker than encoding it for a search.

_MOST_ESCAPES_HELD = 16 << 10
_SHORTEST_START = 8  # Less of a secret gives little away, and ends other output by chance.


class Masker:
    """Replaces known secrets with asterisks. A run has one, which is on its plan.

    Its `finder` has the rules for the secrets that turn up later. Its `parent` learns all that it learns.
    `environ` has the names that some of the secrets go by.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        finder: Finder | None = None,
        parent: "Masker | None" = None,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        self.finder = finder or Finder()
        self._parent = parent
        self._environ = environ or {}
        self._texts: frozenset[str] = frozenset()
        self._whole: set[str] = set()  # Those that are no mere line of a longer secret.
        self._search: SecretSearch | None = None
        self._distinctive: Masker | None = None
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Mask these values too from now on."""
        distinct = set(secrets)
        forms = {form for secret in distinct for form in _forms(secret)}
        if not forms <= self._whole:
            self._whole |= forms
            self._distinctive = None
        self._become(self._texts.union(forms, *map(_lines, distinct)))
        if self._parent:
            self._parent.add(distinct)

    def remove(self, harmless: Iterable[str]) -> None:
        """Stop masking these values."""
        self._become(self._texts.difference(*([*_forms(one), *_lines(one)] for one in harmless)))

    def _become(self, texts: frozenset[str]) -> None:
        if texts != self._texts:
            self._texts, self._search, self._distinctive = texts, None, None

    @property
    def is_empty(self) -> bool:
        return not self._texts

    @property
    def secrets(self) -> frozenset[str]:
        """Every text that is masked."""
        return self._texts

    @property
    def search(self) -> SecretSearch:
        """The search for the secrets that are known so far."""
        if self._search is None:
            self._search = SecretSearch(map(_encoded, self._texts))
        return self._search

    def distinctive(self) -> "Masker":
        """Return a masker of the secrets that no file holds by chance, as it would `test` or `1234`.

        A line of a longer secret counts only if it has a key in it, unlike `apiVersion: v1`. A plain secret
        counts after its variable's name, as in a copy of the environment.
        """
        if self._distinctive is None:
            self._distinctive = Masker()
            long = (text for text in self._texts if len(text) >= _SHORTEST_DISTINCTIVE)
            own = (text for text in long if text in self._whole or _KEY.search(text))
            texts = frozenset(text for text in own if not heuristics.is_plain(text))
            self._distinctive._become(texts)
            self._distinctive._whole = set(texts)
            plain = self._texts - texts
            self._distinctive.add(
                f"{name}={value}"
                for name, value in self._environ.items()
                if value in plain and self.finder.is_secret(name, value)
            )
        return self._distinctive

    def part(self, text: str, start: int, end: int) -> str:
        """Return `text[start:end]`, masked even where it has only a part of a secret."""
        data = _encoded(text)
        first, last = (len(_encoded(text[:position])) for position in (start, end))
        spans = self.search.spans(data, VisibleText(data))
        inside = [(max(a, first) - first, min(b, last) - first) for a, b in spans if a < last and b > first]
        return os.fsdecode(_replace_spans(data[first:last], inside)) if inside else text[start:end]

    def text(self, text: str) -> str:
        """Return the text with its secrets masked."""
        if len(self._texts) <= _FEW and "\x1b" not in text:
            for secret in self._texts:  # A plain loop, since this runs for every name of every test case.
                if secret in text:
                    break
            else:
                return text
        data = _encoded(text)
        spans = self.search.spans(data, VisibleText(data))
        return os.fsdecode(_replace_spans(data, spans)) if spans else text

    def data(self, value: T) -> T:
        """Return a deep copy with every string masked. Mask before escaping, which disguises a secret."""
        return cast(T, self._copy(value))

    def _copy(self, value: Any) -> Any:
        if isinstance(value, str):
            if _HASH.fullmatch(value) and value not in self._texts:
                return value
            return self.text(value)
        if value is None or isinstance(value, int | float):
            return value
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            masked = {name: self._copy(getattr(value, name)) for name in _masked_fields(type(value))}
            return dataclasses.replace(value, **masked)
        if isinstance(value, list | tuple):
            return type(value)(map(self._copy, value))
        if isinstance(value, Mapping):
            return {key: self._copy(item) for key, item in value.items()}
        if hasattr(value, "model_copy"):  # A pydantic model.
            return value.model_copy(update=self._copy(dict(value)))
        return value


class MaskedStream:
    """Masks output that comes in chunks, holding back only an ending that could begin a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._held = b""
        self._covered = 0  # This much of what is held is the end of a secret whose mask has been sent.

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return the masked output that is safe to show so far."""
        if self._masker.is_empty and not self._held:
            return chunk
        data, search = self._held + chunk, self._masker.search
        whole = data[: escapes.unfinished_from(data)]
        visible = VisibleText(whole)
        safe = min(len(whole), search.undecided_from(data))
        if whole != data or visible.has_escapes:
            undecided = search.undecided_from(visible.text)
            if undecided < len(visible.text):
                safe = min(safe, visible.raw_position_near_end(undecided))
            safe = escapes.outside_sequence(data, safe)
        masked = self._release(data, visible, safe)
        if len(self._held) > _MOST_ESCAPES_HELD:
            self._drop_endless_escapes()
        return masked

    def finish(self) -> bytes:
        """Return what was held back. If a kill has ended the output inside a secret, its start is masked."""
        data = self._held
        start = self._masker.search.undecided_from(data)
        cut_short = [(start, len(data))] if len(data) - start >= _SHORTEST_START else []
        return self._release(data, VisibleText(data), len(data), cut_short)

    def _release(self, data: bytes, visible: VisibleText, safe: int, also: Iterable[Span] = ()) -> bytes:
        """Return the data before `safe`, masked, and hold the rest."""
        spans = sorted(
            [*(span for span in self._masker.search.spans(data, visible) if span[0] < safe), *also]
        )
        masked = _replace_spans(data[:safe], spans, self._covered)
        self._held = data[safe:]
        self._covered = max([safe, self._covered, *(end for _, end in spans)]) - safe
        return masked

    def _drop_endless_escapes(self) -> None:
        """Keep the held output short, if what may begin a secret is followed only by escape sequences."""
        end = escapes.unfinished_from(self._held)
        text = VisibleText(self._held[:end]).text
        if end - len(text) > _MOST_ESCAPES_HELD:
            self._covered = len(VisibleText(self._held[: self._covered]).text)
            self._held = text + self._held[end:]


def _replace_spans(data: bytes, spans: Iterable[Span], covered: int = 0) -> bytes:
    """Put one mask in place of each run of overlapping spans. The first `covered` bytes have theirs already.

    The colours that were set inside a secret are kept, since they hold for the text after it.
    """
    parts = [control_sequences(data[:covered])]
    for start, end in spans:
        if start >= covered:
            parts += [data[covered:start], MASK.encode()]
        parts.append(control_sequences(data[max(start, covered) : end]))
        covered = max(covered, end)
    return b"".join([*parts, data[covered:]])


@cache
def _masked_fields(record_type: type) -> list[str]:
    return [field.name for field in dataclasses.fields(record_type) if not field.metadata.get("unmasked")]


def _encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # JSON can hold half of a surrogate pair.
        return text.encode(errors="replace")


def _forms(secret: str) -> Iterator[str]:
    """Yield the ways in which a secret can show up in output."""
    # A tool that believes it has a terminal may have coloured the value that a step captured.
    for part in without_escapes(secret).split("\0"):
        value = part.strip()
        if len(value) < SHORTEST or value.lower() in _NOT_SECRET:
            continue
        yield value
        if value.isascii() and value.isalnum():
            continue
        yield from (value.replace("'", "'\"'\"'"), value.replace("'", "'\\''"))  # As shells quote it.
        in_json, in_xml = json.dumps(value)[1:-1], html.escape(value, quote=False)
        yield from (in_json, in_json.translate(_BAZEL_JSON), quote(_encoded(value), safe=""))
        yield from (in_xml, in_xml.replace('"', "&quot;"), html.escape(value))
        yield repr(value)[1:-1]  # As messages quote a value.


def _lines(secret: str) -> Iterator[str]:
    """Yield the lines of a secret that a tool may print on their own."""
    lines = (line.strip() for part in without_escapes(secret).split("\0") for line in part.splitlines())
    return (line for line in lines if len(line) >= 2 * SHORTEST and not line.startswith("-----"))
