"""From a list of names to the profiles that apply, in order."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath

from tfci.checkout import HOST_OS
from tfci.profiles.catalog import Catalog
from tfci.profiles.layers import KINDS, Kind, Profile


def split_list(text: str) -> tuple[str, ...]:
    """Commas or spaces separate, but the path of a file keeps its spaces."""
    parts = (part.strip() for part in text.split(","))
    names = (name for part in parts for name in ([part] if os.path.isfile(part) else part.split()))
    return tuple(dict.fromkeys(names))


@dataclass(frozen=True)
class Entry:
    """A listed profile, after all that it extends."""

    chain: list[Profile]

    @property
    def name(self) -> str:
        return self.chain[-1].name

    @property
    def kind(self) -> Kind:
        return next((profile.kind for profile in reversed(self.chain) if profile.kind), "modifier")

    @property
    def os(self) -> str | None:
        return next((profile.os for profile in reversed(self.chain) if profile.os), None)

    @property
    def forbids_publishing(self) -> bool:
        return any(profile.forbids_publishing for profile in self.chain)

    @property
    def is_final(self) -> bool:
        return self.forbids_publishing or any(profile.final for profile in self.chain)

    def conflict_with(self, other: "Entry") -> Profile | None:
        names = {PurePath(profile.name).stem for profile in other.chain}
        return next((profile for profile in self.chain if names.intersection(profile.conflicts)), None)


@dataclass
class Ordering:
    entries: list[Entry]
    warnings: list[str] = field(default_factory=list)

    @property
    def platform(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.kind == "platform"), None)

    @property
    def system(self) -> str:
        return (self.platform and self.platform.os) or HOST_OS

    def profiles(self, *, final: bool) -> list[Profile]:
        """Those that apply before the project file, or after it. A shared parent applies once."""
        chains = (entry.chain for entry in self.entries if entry.is_final == final)
        unique = {(p.origin.source, p.origin.keys): p for chain in chains for p in chain}
        return list(unique.values())


def order(names: Iterable[str], catalog: Catalog, *, may_publish: bool) -> Ordering:
    entries = _entries(names, catalog, "the profile list")
    if not may_publish:
        entries = _replace_publishers(entries, catalog)
    ordering = Ordering([])
    for kind in KINDS:
        same = [entry for entry in entries if entry.kind == kind]
        if kind != "modifier" and len(same) > 1:
            losers = ", ".join(entry.name for entry in same[:-1])
            ordering.warnings.append(
                f"The list has more than one {kind} profile: {same[-1].name} wins over {losers}."
            )
            same = same[-1:]
        ordering.entries += same
    for one in ordering.entries:
        for other in ordering.entries:
            if other is not one and (profile := one.conflict_with(other)):
                place = profile.origin.at("conflicts")
                catalog.problems.append(
                    f"{place}: '{one.name}' conflicts with '{other.name}'. Leave one out."
                )
    return ordering


def _entries(names: Iterable[str], catalog: Catalog, asked_by: str) -> list[Entry]:
    return [Entry(chain) for name in dict.fromkeys(names) if (chain := catalog.chain(name, asked_by))]


def _replace_publishers(entries: list[Entry], catalog: Catalog) -> list[Entry]:
    kept: dict[str, Entry] = {}
    for entry in entries:
        stand_ins = entry.chain[-1].replaced_by
        if stand_ins is None:
            kept.setdefault(entry.name, entry)
            continue
        for stand_in in _entries(stand_ins, catalog, entry.chain[-1].origin.source):
            if not any(other.conflict_with(stand_in) or stand_in.conflict_with(other) for other in entries):
                kept.setdefault(stand_in.name, stand_in)
    return list(kept.values())
