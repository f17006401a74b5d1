import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tfci.errors import ConfigErrors
from tfci.profiles.catalog import BUILT_IN
from tfci.profiles.settings import KEY_OF_VARIABLE, SETTINGS

seeded = settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
MODIFIERS = [
    "public_cache",
    "disk_cache",
    "no_docker",
    "numpy1",
    "nightly_upload",
    "no_upload",
    "enable_pycpp_build",
]
PLATFORMS = ["linux_x86", "linux_x86_cuda", "linux_arm64_onednn", "macos_arm64", "windows_x86_2022"]


def test_the_python_may_follow_the_platform(tensorflow):
    args = tensorflow.compose("linux_x86,py311").settings.bazel.args
    assert "--repo_env=HERMETIC_PYTHON_VERSION=3.11" in args


def test_an_override_reaches_what_derives_from_it(tensorflow):
    args = tensorflow.compose("py311,linux_x86", TFCI_PYTHON_VERSION="3.12").settings.bazel.args
    assert "--repo_env=HERMETIC_PYTHON_VERSION=3.12" in args


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("true", True),
        ("YES", True),
        ("On", True),
        ("1", True),
        ("oFF", False),
        ("0", False),
        ("No", False),
        ("", False),
    ],
)
def test_a_switch_is_understood_in_every_spelling(project, text, value):
    assert project.compose(TFCI_DOCKER_ENABLE=text).settings.docker.enable is value


@pytest.mark.parametrize("name", ["tfci.toml", ".tfci/mine.toml"])
def test_a_bom_crlf_and_trailing_spaces_change_nothing(project, name):
    text = '[docker]\nenable = true\nargs = """\n--a\n--b\n"""\n'
    project.write(".tfci/mine.toml", "")
    project.write(name, text)
    clean = project.compose("mine").settings
    project.write(name, b"\xef\xbb\xbf" + text.replace("\n", "  \r\n").encode())
    assert project.compose("mine").settings == clean
    assert clean.docker.enable


@pytest.mark.parametrize(
    ("text", "size"), [("260M", 272_629_760), ("260MiB", 272_629_760), ("260MB", 260_000_000), ("1.5k", 1536)]
)
def test_a_size_is_understood_in_binary_and_decimal_units(project, text, size):
    assert project.compose(TFCI_WHL_SIZE_LIMIT=text).settings.wheel.size_limit == size


@seeded
@given(st.sampled_from(PLATFORMS), st.lists(st.sampled_from(MODIFIERS), unique=True, max_size=4), st.data())
def test_order_across_kinds_does_not_matter(tensorflow, platform, modifiers, data):
    names = list(modifiers)
    for name in ("py312", platform):
        names.insert(data.draw(st.integers(0, len(names))), name)
    expected = tensorflow.compose(",".join(["py312", platform, *modifiers])).settings
    assert tensorflow.compose(" ".join([*names, *names[:2]])).settings == expected


@seeded
@given(
    st.sampled_from(PLATFORMS),
    st.lists(st.text(st.characters(exclude_characters="\0⟦", codec="utf-8")), max_size=4),
)
def test_exported_settings_load_back_the_same(tensorflow, platform, words):
    tensorflow.write("tfci.toml", "")
    sets = [f"docker.args+={SETTINGS['docker.args'].form.render(tuple(words))}"]
    environ = {"KOKORO_KEYSTORE_DIR": "/keys"}
    first = tensorflow.compose(f"py311,{platform},nightly_upload", *sets, **environ).settings
    assert first.docker.args[len(first.docker.args) - len(words) :] == tuple(words)
    exported = {name: value for name, value in first.variables().items() if name.startswith("TFCI_")}
    again = tensorflow.compose("", **exported).settings
    assert [again.get(key) for key in SETTINGS] == [first.get(key) for key in SETTINGS]


def test_every_built_in_composes(tensorflow):
    tensorflow.append(".bazelrc", "build:rbe_linux_cpu --jobs=1")
    names = [path.stem for path in BUILT_IN.glob("*.toml") if path.stem != "tensorflow"]
    assert len(names) == 26
    for name in names:
        assert name in tensorflow.compose(f"py311,linux_x86,{name}").profiles


