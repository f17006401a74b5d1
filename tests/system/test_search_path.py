"""A PATH in the settings that extends the one in force."""

import os

import pytest

from tfci.system import search_path

IMAGES = "/usr/local/bin:/usr/bin:/bin"
SHOW = 'echo "$PATH" >seen'


def shell_profile(project, text):
    project.write("ci/official/envs/ci_default", "TFCI_DOCKER_ENABLE=\n")
    project.write("ci/official/envs/mine", text)


@pytest.mark.docker
def test_export_extends_the_images_path_or_the_hosts(boxed):
    boxed.append("tfci.toml", f'[export]\nPATH = "$PATH:{boxed.root}/my bin"')
    boxed.write("my bin/tool", f"#!/bin/sh\n{SHOW}\n", executable=True)
    boxed.job("job", '{ run = ["tool"] }')
    for profiles, inherited in (([], IMAGES), (["-p", "no_docker"], os.environ["PATH"])):
        for command in (["run", "job", *profiles], ["exec", *profiles, "--", "tool"]):
            boxed.tfci(*command)
            assert boxed.read("seen") == f"{inherited}:{boxed.root}/my bin\n"
            (boxed.root / "seen").unlink()
    assert f"{os.environ['PATH']}:{boxed.root}/my bin" in boxed.tfci("env", "--format=shell").out


@pytest.mark.docker
def test_a_path_without_the_shell_is_no_fault_of_the_engine(boxed):
    boxed.job("job", '{ run = ["/bin/true"] }', '{ run = ["tool"] }')
    assert "not found in the image" in boxed.tfci("run", "job", "--set=export.PATH=/opt", code=127).err


@pytest.mark.docker
def test_a_shell_profile_extends_the_images_path_or_is_told_how(boxed):
    boxed.job("job", SHOW)
    shell_profile(boxed, 'export PATH="/first:$PATH:/opt/my bin"\n')
    boxed.tfci("run", "job", "-p", "mine")
    assert boxed.read("seen") == f"/first:{IMAGES}:/opt/my bin\n"
    shell_profile(boxed, "PATH=/bin:/hosts\n")
    assert 'write PATH="$PATH:FOLDER"' in boxed.tfci("run", "job", "-p", "mine").err
    assert boxed.read("seen") == f"{IMAGES}\n"


def test_a_shell_profile_finds_its_programs_under_an_extended_path(project):
    shell_profile(project, "FOUND=$(basename /a/b)\n")
    assert project.compose("mine", "export.PATH=$PATH:/opt").settings.export["FOUND"] == "b"


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ({}, {"PATH": "$PATH:/step"}, "/image:/step"),
        ({"PATH": "/export:$PATH"}, {"PATH": "${PATH}:/step"}, "/export:/image:/step"),
        ({"PATH": "/export:$PATH"}, {}, "/export:/image"),
        ({"PATH": "/export:$PATH"}, {"PATH": "/$PATHS"}, "/$PATHS"),
    ],
)
def test_a_steps_path_extends_the_exported_one(outer, inner, expected):
    assert search_path.resolved(search_path.layered(outer, inner), "/image") == {"PATH": expected}
