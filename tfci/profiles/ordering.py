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
    """A profile, after those of its own kind that it extends."""

    kind: Kind
    chain: list[Profile]

    @property
    def name(self) -> str:
        return self.chain[-1].name

    @property
    def os(self) -> str | None:
        return next((profile.os for profile in reversed(self.chain) if profile.os), None)

    @property
    def forbids_publishing(self) -> bool:
        return any(profile.forbids_publishing for profile in self.chain)

    def conflict_with(self, other: "Entry") -> Profile | None:
        names = {PurePath(profile.name).stem for profile in other.chain}
        return next((profile for profile in self.chain if names.intersection(profile.conflicts)), None)


@dataclass
class Ordering:
    names: tuple[str, ...]  # a list that gives this ordering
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
        profiles = (p for entry in self.entries for p in entry.chain if p.final == final)
        unique = {(p.origin.source, p.origin.keys): p for p in profiles}
        return list(unique.values())


def entries_of(chain: list[Profile]) -> list[Entry]:
    """One entry for each kind, the profile's own last: a profile may bundle a Python and a platform."""
    groups: dict[Kind, list[Profile]] = {}
    for at, profile in enumerate(chain):
        parents = {above.name: above for above in chain[:at] if above.name in profile.extends}.values()
        kinds = {parent.kind for parent in parents}
        profile.kind = profile.kind or (kinds.pop() if len(kinds) == 1 else None) or "modifier"
        profile.final = profile.final or profile.forbids_publishing or any(parent.final for parent in parents)
        groups[profile.kind] = [*groups.pop(profile.kind, ()), profile]
    return [Entry(kind, profiles) for kind, profiles in groups.items()]


def order(names: Iterable[str], catalog: Catalog, *, may_publish: bool) -> Ordering:
    listed = {name: entries_of(catalog.chain(name, "the profile list")) for name in dict.fromkeys(names)}
    if not may_publish:
        listed = _replace_publishers(listed, catalog)
    ordering = Ordering(tuple(listed), [])
    for kind in KINDS:
        same = [entry for entries in listed.values() for entry in entries if entry.kind == kind]
        if kind != "modifier":
            if losers := ", ".join(entry.name for entry in same if entry.name != same[-1].name):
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


def _replace_publishers(listed: dict[str, list[Entry]], catalog: Catalog) -> dict[str, list[Entry]]:
    """A profile that only extends such a one keeps its own settings."""
    everything = [entry for entries in listed.values() for entry in entries]
    kept: dict[str, list[Entry]] = {}
    for name, entries in listed.items():
        for profile in (profile for entry in entries for profile in entry.chain):
            for stand_in in profile.replaced_by or ():
                theirs = entries_of(catalog.chain(stand_in, profile.origin.source))
                if not any(a.conflict_with(b) or b.conflict_with(a) for a in theirs for b in everything):
                    kept.setdefault(stand_in, theirs)
        chains = ((entry.kind, [p for p in entry.chain if p.replaced_by is None]) for entry in entries)
        if staying := [Entry(kind, chain) for kind, chain in chains if chain]:
            kept.setdefault(name, staying)
    return kept