def test_each_setting_has_a_variable_of_its_own():
    assert len(KEY_OF_VARIABLE) == len(SETTINGS)


def test_a_second_platform_wins_whole_with_a_warning(tensorflow):
    config = tensorflow.compose("py311,linux_x86_cuda,linux_arm64")
    assert config.settings == tensorflow.compose("py311,linux_arm64").settings
    assert "linux_arm64 wins over linux_x86_cuda" in config.warnings[0]


def test_no_upload_wins_wherever_it_stands(tensorflow):
    for names in itertools.permutations(["no_upload", "versions_upload", "linux_x86"]):
        config = tensorflow.compose(",".join(names))
        assert not any([config.settings.staging.enable, config.settings.upload.index])
        assert config.no_publish_profile == "no_upload"


def test_a_flag_beats_a_variable_which_beats_the_project_file(project):
    project.write("tfci.toml", '[bazel]\nargs = ["--file"]')
    assert project.compose().settings.bazel.args == ("--file",)
    assert project.compose("", TFCI_BAZEL_COMMON_ARGS="--env").settings.bazel.args == ("--env",)
    both = project.compose("", "bazel.args+='--a b'", TFCI_BAZEL_COMMON_ARGS="--env")
    assert both.settings.bazel.args == ("--env", "--a b")


def test_names_are_found_in_the_project_then_the_users_folder_then_the_built_ins(project):
    def version():
        return project.tfci("env", "-p", "py311", "--format", "json").json["TFCI_PYTHON_VERSION"]

    assert version() == "3.11"
    project.write(project.home / "config/tfci/profiles/py311.toml", 'python.version = "3.11.1"')
    assert version() == "3.11.1"
    project.write("tfci.toml", '[profiles.py311]\npython.version = "3.11.2"')
    assert version() == "3.11.2"


def test_a_path_may_hold_spaces_and_any_letter_case(project):
    path = project.write("my profiles/New.TOML", 'wheel.size_limit = "1G"')
    assert project.compose(f"py311 disk_cache,{path}").settings.wheel.size_limit == 1 << 30


def test_a_profile_can_extend_its_built_in_namesake(tensorflow):
    tensorflow.write(".tfci/linux_x86.toml", 'extends = "linux_x86"\nwheel.size_limit = "1G"')
    wheel = tensorflow.compose("linux_x86").settings.wheel
    assert (wheel.size_limit, wheel.audit) == (1 << 30, True)


def test_a_variable_from_a_block_that_does_not_apply_is_not_exported(tensorflow):
    # Even an empty TEST_TMPDIR makes Bazel's server exit after 15 idle seconds.
    assert "TEST_TMPDIR" not in tensorflow.compose("py311,linux_x86").variables()
    assert tensorflow.compose("py311,macos_arm64").variables()["TEST_TMPDIR"]


def test_every_mistake_is_told_at_once_with_its_line_and_the_nearest_name(project):
    project.write(
        ".tfci/mine.toml",
        """
        [docker]
        enabel = true
        pull = "maybe"

        [bazel]
        args = ["--x=${python.verison}"]
        """,
    )
    done = project.tfci("run", "any", "-p", "mine,py31l", "--", "//x", env={"TFCI_DOCKER_IMAEG": "x"}, code=2)
    for expected in (
        "mine.toml:2: unknown key 'docker.enabel'. Did you mean 'docker.enable'?",
        "mine.toml:3: docker.pull: 'maybe' is not a switch",
        "mine.toml:6: bazel.args: unknown reference '${python.verison}'. Did you mean 'python.version'?",
        "unknown profile 'py31l'. Did you mean 'py31",
        "TFCI_DOCKER_IMAEG. Did you mean TFCI_DOCKER_IMAGE?",
    ):
        assert expected in done.err
    assert not (project.root / "build_output").exists()


