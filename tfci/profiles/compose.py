"""Composing a profile list and overrides into validated settings."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import filterfalse

from tfci.bazel.rc import BazelRc
from tfci.errors import ConfigErrors, UsageError, did_you_mean
from tfci.profiles import lost_scripts, overrides
from tfci.profiles.catalog import BASE, SHELL_DEFAULTS, Catalog, ProfileDirs
from tfci.profiles.config import Config, ProfileSelection
from tfci.profiles.file_specs import KINDS
from tfci.profiles.layers import Assignment, Origin, Profile
from tfci.profiles.ordering import Ordering, order
from tfci.profiles.resolver import ConditionFacts, Resolver, describe_errors
from tfci.profiles.settings import KEY_OF_VARIABLE, SETTINGS, Settings, setting
from tfci.profiles.values import UNSET_MARKER, is_var
from tfci.workspace.checkout import Checkout


def compose(checkout: Checkout, selection: ProfileSelection, dirs: ProfileDirs | None = None) -> Config:
    """Return the configuration that a selection gives, or raise ConfigErrors with all of its problems."""
    catalog = Catalog(checkout, dirs)
    problems = catalog.problems
    names = (*(selection.profiles or catalog.project.spec.default_profiles), *selection.added)
    ordering = order(names, catalog, use_replacements=selection.use_replacements)
    given = overrides.from_variables(selection.environ) if selection.reads_variables else []
    given += overrides.from_flags(selection.sets, problems)
    project_defaults, project_settings = _split_off_vars(catalog.project.settings)
    base = catalog.base()
    layers = [
        *base,
        project_defaults,
        *_with_python_appends_kept(ordering.profiles(final=False)),
        project_settings,
        *ordering.profiles(final=True),
        Profile("overrides", Origin("overrides"), assignments=given),
    ]
    _check_refusals(layers, _resolver(layers, catalog, ordering, selection))
    lost_scripts.check(catalog, base, ordering)
    references: dict[str, Origin] = {}
    relied_on: set[str] = set()
    if any(layer.script for layer in layers):
        references, relied_on = _read_scripts(layers, catalog, ordering, selection)
    warnings = _check_names(layers, references, relied_on, catalog)

    resolver = _resolver(layers, catalog, ordering, selection)
    jobs = {}
    for name, table in catalog.project.jobs.items():
        try:
            jobs[name] = resolver.job(table)
        except ValueError as error:
            problems += describe_errors(error, table.origin, f"job '{name}'", depth=0)
    settings = resolver.settings()
    _check_needed_configs(layers, resolver, checkout)
    if not problems:  # A file that could not be read may declare them.
        _check_vars(layers, resolver, catalog)
    if problems or resolver.problems:
        raise ConfigErrors([*problems, *resolver.problems])
    return Config(
        settings=settings,
        catalog=catalog,
        environ=selection.environ,
        profiles=ordering.names,
        overrides=tuple(map(overrides.as_flag, given)),
        system=ordering.system,
        no_publish_profile=next(
            (layer.name for layer in ordering.profiles(final=True) if not layer.spec.publishes), None
        ),
        jobs=jobs,
        changes=resolver.changes,
        warnings=(*ordering.warnings, *warnings, *overrides.literal_warnings(given)),
        shell_sets_path=any(
            a.key == "export.PATH" for layer in layers if layer.script for a in layer.assignments
        ),
        rerun_date=selection.rerun_date,
    )


def tensorflow_settings(checkout: Checkout) -> Settings:
    """Return TensorFlow's defaults alone, for the commands that fall back on it in any folder."""
    host = Ordering((), [])
    facts = ConditionFacts(checkout, host.system, host.arch, {})
    return Resolver(Catalog(checkout).built_in(BASE).assignments, facts).settings()


def _split_off_vars(project: Profile) -> tuple[Profile, Profile]:
    """Return tfci.toml's `[vars]`, which are defaults under the list, and its settings, which win over it."""
    defaults = [one for one in project.assignments if is_var(one.key)]
    settings = [one for one in project.assignments if not is_var(one.key)]
    return Profile(project.name, project.origin, assignments=defaults), replace(project, assignments=settings)


def _with_python_appends_kept(profiles: list[Profile]) -> list[Profile]:
    """Move what a Python profile appends to a list after the platform, if that may replace the list."""
    pythons, platforms, modifiers = ([one for one in profiles if one.spec.kind == kind] for kind in KINDS)
    replaced = {one.key for platform in platforms for one in platform.assignments if not one.append}
    has_script = any(platform.script for platform in platforms)

    def is_late(assignment: Assignment) -> bool:
        return assignment.append and (has_script or assignment.key in replaced)

    early = [replace(one, assignments=list(filterfalse(is_late, one.assignments))) for one in pythons]
    late = [
        Profile(one.name, one.origin, assignments=list(filter(is_late, one.assignments))) for one in pythons
    ]
    return [*early, *platforms, *late, *modifiers]


def _resolver(
    layers: list[Profile], catalog: Catalog, ordering: Ordering, selection: ProfileSelection
) -> Resolver:
    assignments = (assignment for layer in layers for assignment in layer.assignments)
    facts = ConditionFacts(catalog.checkout, ordering.system, ordering.arch, selection.environ)
    return Resolver(assignments, facts, selection.rerun_date)


