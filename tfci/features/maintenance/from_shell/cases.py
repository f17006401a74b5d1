"""Choosing the profile lists and environments that stand for all, since the lists run into millions.

A translated file does nothing but assign, and every variable that it reads is known. So what it assigns
depends only on the platform's system, on the profiles that write what it reads, and on its environment
variables. If both forms of each file agree under every choice and order of those, any list of them agrees.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfci.errors import UsageError
from tfci.features.maintenance.from_shell.draft import Draft
from tfci.features.maintenance.from_shell.translation import ENVS, Translation
from tfci.features.maintenance.from_shell.words import key_of
from tfci.profiles import lost_scripts
from tfci.profiles.catalog import SHELL_DEFAULTS, Catalog
from tfci.profiles.file_specs import KINDS, SYSTEMS
from tfci.profiles.ordering import entries_of
from tfci.profiles.settings import KEY_OF_VARIABLE
from tfci.system.machine import HOST_OS

_MOST_FOR_ONE_PROFILE = 5000
Names = tuple[str, ...]
Variables = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Case:
    """A profile list, and the variables that it is tried with."""

    profiles: Names
    variables: Variables = ()
    use_replacements: bool = False

    def __str__(self) -> str:
        names = ",".join(Path(name).stem if Path(name).is_absolute() else name for name in self.profiles)
        return " ".join([f"-p {names}" if names else "no profile", *(f"{k}={v}" for k, v in self.variables)])


class Cases:
    """The cases for a checkout. `scratch` gets the profiles that stand for hosts of other systems."""

    def __init__(self, catalog: Catalog, translations: Mapping[str, Translation], scratch: Path) -> None:
        self._translations = translations
        chains = {name: catalog.chain(name, name) for name in catalog.names()}
        chains = {
            name: chain
            for name, chain in chains.items()
            if chain
            and not lost_scripts.lost(catalog.checkout, list(lost_scripts.stand_ins_among(catalog, chain)))
        }
        entries = {name: entries_of(chain)[-1] for name, chain in chains.items()}
        pythons, platforms, self._modifiers = (
            [name for name in chains if entries[name].kind == kind] for kind in KINDS
        )
        # The shell files behind each name, and the keys that it writes.
        self._files = {name: [p.name for p in chain if p.script] for name, chain in chains.items()}
        self._writes = {
            name: {one.key for profile in chain for one in profile.assignments}.union(
                *(translations[file].reads for file in self._files[name])
            )
            for name, chain in chains.items()
        }
        self._replaced = {
            name for name in chains if any(p.spec.replaced_by is not None for p in chains[name])
        }
        # The first stands for all where none is read, so it should be one of the checkout's.
        pythons.sort(key=lambda name: name not in translations)
        self._pythons: list[Names] = [*((name,) for name in pythons), ()]
        self._platforms: list[Names] = [*((name,) for name in platforms), ()]
        self._by_system = {entries[name].os or "": (name,) for name in reversed(platforms)}
        for name in ("", *(name for name in platforms if not entries[name].os)):
            self._platforms += self._on_other_hosts(name, scratch)

    def _on_other_hosts(self, name: str, scratch: Path) -> Iterator[Names]:
        """Yield a platform that takes its system from the host, or none, as each other host would have it."""
        for system in (system for system in SYSTEMS if system != HOST_OS):
            path = scratch / f"{name or 'no_platform'}_on_{system}.toml"
            head = {"kind": "platform", "os": system, "extends": [name] if name else []}
            path.write_text(Draft(head).text(), encoding="utf-8")
            self._files[str(path)] = self._files.get(name, [])
            yield (str(path),)

    def all(self) -> list[Case]:
        """Return the cases, the simplest first."""
        cases = [Case((*a, *b)) for a in (*self._pythons[:1], ()) for b in self._platforms]
        for name in self._translations:
            own = list(itertools.islice(self._of_profile(name), _MOST_FOR_ONE_PROFILE + 1))
            if len(own) > _MOST_FOR_ONE_PROFILE:
                raise UsageError(
                    f"{ENVS}/{name} depends on too many other profiles and variables to try them all.",
                    "Split it into several profiles.",
                )
            cases += own
        cases += (Case(names, self._environments(names)[-1]) for names in self._combinations())
        replaced = [
            Case(one.profiles, one.variables, True) for one in cases if self._replaced & {*one.profiles}
        ]
        return list(dict.fromkeys([*cases, *replaced]))

    def _of_profile(self, name: str) -> Iterator[Case]:
        """Yield a profile on every platform, with each choice and order of all that it depends on."""
        keys = self._keys_behind(set().union(*self._translations[name].reads.values()))
        writers = [other for other in self._writes if other != name and self._writes[other] & keys]
        pythons, platforms, own = self._pythons, self._platforms, []
        if (name,) in pythons:
            pythons = [(name,)]
        elif not any((writer,) in pythons for writer in writers):
            pythons = pythons[:1]
        if (name,) in platforms:
            platforms = [one for one in platforms if one and name in self._files[one[0]]]
        if name in self._modifiers:
            own = [name]
        others = [writer for writer in writers if writer in self._modifiers]
        for count in range(len(others) + 1):
            for chosen in itertools.combinations(others, count):
                for modifiers in itertools.permutations((*chosen, *own)):
                    for python, platform in itertools.product(pythons, platforms):
                        names = (*python, *platform, *modifiers)
                        yield from (Case(names, one) for one in self._environments(names, name, writers))

    def _keys_behind(self, keys: set[str]) -> set[str]:
        """Return some keys, and all that they are made from."""
        while True:
            more = keys.union(
                *(one.reads.get(key, ()) for one in self._translations.values() for key in keys)
            )
            if more == keys:
                return keys
            keys = more

    def _combinations(self) -> Iterator[Names]:
        """Yield, for each system, both orders of the modifiers that write one key."""
        for system, platform in self._by_system.items():
            for pair in itertools.permutations(self._modifiers, 2):
                if system and self._writes[pair[0]] & self._writes[pair[1]]:
                    yield (*self._pythons[0], *platform, *pair)

    def _environments(self, names: Names, subject: str = "", writers: Sequence[str] = ()) -> list[Variables]:
        """Return each choice for the variables behind each key of a profile, and last, one with all set."""
        counted = [name for name in names if not subject or name in writers]
        files = {subject, SHELL_DEFAULTS, *(file for name in counted for file in self._files[name])}
        inputs: dict[str, set[str]] = defaultdict(set)
        for translation in (self._translations[file] for file in files if file in self._translations):
            for variable, values in translation.scope.inputs.items():
                # A setting takes only values of its type. A list with a Python needs no second choice of one.
                if variable not in KEY_OF_VARIABLE:
                    inputs[variable] |= {f"/value/of/{variable}", *values}
                elif variable != "TFCI_PYTHON_VERSION" or not any((one,) in self._pythons for one in names):
                    inputs[variable] |= values
        # Variables that meet in no key cannot affect each other, so they need not be tried together.
        reads = self._translations[subject].reads.values() if subject else ()
        groups = [
            sorted(one for one in inputs if key_of(one) in keys) for keys in map(self._keys_behind, reads)
        ]
        found: list[Variables] = [()]
        for group in groups:
            choices = ([(), *(((name, value),) for value in sorted(inputs[name]))] for name in group)
            found += (
                sum(one, ())
                for one in itertools.islice(itertools.product(*choices), _MOST_FOR_ONE_PROFILE + 1)
            )
        all_set = tuple((name, max(values)) for name, values in sorted(inputs.items()) if values)
        return [*(one for one in dict.fromkeys(found) if one != all_set), all_set]
