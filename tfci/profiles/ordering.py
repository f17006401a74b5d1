"""Turning a list of names into the profiles that apply, in order."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath

from tfci.profiles.catalog import Catalog
from tfci.profiles.file_specs import KINDS, ProfileKind, arch_named
from tfci.profiles.layers import Profile
from tfci.system.machine import HOST_OS, architecture


def split_list(text: str) -> tuple[str, ...]:
    """Split a profile list at commas and spaces. The path of a file keeps its spaces."""
    names: list[str] = []
    for part in (part.strip() for part in text.split(",")):
        names += [part] if os.path.isfile(part) else part.split()
    return tuple(dict.fromkeys(names))


@dataclass(frozen=True)
class ListEntry:
    """A profile, after those of its own kind that it extends."""

    kind: ProfileKind
    chain: list[Profile]

    @property
    def name(self) -> str:
        return self.chain[-1].name

    @property
    def os(self) -> str | None:
        return next((profile.spec.os for profile in reversed(self.chain) if profile.spec.os), None)

    @property
    def arch(self) -> str | None:
        return next((profile.spec.arch for profile in reversed(self.chain) if profile.spec.arch), None)

    def conflict_with(self, other: "ListEntry") -> Profile | None:
        """Return the profile of this entry that declares a conflict with the other, if there is one."""
        names = {PurePath(profile.name).stem for profile in other.chain}
        return next((profile for profile in self.chain if names.intersection(profile.spec.conflicts)), None)


@dataclass
class Ordering:
    """The entries of a profile list, sorted by kind."""

    names: tuple[str, ...]  # A list that gives this ordering.
    entries: list[ListEntry]
    warnings: list[str] = field(default_factory=list)

    @property
    def platform(self) -> ListEntry | None:
        return next((entry for entry in self.entries if entry.kind == "platform"), None)

    @property
    def system(self) -> str:
        """The operating system that the list is for."""
        return (self.platform and self.platform.os) or HOST_OS

    @property
    def arch(self) -> str:
        """The architecture that the list is for."""
        return (self.platform and self.platform.arch) or arch_named(architecture())

    def profiles(self, *, final: bool) -> list[Profile]:
        """Return the profiles that apply before tfci.toml, or after it. A shared parent applies once."""
        profiles = (profile for entry in self.entries for profile in entry.chain)
        unique = {(p.origin.source, p.origin.keys): p for p in profiles if p.spec.final == final}
        return list(unique.values())


def entries_of(chain: list[Profile]) -> list[ListEntry]:
    """Group a chain by kind, with the profile's own entry last. One may bundle a Python and a platform.

    A profile inherits its kind, if its parents agree on one, and it is final if any parent is.
    """
    groups: dict[ProfileKind, list[Profile]] = {}
    for index, profile in enumerate(chain):
        spec = profile.spec
        parents = {above.name: above.spec for above in chain[:index] if above.name in spec.extends}.values()
        parent_kinds = {parent.kind for parent in parents}
        inherited = parent_kinds.pop() if len(parent_kinds) == 1 else None
        kind = spec.kind or inherited or "modifier"
        final = spec.final or not spec.publishes or any(parent.final for parent in parents)
        profile.spec = spec.model_copy(update={"kind": kind, "final": final})
        groups[kind] = [*groups.pop(kind, ()), profile]
    return [ListEntry(kind, profiles) for kind, profiles in groups.items()]


def order(names: Iterable[str], catalog: Catalog, *, use_replacements: bool) -> Ordering:
    """Sort a profile list by kind, and add its conflicts to the catalog's problems."""
    listed = {name: entries_of(catalog.chain(name, "the profile list")) for name in dict.fromkeys(names)}
    if use_replacements:
        listed = _with_replacements(listed, catalog)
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
                origin = profile.origin.at("conflicts")
                catalog.problems.append(
                    f"{origin}: '{one.name}' conflicts with '{other.name}'. Leave one out."
                )
    return ordering


def _with_replacements(listed: dict[str, list[ListEntry]], catalog: Catalog) -> dict[str, list[ListEntry]]:
    """Swap each profile that has `replaced_by`. A profile that only extends one keeps its own settings."""
    everything = [entry for entries in listed.values() for entry in entries]
    kept: dict[str, list[ListEntry]] = {}
    for name, entries in listed.items():
        for profile in (profile for entry in entries for profile in entry.chain):
            for replacement in profile.spec.replaced_by or ():
                theirs = entries_of(catalog.chain(replacement, profile.origin.source))
                if not any(a.conflict_with(b) or b.conflict_with(a) for a in theirs for b in everything):
                    kept.setdefault(replacement, theirs)
        chains = ((entry.kind, [p for p in entry.chain if p.spec.replaced_by is None]) for entry in entries)
        if staying := [ListEntry(kind, chain) for kind, chain in chains if chain]:
            kept.setdefault(name, staying)
    return kept