def _check_refusals(layers: list[Profile], resolver: Resolver) -> None:
    for refusal in (refusal for layer in layers for refusal in layer.refusals):
        if resolver.holds(refusal.condition):
            raise UsageError(refusal.reason, f"This comes from {refusal.condition.origin}.")


def _read_scripts(
    layers: list[Profile], catalog: Catalog, ordering: Ordering, selection: ProfileSelection
) -> tuple[dict[str, Origin], set[str]]:
    """Fill in the assignments of the shell files, and return the variables that they read and rely on."""
    from tfci.profiles.shell_reader import ShellReader

    winners = (_split_off_vars(catalog.project.settings)[1], layers[-1])
    pins = [a for layer in winners for a in layer.assignments if not a.append]
    environ = {**selection.environ, "TFCI": ",".join(ordering.names)}
    platform = ordering.platform.name if ordering.platform else ""
    unseen = {"output.dir"}  # It has a default, which the scripts leave to the platform.
    with ShellReader(catalog.checkout, ordering.system, platform, environ) as shell:
        for index, layer in enumerate(layers):
            if layer.script is None:
                unseen |= {assignment.key for assignment in layer.assignments}
                continue
            so_far = [*layers[:index], replace(layers[-1], assignments=pins)]
            resolver = _resolver(so_far, catalog, ordering, selection)
            pinned = {a.key for a in pins if resolver.holds(a.condition)}
            try:
                found = shell.read(
                    layer.script, _as_variables(resolver, unseen), _as_variables(resolver, pinned)
                )
            except UsageError as error:
                raise ConfigErrors([*catalog.problems, error.message]) from None
            # An empty default only declares the name.
            declares = layer.name == SHELL_DEFAULTS
            layer.assignments = [a for a in found if a.value or not declares or a.key not in SETTINGS]
            unseen = unseen if declares else set()
        return shell.references, shell.relied_on


def _as_variables(resolver: Resolver, keys: set[str]) -> dict[str, str]:
    return {
        setting(key).variable: UNSET_MARKER.sub("", setting(key).form.render(resolver.value(key)))
        for key in filterfalse(is_var, keys)
    }


def _check_names(
    layers: list[Profile], references: dict[str, Origin], relied_on: set[str], catalog: Catalog
) -> list[str]:
    """Record misspelt TFCI_* names as problems, and return warnings about those that are only unknown."""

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
        if meant := overrides.intended_name(name, declared, catalog.checkout, catalog.reads_scripts):
            catalog.problems.append(f"{origin}: unknown variable {name}. Did you mean {meant}?")
        elif name in relied_on and name not in assigned:
            catalog.problems.append(f"{origin}: nothing sets {name}.{did_you_mean(name, KEY_OF_VARIABLE)}")
        elif name not in in_profiles:
            warnings.append(f"Nothing declares {name}; it is passed on as it is.")
    return warnings


def _check_vars(layers: list[Profile], resolver: Resolver, catalog: Catalog) -> None:
    """Record the `[vars]` that are read or overridden but that no file declares, as they may be misspelt."""
    *files, given = layers
    overridden = {one.key: one.origin for one in given.assignments if is_var(one.key)}
    read = resolver.vars_read
    doubtful = {key: origin for key, origin in read.items() if origin and key not in overridden}
    doubtful |= {key: origin for key, origin in overridden.items() if key not in read}
    declared = _declared_vars(files)
    if doubtful.keys() - declared:
        # A catalog of its own, because the faults of a profile that is not in the list do not matter.
        other = Catalog(catalog.checkout, catalog.dirs)
        profiles = (profile for name in other.names() for profile in other.chain(name, name))
        declared |= _declared_vars(profiles)
    for key, origin in doubtful.items():
        if key not in declared:
            advice = did_you_mean(key, declared) or " Give it a default under [vars] in tfci.toml."
            resolver.problems.append(f"{origin}: nothing declares {key}.{advice}")


def _declared_vars(profiles: Iterable[Profile]) -> set[str]:
    return {one.key for profile in profiles for one in profile.assignments if is_var(one.key)}


def _check_needed_configs(layers: list[Profile], resolver: Resolver, checkout: Checkout) -> None:
    for profile in (layer for layer in layers if layer.spec.needs_config):
        origin = profile.origin.at("needs_config")
        try:
            config = resolver.expand(profile.spec.needs_config, origin)
        except ValueError as error:
            resolver.problems += describe_errors(error, origin, "needs_config")
            continue
        if unset := UNSET_MARKER.search(config):
            resolver.problems.append(
                f"{origin}: '{profile.name}' needs {unset[1]}. Add a profile that sets it."
            )
        elif config not in BazelRc(checkout.root, resolver.value("bazel.startup_args")).configs:
            resolver.problems.append(
                f"{origin}: '{profile.name}' needs the config '{config}', which {checkout.root / '.bazelrc'} "
                f"and its imports do not define. Define it, or leave '{profile.name}' out."
            )
