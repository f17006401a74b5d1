"""Which caches get a folder for each image, and which get the image in their keys."""

import json

import pytest

from tfci.jobs import fingerprint

SALT = "--experimental_remote_scrubbing_config="
REMOTE = "--remote_cache=grpc://127.0.0.1:1"
RC = """\
build:tf_public_cache --remote_cache=http://127.0.0.1:2/public
build:nested --config=tf_public_cache
build:rbe --remote_executor=grpc://127.0.0.1:3
build:own --remote_cache=http://127.0.0.1:2/own
"""


@pytest.fixture
def planned(project):
    project.use_container()
    project.write(".bazelrc", RC)
    return project


def is_salted(step):
    return any(word.startswith(SALT) for word in step["argv"])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], False),
        (["--set", "remote.cache=grpc://127.0.0.1:1", "--"], True),
        (["--", REMOTE], True),
        (["--", "--config=own"], True),
        (["--", "--config=own", "--remote_cache="], False),
        (["--", "--config=tf_public_cache"], False),
        (["--", "--config=nested", "--disk_cache=cache"], False),
        (["--", "--config=tf_public_cache", REMOTE], True),
        (["--", "--config=own", "--config=rbe"], False),
        (["--set", "remote.key_by_image=false", "--", REMOTE], False),
        (["-p", "no_docker", "--", REMOTE], False),
        (["-p", "disk_cache", "--"], False),
        (["--", "--disk_cache=~/cache"], True),
        (["--", "--disk_cache=build_output"], True),
        (["--set", "docker.args=-v volume:/cache", "--", "--disk_cache=/cache"], True),
    ],
)
def test_a_build_gets_the_salt_only_where_images_would_share_keys(planned, words, expected):
    assert is_salted(planned.plan("any", *(words or ["--"]), "//x")[-1]) == expected


def test_each_step_is_judged_by_its_own_flags(planned):
    steps = [f'{{ bazel = ["test", "--config={name}", "//x"] }}' for name in ("own", "rbe")]
    planned.job("job", *steps, f'{{ run = ["bazel", "--batch", "build", "{REMOTE}", "//x"] }}')
    assert list(map(is_salted, planned.plan("job")[1:])) == [True, False, True]


def test_a_scrubbing_config_of_the_projects_own_is_not_overridden(planned):
    words = ("--", "--config=own", f"{SALT}mine", "//x")
    assert "remote.key_by_image = false" in planned.tfci("run", "any", "--dry-run", *words, code=2).err
    argv = planned.plan("any", "--set", "remote.key_by_image=false", *words)[-1]["argv"]
    assert [word for word in argv if word.startswith(SALT)] == [f"{SALT}mine"]


def test_a_run_that_was_stored_without_the_switch_has_the_same_settings(planned):
    variables = planned.compose().settings.variables()
    now = fingerprint.testing_settings(variables, "/root", None)
    del variables["TFCI_REMOTE_KEY_BY_IMAGE"]
    assert fingerprint.testing_settings(variables, "/root", None) == now


@pytest.mark.parametrize("value", ["tests", "a\0b"])
def test_a_scripts_text_may_add_the_salt_and_never_a_mount(planned, value):
    planned.write("test.sh", f'echo "Running the --disk_cache {value}"')
    planned.job("job", "sh test.sh")
    start = json.dumps(planned.plan("job")[0])
    assert (SALT in start, '"disk_caches": []' in start) == (True, True)
