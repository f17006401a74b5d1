"""Converting a checkout: translate, prove, and only then write."""

import codecs
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from tfci.errors import ConfigErrors, UsageError
from tfci.features.maintenance import first_files
from tfci.features.maintenance.from_shell.cases import Cases
from tfci.features.maintenance.from_shell.draft import Draft, Entry
from tfci.features.maintenance.from_shell.inventory import Inventory, take_inventory
from tfci.features.maintenance.from_shell.proof import Proof, Side, prove
from tfci.features.maintenance.from_shell.translation import ENVS, Translation
from tfci.features.maintenance.from_shell.view import make_view
from tfci.jobs import script_steps
from tfci.jobs.registry import BUILT_IN
from tfci.profiles import lost_scripts
from tfci.profiles.catalog import BASE, SHELL_DEFAULTS, Catalog, ProfileDirs, is_toml, searches_scripts
from tfci.profiles.compose import tensorflow_settings
from tfci.profiles.settings import KEY_OF_VARIABLE, SETTINGS
from tfci.profiles.values import VARS_PREFIX, is_var
from tfci.workspace import git
from tfci.workspace.checkout import PROJECT_FILE, SHELL_CI, Checkout


@dataclass(frozen=True)
class Conversion:
    """What was written, and what is then left for the user."""

    profiles: list[str]
    was_new: bool  # There was no tfci.toml before.
    ignored: list[str]  # The new files that git ignores.
    proof: Proof
    inventory: Inventory


def convert(checkout: Checkout, environ: Mapping[str, str], say: Callable[[str], None]) -> Conversion:
    """Write the TOML that takes the scripts' place, or raise and write nothing."""
    with tempfile.TemporaryDirectory(prefix="tfci-") as folder:
        scratch = Path(folder).resolve()
        # The result is for everyone, so this user's profiles and variables have no part in it.
        catalog = Catalog(checkout, replace(ProfileDirs.of(checkout), user=scratch / "none"))
        _check_checkout(catalog)
        translations = translate(catalog)
        inputs = {name for one in translations.values() for name in one.scope.inputs}
        environ = {k: v for k, v in environ.items() if not k.startswith(("TFCI", "TF_")) and k not in inputs}
        files = toml_files(catalog, translations)
        written = {path: text.encode() for path, text in files.texts.items()}
        written.update([files.edit] if files.edit else [])
        own = [checkout.text(str(path)) or "" for path in catalog.dirs.project.glob("*.toml")]
        inventory = take_inventory(catalog, translations, [*own, *(one.decode() for one in written.values())])

        deleted = [checkout.root / name for name in inventory.deletable]
        view = make_view(checkout, scratch / "checkout", written, deleted)
        cases = Cases(catalog, translations, scratch).all()
        say(
            f"Comparing the plans with and without the scripts, in {len(cases)} cases. This can take minutes."
        )
        after = Side(view, replace(ProfileDirs.of(view), user=catalog.dirs.user))
        proof = prove(Side(checkout, catalog.dirs), after, cases, environ, inventory.deletable)
    profiles = [name for name in translations if name != SHELL_DEFAULTS]
    if problems := [*proof.differences.values(), *_never_valid(profiles, proof)]:
        _give_up(problems)
    first_files.write(files)
    is_ignored = (path for path in written if checkout.repository and git.is_ignored(checkout.root, path))
    ignored = [path.relative_to(checkout.root).as_posix() for path in is_ignored]
    return Conversion(profiles, files.edit is None, ignored, proof, inventory)


def _give_up(problems: list[str]) -> NoReturn:
    raise UsageError(ConfigErrors(problems).message, "Nothing was written. Change that, and run this again.")


def _check_checkout(catalog: Catalog) -> None:
    checkout = catalog.checkout
    if catalog.problems:
        raise ConfigErrors(catalog.problems)
    if not catalog.reads_scripts:
        raise UsageError(f"This checkout is converted already: its {PROJECT_FILE} has reads_scripts = false.")
    needed = lost_scripts.searched_files(catalog.built_in(BASE))
    is_borrowed = not checkout.has_shell_ci and not lost_scripts.lost(checkout, needed)
    if is_borrowed or catalog.project.spec.base == "none":
        raise UsageError(
            f"This checkout uses no {SHELL_CI} to convert.", "For a new project, run `tfci init`."
        )
    if "reads_scripts" in catalog.project.spec.model_fields_set:
        raise UsageError(f"{PROJECT_FILE} says reads_scripts = true.", "Take that line out.")
    if missing := [name for name in needed if not (checkout.root / name).is_file()]:
        raise lost_scripts.lost_error(missing)


