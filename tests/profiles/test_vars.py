"""A project's own values, and the conditions that read them."""

import pytest

from tfci.errors import ConfigErrors

PROJECT = """
    [vars]
    x64 = false
    cases = 25
    flavour = "default"
    targets = ["//a:all"]

    [profiles.wide]
    vars.x64 = true
    append.vars.targets = ["//b c:all"]

    [jobs.test]
    steps = [
      { bazel = ["test", "--test_env=X64=${vars.x64}", "--test_env=N=${vars.cases}", "${vars.targets}"] },
    ]
"""


@pytest.fixture
def project(project):
    project.write("tfci.toml", PROJECT)
    return project


def words(project, *args):
    [step] = project.plan("test", *args)
    return [word for word in step["argv"] if word.startswith(("--test_env", "//"))]


def refusal(project, profiles="", *sets):
    with pytest.raises(ConfigErrors) as caught:
        project.compose(profiles, *sets)
    return str(caught.value)


def test_a_profile_wins_over_the_default_and_set_over_both(project):
    assert words(project) == ["--test_env=X64=false", "--test_env=N=25", "//a:all"]
    assert words(project, "-p", "wide") == ["--test_env=X64=true", "--test_env=N=25", "//a:all", "//b c:all"]
    sets = ["--set", "vars.x64=0", "--set", "vars.targets+=//d '//e f'"]
    assert words(project, "-p", "wide", *sets) == [
        *["--test_env=X64=0", "--test_env=N=25"],
        *["//a:all", "//b c:all", "//d", "//e f"],
    ]


def test_env_explains_a_value_and_shows_what_a_list_changes(project):
    told = project.tfci("env", "--explain", "vars.x64", "-p", "wide").out
    assert told.startswith("vars.x64=true")
    assert "tfci.toml:2" in told
    assert "tfci.toml:8" in told
    assert "vars.cases=25" in project.tfci("env", "--explain").out
    difference = project.tfci("env", "--diff", "wide").out
    assert "vars.x64=true" in difference
    assert "vars.cases" not in difference


def test_a_value_is_not_exported(project):
    project.job("show", "env")
    assert "default" not in project.tfci("run", "show").out.replace("default_profiles", "")
    assert "vars." not in project.tfci("env", "--diff", "wide", "--format=shell").out


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ('[jobs.a]\nsteps = [{ run = "echo ${vars.flavor}" }]', "vars.flavour"),
        ('[jobs.a]\nsteps = [{ run = "true", if = { os = "windows", vars.flavor = "x" } }]', "vars.flavour"),
        ('[[when]]\nif = { vars.flavor = "x" }\nexport.A = "1"', "vars.flavour"),
        ('[append.vars]\nflavour = ["x"]\ncases = 3', "it is not a list"),
        ("[vars.nested]\na = 1", "vars.nested"),
    ],
)
def test_a_mistake_names_its_line(project, more, cause):
    project.append("tfci.toml", more)
    text = refusal(project)
    assert cause in text
    assert "tfci.toml:1" in text


def test_a_misspelt_override_is_refused(project):
    assert "Did you mean 'vars.flavour'" in refusal(project, "", "vars.flavor=nightly")


def test_a_file_that_cannot_be_read_is_not_blamed_for_lacking_a_name(project):
    project.append("tfci.toml", "[")
    assert "declares" not in refusal(project, "", "vars.x64=1")


def test_a_version_without_quotes_is_refused_and_not_rounded(project):
    project.replace("tfci.toml", "cases = 25", "cases = 3.10")
    assert "quotes" in refusal(project)


def test_values_that_refer_to_each_other_are_refused(project):
    project.replace("tfci.toml", '"default"', '"${vars.cases}"')
    project.replace("tfci.toml", "cases = 25", 'cases = "${vars.flavour}"')
    assert "vars.cases -> vars.flavour" in refusal(project)


@pytest.mark.parametrize(
    ("condition", "args", "holds"),
    [
        ("vars.x64 = true", [], False),
        ("vars.x64 = true", ["-p", "wide"], True),
        ("vars.x64 = false", ["--set", "vars.x64=off"], True),
        ('vars.flavour = ["nightly", "release"]', [], False),
        ('vars.flavour = ["nightly", "release"]', ["--set", "vars.flavour=release"], True),
        ("vars.cases = 25", [], True),
        ('vars.targets = "//b c:all"', ["-p", "wide"], True),
        ('env.BRANCH = "main"', [], True),
        ("env.ABSENT = true", [], False),
        ('arch = "arm64"', ["-p", "linux_arm64"], True),
        ('arch = "aarch64"', ["-p", "linux_arm64"], True),
        ('arch = "arm64"', ["-p", "linux_x86"], False),
        ('arch = "amd64", os = "linux", python = "3.12"', ["-p", "py312,linux_x86"], True),
        ('arch = "amd64", os = "linux", python = "3.12"', ["-p", "py311,linux_x86"], False),
        ('file = "tfci.toml", contains = "[vars]"', [], True),
    ],
)
def test_a_step_and_a_when_block_take_the_same_conditions(project, condition, args, holds):
    project.replace("tfci.toml", "cases = 25", 'cases = 25\nblock = "no"')
    project.job("job", f'{{ run = "echo chosen", if = {{ {condition} }} }}', "echo ${vars.block}")
    project.append("tfci.toml", f'[[when]]\nif = {{ {condition} }}\nvars.block = "yes"')
    steps = project.plan("job", *args, "--set", "docker.enable=0", env={"BRANCH": "main"})
    assert [step["name"] for step in steps] == (["echo chosen", "echo yes"] if holds else ["echo no"])


def test_an_unknown_architecture_is_refused(project):
    project.job("job", '{ run = "true", if = { arch = "intel" } }')
    assert "x86_64" in refusal(project)


@pytest.mark.parametrize("platform", ["linux_x86", "linux_shell"])
def test_a_platform_keeps_what_a_python_profile_appends(tensorflow, platform):
    tensorflow.write(
        ".tfci/py399.toml", 'kind = "python"\nextends = ["py312"]\nappend.bazel.args = ["--mine"]'
    )
    tensorflow.write("ci/official/envs/linux_shell", 'TFCI_BAZEL_COMMON_ARGS="--config release_cpu_linux"')
    arguments = tensorflow.compose(f"py399,{platform}").settings.bazel.args
    assert arguments.count("--mine") == 1
    assert "release_cpu_linux" in " ".join(arguments)
