"""Random shell profiles: what tfci makes of their TOML is what bash made of them."""

import shutil

import pytest

from tfci.features.maintenance.from_shell import conversion
from tfci.profiles.catalog import Catalog
from tfci.workspace.checkout import Checkout

from support.shell_checkouts import (
    ENVS,
    FILES,
    RandomProfiles,
    bash_variables,
    convert_and_delete,
    write_checkout,
)

UNAMES = {"linux_x86": "Linux", "macos_arm64": "Darwin", "windows_x86_2022": "MSYS_NT-10.0"}


def write_profiles(project, seed, modifiers):
    made = RandomProfiles(seed)
    write_checkout(project)
    project.write(f"{ENVS}/py312", "TFCI_PYTHON_VERSION=3.12\n")
    for name in UNAMES:
        project.write(f"{ENVS}/{name}", FILES[f"{ENVS}/linux_x86"])
    project.append(f"{ENVS}/linux_x86", made.profile())
    for name in modifiers:
        project.write(f"{ENVS}/{name}", made.profile())
    project.git("add", "ci")
    shutil.copytree(project.root, project.home / "before")
    return made


def compare_with_bash(project, made, modifiers):
    choice = made.random.choice
    for _ in range(12):
        platform, environ = choice(list(UNAMES)), made.environ()
        chosen = made.random.sample(modifiers, made.random.randint(1, len(modifiers)))
        names = [choice(["py311", "py312"]), platform, *chosen]
        theirs = bash_variables(project.home / "before", names, UNAMES[platform], environ)
        settings = project.compose(",".join(names), **environ).settings
        ours, case = settings.variables(), (names, environ)
        assert list(settings.bazel.args) == theirs["TFCI_BAZEL_COMMON_ARGS"].split(), case
        assert list(settings.docker.args) == theirs["TFCI_DOCKER_ARGS"].split(), case
        for name in made.TEXTS:
            assert ours.get(name, "") == theirs.get(name, ""), (name, case)
        for name in made.SWITCHES:
            assert (ours.get(name) == "1") == (theirs.get(name) == "1"), (name, case)


@pytest.mark.parametrize("seed", range(20))
def test_a_translation_is_right_even_without_the_proof(project, seed):
    modifiers = ["first", "second", "third"]
    made = write_profiles(project, seed, modifiers)
    catalog = Catalog(Checkout(project.root))
    for path, text in conversion.toml_files(catalog, conversion.translate(catalog)).texts.items():
        project.write(path, text.encode())
    shutil.rmtree(project.root / "ci")
    compare_with_bash(project, made, modifiers)


def test_the_proof_accepts_random_profiles(project):
    made = write_profiles(project, 1, ["first"])
    convert_and_delete(project)
    compare_with_bash(project, made, ["first"])
