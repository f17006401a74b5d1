"""From a profile list and overrides to validated settings, or to every mistake at once."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tfci import masking
from tfci.bazel.rc import BazelRc
from tfci.checkout import HOST_OS, Checkout
from tfci.errors import Mistakes, UsageError, did_you_mean
from tfci.profiles import overrides
from tfci.profiles.catalog import BASE, SHELL_DEFAULTS, Catalog, Places
from tfci.profiles.layers import Assignment, Origin, Profile
from tfci.profiles.ordering import Ordering, order
from tfci.profiles.records import JobSpec
from tfci.profiles.resolver import Change, Resolver, explain
from tfci.profiles.settings import KEY_OF_VARIABLE, SETTINGS, Settings, setting
from tfci.profiles.values import GAP

PUBLISHING_SWITCHES = ("staging.enable", "upload.storage", "upload.index", "docker.push")


@dataclass(frozen=True)
class Selection:
    """What the user asked for."""

    profiles: tuple[str, ...]
    sets: tuple[str, ...]
    environ: Mapping[str, str]
    added: tuple[str, ...] = ()  # follow the list, or the project's default list
    may_publish: bool = True


@dataclass(frozen=True)
class Config:
    settings: Settings
    catalog: Catalog
    environ: Mapping[str, str]
    profiles: tuple[str, ...]
    overrides: tuple[str, ...]  # as --set takes them
    system: str
    may_publish: bool
    jobs: Mapping[str, JobSpec]
    history: Mapping[str, list[Change]]
    warnings: tuple[str, ...]
    shell_sets_path: bool

    @property
    def checkout(self) -> Checkout:
        return self.catalog.checkout

    @cached_property
    def rc(self) -> BazelRc:
        return BazelRc(self.checkout.root, self.settings.bazel.startup_args)

    @property
    def output(self) -> Path:
        folder = self.settings.output.dir or SETTINGS["output.dir"].default
        return Path(os.path.abspath(self.checkout.root / os.path.expanduser(folder)))

    @cached_property
    def masker(self) -> masking.Masker:
        return masking.Masker(self.secrets())

    def variables(self) -> dict[str, str]:
        """What commands get. Switches that publish are off where nothing may be, for scripts' sake."""
        off = {} if self.may_publish else {SETTINGS[key].variable: "" for key in PUBLISHING_SWITCHES}
        return self.settings.variables() | {"TFCI_OUTPUT_DIR": str(self.output)} | off

    def secrets(self) -> Iterator[str]:
        yield from masking.in_variables({**self.environ, **self.settings.variables()})
        yield from masking.in_lines(self.rc.lines)
        own_steps = (step for job in self.jobs.values() for step in job.steps)
        for step in (*own_steps, *self.settings.host.setup, *self.settings.wheel.setup):
            yield from masking.in_arguments(
                [*step.bazel, *([step.run] if isinstance(step.run, str) else step.run)]
            )
        for key in self.history:
            # Values that were overridden still show in --explain.
            for value in (change.value for change in self.history[key]):
                if setting(key).form.spelling == "words":
                    words = ["--password" if word == "-p" and "index_args" in key else word for word in value]
                    yield from masking.in_arguments(words)
                elif key == "remote.headers":
                    yield from masking.in_arguments(f"--remote_header={header}" for header in value)
                elif isinstance(value, str):
                    yield from masking.in_variables({setting(key).variable: value})

    def providers(self, key: str) -> list[str]:
        """The profiles that set a key."""
        names = []
        for name in self.catalog.names():
            for profile in self.catalog.chain(name, name):
                text = self.checkout.text(str(profile.script)) or "" if profile.script else ""
                shell = any(
                    line.strip().startswith(f"{setting(key).variable}=") for line in text.splitlines()
                )
                if not profile.forbids_publishing and (
                    shell or any(a.key == key and a.value for a in profile.assignments)
                ):
                    names.append(name)
        return list(dict.fromkeys(names))


def compose(checkout: Checkout, selection: Selection, places: Places | None = None) -> Config:
    catalog = Catalog(checkout, places)
    problems = catalog.problems
    names = (*(selection.profiles or catalog.project.default_profiles), *selection.added)
    ordering = order(names, catalog, may_publish=selection.may_publish)
    given = [*overrides.from_variables(selection.environ), *overrides.from_flags(selection.sets, problems)]
    layers = [
        *catalog.base(),
        *ordering.profiles(final=False),
        catalog.project.settings,
        *ordering.profiles(final=True),
        Profile("overrides", Origin("overrides"), assignments=given),
    ]
    _refuse(layers, _resolver(layers, catalog, ordering, selection))
    references: dict[str, Origin] = {}
    relied_on: set[str] = set()
    if any(layer.script for layer in layers):
        references, relied_on = _read_scripts(layers, catalog, ordering, selection)
    warnings = _check_names(layers, references, relied_on, catalog)

    resolver = _resolver(layers, catalog, ordering, selection)
    settings = resolver.settings()
    _check_needed_configs(layers, resolver, checkout)
    jobs = {}
    for name, table in catalog.project.jobs.items():
        try:
            jobs[name] = JobSpec.model_validate(resolver.expand(table.data))
        except ValueError as error:
            problems += explain(error, table.origin, f"job '{name}'", depth=0)
    if problems or resolver.problems:
        raise Mistakes([*problems, *resolver.problems])
    return Config(
        settings=settings,
        catalog=catalog,
        environ=selection.environ,
        profiles=ordering.names,
        overrides=tuple(map(overrides.as_flag, given)),
        system=ordering.system,
        may_publish=selection.may_publish and not any(entry.forbids_publishing for entry in ordering.entries),
        jobs=jobs,
        history=resolver.history,
        warnings=(*ordering.warnings, *warnings),
        shell_sets_path=any(
            a.key == "export.PATH" for layer in layers if layer.script for a in layer.assignments
        ),
    )