def translate(catalog: Catalog) -> dict[str, Translation]:
    """Translate every shell profile, or raise with all that stands in the way."""
    paths = sorted(path for path in catalog.shell_dir.glob("[!.]*") if path.is_file())
    # A README is no profile.
    names = [path.name for path in paths if path.suffix != ".md" and not is_toml(path.name)]
    for name in names:
        if name in catalog.project.profiles or (catalog.dirs.project / f"{name}.toml").exists():
            raise UsageError(
                f"The project has a TOML profile '{name}' already, which hides {ENVS}/{name}.",
                "Give one of the two another name, or delete it.",
            )
    if private := list(_private_profiles(catalog, names)):
        _give_up(private)
    defaults = Translation(catalog, SHELL_DEFAULTS, {})
    translations = {
        name: defaults if name == SHELL_DEFAULTS else Translation(catalog, name, defaults.scope.values)
        for name in names
    }
    problems = [problem for one in translations.values() for problem in one.problems]
    switches = _unknown_switches(catalog)
    for translation in translations.values():
        for name in translation.switched_on.keys() & switches:
            place = translation.switched_on[name]
            problems.append(f"{place}: {name} asks {switches[name]} for a step that tfci cannot do.")
    steps = (
        line for job in (*BUILT_IN, "bisect") for line in script_steps.unknown_steps(catalog, job, "macos")
    )
    problems += {line.partition(", which")[0]: line for line in steps}.values()
    if problems:
        _give_up(problems)
    return translations


def _private_profiles(catalog: Catalog, names: list[str]) -> Iterator[str]:
    """Name the profiles that are only this user's. One may hold a secret, and its TOML would be committed."""
    checkout = catalog.checkout
    for name in names:
        path = (catalog.shell_dir / name).resolve()
        if not path.is_relative_to(checkout.root):
            yield f"{ENVS}/{name} is a link out of the checkout, but its TOML would be shared. Move it away."
        elif checkout.repository and not git.is_tracked(checkout.root, path):
            yield f"{ENVS}/{name} is not in git, but its TOML would be shared. Add it, or move it away."


def _unknown_switches(catalog: Catalog) -> dict[str, str]:
    """Return the switches that the scripts read and that tfci lacks, each with such a script."""
    return {
        name: script
        for job in BUILT_IN
        for script in script_steps.scripts_of(job, "macos")
        for name in script_steps.SWITCH.findall(catalog.checkout.text(script) or "")
        if name not in KEY_OF_VARIABLE
    }


def toml_files(catalog: Catalog, translations: Mapping[str, Translation]) -> first_files.FirstFiles:
    """Return a file for each profile, and tfci.toml. One that exists keeps its text, between new lines."""
    files, path = first_files.FirstFiles(), catalog.dirs.project_file
    for name, translation in translations.items():
        if name != SHELL_DEFAULTS:
            files.texts[catalog.dirs.project / f"{name}.toml"] = translation.draft.text()
    head = "" if catalog.project.spec.base else f'base = "{BASE}"\n'
    head += f"reads_scripts = false  # This file and .tfci/ take the place of the scripts of {SHELL_CI}.\n\n"
    defaults = _defaults(catalog, translations[SHELL_DEFAULTS].draft)
    tail = f"# This lies under every profile list.\n{defaults.text(f'profiles.{SHELL_DEFAULTS}')}"
    if path.is_file():
        old = path.read_bytes()
        mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
        newline = "\r\n" if b"\r\n" in old else "\n"
        first, last = (text.replace("\n", newline).encode() for text in (head, f"\n\n{tail}"))
        files.edit = path, mark + first + old.removeprefix(mark).rstrip() + last
    else:
        files.texts[path] = f"format = 1\n{head}{tail}"
    for new in files.texts:
        first_files.check_free(new, "Move it aside.")
    return files


def _defaults(catalog: Catalog, draft: Draft) -> Draft:
    """Complete `ci_default` with all that tfci found in the scripts, and drop what tfci has by itself."""
    base = catalog.built_in(BASE).assignments
    entries = draft.blocks[0].entries
    for key in SETTINGS.keys() & entries.keys() - {one.key for one in base}:
        if entries[key].value == SETTINGS[key].default:
            del entries[key]
    found = tensorflow_settings(catalog.checkout).vars
    searched = {one.key for one in base if searches_scripts(one.condition)}
    comments: tuple[str, ...] = ("# What the scripts did. tfci's envs/tensorflow.toml explains each.",)
    for key in dict.fromkeys(one.key for one in base if is_var(one.key) and one.key in searched):
        value = found[key.removeprefix(VARS_PREFIX)]
        typed = value == "true" if value in ("true", "false") else value
        draft.add(key, Entry(typed, comments=comments), {})
        comments = ()
    for name, script in _unknown_switches(catalog).items():
        reason = (
            f"{name} asked {Path(script).name} for a step that tfci cannot do. Set it to 0 to go without."
        )
        draft.add("refuse", Entry(reason), {f"env.{name}": ["1"]})
    return draft


def _never_valid(profiles: list[str], proof: Proof) -> Iterator[str]:
    """Name the profiles of which nothing could be shown, since every list with one is refused."""
    compared = {name for names in proof.lists for name in names}
    for name in profiles:
        if name not in compared and not proof.differences:
            reason = proof.refusals.get(name, "it needs a config that .bazelrc lacks.")
            yield f"{ENVS}/{name}: no list with this profile is valid: {reason}"