def test_a_variable_like_no_other_is_passed_on_with_a_warning(project):
    config = project.compose(TFCI_MY_OWN_THING="7")
    assert config.variables()["TFCI_MY_OWN_THING"] == "7"
    assert "TFCI_MY_OWN_THING" in config.warnings[0]


@pytest.mark.parametrize(
    ("profiles", "expected"),
    [
        ("py311,linux_x86,rbe,disk_cache", "'rbe' conflicts with 'disk_cache'"),
        ("py311,linux_x86,rbe", "needs the config 'rbe_linux_cpu'"),
        ("rbe", "needs bazel.config_prefix"),
    ],
)
def test_what_rbe_cannot_go_with(tensorflow, profiles, expected):
    with pytest.raises(ConfigErrors, match=expected):
        tensorflow.compose(profiles)


def doubling(levels):
    keys = [key for key, setting in SETTINGS.items() if setting.form.label == "text"][:levels]
    lines = [f'{key} = "${{{after}}}${{{after}}}"' for key, after in itertools.pairwise(keys)]
    return "\n".join([*lines, f'{keys[-1]} = "{"x" * 1000}"'])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[profiles.mine]\nextends = "b"\n[profiles.b]\nextends = "mine"', "cycle: mine -> b -> mine"),
        ('library.suffix = "${host.find}"\nhost.find = "${library.suffix}"', "references form a cycle"),
        ('wheel.size_limit = "260 megs"', "tfci.toml:1: wheel.size_limit: '260 megs' is not a size"),
        ("python.version = 3.10", "put it in quotes"),
        ('staging.uri = "s3://bucket"', "is not a gs://"),
        ("[docker\n", "tfci.toml:1: this is not valid TOML"),
        ("format = 2", "Upgrade tfci"),
        ('default_profile = "mine"', "Did you mean 'default_profiles'"),
        ('base = "tensorflwo"', "tfci.toml:1: 'tensorflwo' is no value for 'base'. Did you mean"),
        ('[profiles.mine]\nkind = ["python", "platform"]', "tfci.toml:2: 'kind' takes one value"),
        ("[profiles.mine]\nextends = 7", "tfci.toml:2: 'extends' must be a name in quotes"),
        ('[profiles.mine]\npublishes = "no"', "tfci.toml:2: 'publishes' must be true or false"),
        ('[[when]]\nif = { so = "linux" }', "'so'"),
        ('[[when]]\nif = { os = "linus" }', "'linus' is no value for 'os'. Did you mean 'linux'"),
        ('[jobs.x]\nsteps = [{ rnu = "a" }]', "tfci.toml:2: job 'x': unknown key 'rnu'. Did you mean 'run'"),
        ("#" * 300_000, "limit of 256 KiB"),
        ("a = " + "[" * 5000 + "]" * 5000, "limit of 16 levels"),
        ("a." * 50_000 + "a = 1", "limit of 16 levels"),
        (doubling(18), "expand past the limit"),
        (
            "".join(f'[profiles.p{n}]\nextends = "p{n + 1}"\n' for n in range(99))
            + '[profiles.mine]\nextends = "p0"',
            "limit of 32",
        ),
        ("x = 1".encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_file_names_its_fault(project, text, expected):
    project.write(".tfci/mine.toml", "")
    project.write("tfci.toml", text)
    with pytest.raises(ConfigErrors) as caught:
        project.compose("mine")
    assert expected in str(caught.value)


def test_a_bundle_is_the_same_as_listing_its_parts(tensorflow):
    tensorflow.write("tfci.toml", 'docker.image = "local"')
    tensorflow.write(".tfci/bundle.toml", 'extends = ["linux_x86", "py311", "no_upload", "no_docker"]')
    bundled = tensorflow.compose("bundle,disk_cache,py312")
    assert bundled.settings == tensorflow.compose("py312,linux_x86,no_upload,no_docker,disk_cache").settings
    assert (bundled.settings.docker.image, bundled.no_publish_profile) == ("local", "no_upload")
    assert tensorflow.compose(",".join(bundled.profiles)).settings == bundled.settings