def tensorflow_settings(checkout: Checkout) -> Settings:
    """TensorFlow's data alone, for the commands that fall back on it in any folder."""
    return Resolver(Catalog(checkout).built_in(BASE).assignments, checkout, HOST_OS, {}).settings()


def _resolver(layers: list[Profile], catalog: Catalog, ordering: Ordering, selection: Selection) -> Resolver:
    assignments = (assignment for layer in layers for assignment in layer.assignments)
    return Resolver(assignments, catalog.checkout, ordering.system, selection.environ)


def _refuse(layers: list[Profile], resolver: Resolver) -> None:
    for refusal in (refusal for layer in layers for refusal in layer.refusals):
        if resolver.holds(refusal.condition):
            raise UsageError(refusal.reason, f"This comes from {refusal.condition.origin}.")


def _read_scripts(
    layers: list[Profile], catalog: Catalog, ordering: Ordering, selection: Selection
) -> tuple[dict[str, Origin], set[str]]:
    """Fill in the assignments of the shell files. Returns the variables that they read, and rely on."""
    from tfci.profiles.shell_reader import ShellReader

    winners = (catalog.project.settings, layers[-1])
    pins = [a for layer in winners for a in layer.assignments if not a.append]
    environ = {**selection.environ, "TFCI": ",".join(ordering.names)}
    platform = ordering.platform.name if ordering.platform else ""
    unseen: set[str] = set()
    with ShellReader(catalog.checkout, ordering.system, platform, environ) as shell:
        for index, layer in enumerate(layers):
            if layer.script is None:
                unseen |= {assignment.key for assignment in layer.assignments}
                continue
            so_far = [*layers[:index], replace(layers[-1], assignments=pins)]
            resolver = _resolver(so_far, catalog, ordering, selection)
            pinned = {a.key for a in pins if resolver.holds(a.condition)}
            try:
                found = shell.read(layer.script, _spelt(resolver, unseen), _spelt(resolver, pinned))
            except UsageError as error:
                raise Mistakes([*catalog.problems, error.message]) from None
            # An empty default only declares the name.
            declares = layer.name == SHELL_DEFAULTS
            layer.assignments = [a for a in found if a.value or not declares or a.key not in SETTINGS]
            unseen = unseen if declares else set()
        return shell.references, shell.relied_on


def _spelt(resolver: Resolver, keys: set[str]) -> dict[str, str]:
    return {setting(key).variable: GAP.sub("", setting(key).form.spell(resolver.value(key))) for key in keys}


def _check_names(
    layers: list[Profile], references: dict[str, Origin], relied_on: set[str], catalog: Catalog
) -> list[str]:
    """Note the misspelt TFCI_* names. Returns warnings about those that are only unknown."""

    def unknown(assignments: list[Assignment]) -> dict[str, Origin]:
        return {setting(a.key).variable: a.origin for a in assignments if a.key.startswith("export.TFCI_")}

    *profiles, given = layers
    declaring = (layer for layer in profiles if layer.script is None or layer.name == SHELL_DEFAULTS)
    declared = unknown([assignment for layer in declaring for assignment in layer.assignments])
    in_profiles = references | unknown([assignment for layer in profiles for assignment in layer.assignments])
    assigned = unknown([assignment for layer in layers for assignment in layer.assignments])
    warnings = []
    for name, origin in (in_profiles | unknown(given.assignments)).items():
        if name in declared or name in KEY_OF_VARIABLE:
            continue
        if meant := overrides.misspelling(name, declared, catalog.checkout):
            catalog.problems.append(f"{origin}: unknown variable {name}. Did you mean {meant}?")
        elif name in relied_on and name not in assigned:
            catalog.problems.append(f"{origin}: nothing sets {name}.{did_you_mean(name, KEY_OF_VARIABLE)}")
        elif name not in in_profiles:
            warnings.append(f"Nothing declares {name}; it is passed on as it is.")
    return warnings


def _check_needed_configs(layers: list[Profile], resolver: Resolver, checkout: Checkout) -> None:
    for profile in (layer for layer in layers if layer.needs_config):
        origin = profile.origin.at("needs_config")
        try:
            config = resolver.expand(profile.needs_config)
        except ValueError as error:
            resolver.problems += explain(error, origin, "needs_config")
            continue
        if unset := GAP.search(config):
            resolver.problems.append(
                f"{origin}: '{profile.name}' needs {unset[1]}. Add a profile that sets it."
            )
        elif config not in BazelRc(checkout.root, resolver.value("bazel.startup_args")).configs:
            resolver.problems.append(
                f"{origin}: '{profile.name}' needs the config '{config}', which {checkout.root / '.bazelrc'} "
                f"and its imports do not define. Define it, or leave '{profile.name}' out."
            )
