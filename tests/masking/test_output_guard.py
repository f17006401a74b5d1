"""What steps and tests write to the output folder, and the artifacts."""

import bz2
import gzip
import json
import lzma
import os
import re
from pathlib import Path

import pytest
import zstandard

from tfci.runs.output_folder import portable_name

from support.leaks import IN_CI, TOKEN, leaks, tarred, zipped
from support.project import Project
from support.releases import make_releasable, names, wheel_name
from support.wheels import noise

LINE = f"token {TOKEN} here\n".encode()
MASKED = {
    "plain.txt": LINE,
    "deep/er/log": LINE,
    "copied/.tfci-files": LINE,
    "coloured": LINE.replace(b"-and-", b"-\x1b[1mand-"),
    "between chunks": b"x" * ((1 << 20) - 20) + LINE,
    "profile.json.gz": gzip.compress(LINE),
    "cut short.gz": gzip.compress(LINE)[:-8],
}
LEFT_OUT = {
    "core": b"\0" + LINE,
    "binary later": b"x" * (2 << 20) + LINE.decode().encode("utf-16"),
    "utf-16.txt": LINE.decode().encode("utf-16"),
    "logs.zip": zipped({"log": LINE * 9}),
    "nested.tar.gz": gzip.compress(tarred("inner.jar", zipped({"log": LINE * 9}))),
    "log.bz2": bz2.compress(LINE),
    "files.tar.xz": lzma.compress(tarred("log", LINE)),
    "executions.zst": zstandard.compress(b"first frame") + zstandard.compress(LINE * 9),
    "tool.pyz": b"#!/usr/bin/python3\n" + zipped({"log": LINE * 9}),
}
CLEAN = {
    "clean.zip": zipped({"a": "test"}),
    "damaged.zip": b"PK\x03\x04" + noise(99),
    "empty": b"",
    "model.zst": zstandard.compress(noise(99)),
    "check.py": b"import unittest",
    "chart.yaml": b"apiVersion: v1",
    f"site/cas/ab/{'ab' * 32}": b"a page",
}


def withheld(project, name):
    [path] = project.home.glob(f"cache/tfci/checkouts/*/withheld/*/{name}")
    return path


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    with Project.new(tmp_path_factory.mktemp("swept")) as project:
        for name, data in (MASKED | LEFT_OUT | CLEAN).items():
            project.write(f"files/{name}", data)
        links = "ln -s ../files/plain.txt build_output/link; ln -s ../files build_output/folder"
        named = "mkdir build_output/$DEPLOY_TOKEN; touch build_output/$DEPLOY_TOKEN/file"
        project.job("job", "cp -r files/* build_output", links, named, "mkfifo build_output/pipe")
        project.tfci(
            "run", "job", env=IN_CI | {"DB_PASSWORD": "test", "KUBE_SECRET": "apiVersion: v1\nkind: Config"}
        )
        yield project


def test_nothing_that_a_step_wrote_has_the_token(swept):
    assert leaks(swept.root / "build_output") == []


@pytest.mark.parametrize("name", MASKED)
def test_text_is_masked_and_its_original_is_kept(swept, name):
    data = (swept.root / "build_output" / name).read_bytes()
    assert b"token ***" in (gzip.decompress(data) if name.endswith(".gz") else data)
    assert withheld(swept, name).read_bytes() == MASKED[name]
    assert any(f"{name} held a secret" in warning for warning in swept.result["warnings"])


@pytest.mark.parametrize("name", LEFT_OUT)
def test_any_other_file_is_left_out_with_a_note(swept, name):
    assert not (swept.root / "build_output" / name).exists()
    assert str(withheld(swept, name)) in swept.read(f"build_output/{name}.left-out.txt")
    assert withheld(swept, name).read_bytes() == LEFT_OUT[name]


def test_clean_files_and_what_links_lead_to_stay_as_they_are(swept):
    assert {name: (swept.root / "build_output" / name).read_bytes() for name in CLEAN} == CLEAN
    assert (swept.read("files/plain.txt"), swept.read("build_output/link")) == (
        LINE.decode(),
        "token *** here\n",
    )
    assert not (swept.root / "build_output/folder").exists()


def test_the_escaped_forms_of_json_and_xml_are_masked(project):
    project.write("forms", r"pa\u003css\u0026word\u003d pa&lt;ss&amp;word=")
    project.job("job", "cp forms build_output")
    project.tfci("run", "job", env=IN_CI | {"DB_PASSWORD": "pa<ss&word="})
    assert project.read("build_output/forms") == "*** ***"


def test_a_developers_files_are_left_alone(project):
    project.job("job", "echo $DEPLOY_TOKEN >build_output/mine")
    project.tfci("run", "job", env={"DEPLOY_TOKEN": TOKEN})
    assert project.read("build_output/mine") == f"{TOKEN}\n"


def test_a_file_that_was_there_before_is_withheld_unless_git_tracks_it(project):
    project.write("build_output/tracked", LINE)
    project.job("job", "true")
    project.commit()
    project.write("build_output/earlier", LINE)
    project.tfci("run", "job", env=IN_CI)
    assert (project.read("build_output/tracked"), TOKEN in project.read("build_output/earlier")) == (
        LINE.decode(),
        False,
    )
    assert [path.read_bytes() for path in project.home.glob("cache/tfci/checkouts/*/withheld/*/*")] == [LINE]


@pytest.mark.parametrize(
    ("args", "code"), [("matrix job --axis=one", 0), ("run no-such-job", 2), ("run job", 0)]
)
def test_every_command_takes_out_what_earlier_steps_left(project, args, code):
    project.append("tfci.toml", 'history.dir = "build_output/history"\n[profiles.one]')
    project.job("job", "ln -s ../outer build_output/link", "echo $DEPLOY_TOKEN >>$TFCI_OUTPUT_DIR/script.log")
    project.write("build_output/tracked", "TOKEN")
    project.commit()
    for name in (
        "build_output/tracked",
        "build_output/setup.log",
        "build_output/history/step.log",
        "inner/log",
    ):
        project.write(name, LINE)
    project.write("outer/empty", "").with_name("link").symlink_to("../inner")
    project.tfci(*args.split(), env=IN_CI, code=code)
    assert leaks(project.root / "build_output") == []
    assert not (project.root / "build_output/link").exists()


def test_an_output_folder_around_the_checkout_is_not_swept(project):
    project.job("job", "echo $DEPLOY_TOKEN >.netrc")
    project.tfci("run", "job", "--set=output.dir=.", env=IN_CI)
    assert project.read(".netrc") == f"{TOKEN}\n"


def test_a_cell_that_writes_beside_its_own_folder_and_is_cancelled(project):
    project.append("tfci.toml", "[profiles.one]")
    project.job("job", "echo $DEPLOY_TOKEN >build_output/beside; kill -TERM $OWN_PID; sleep 60")
    project.inject("import os; os.environ['OWN_PID'] = str(os.getpid())")
    project.tfci("matrix", "job", "--axis=one", env=IN_CI, code=143)
    assert project.read("build_output/beside") == "***\n"


def test_a_secret_that_is_captured_later_is_taken_out_of_the_log(project):
    project.write("session", TOKEN)
    project.job("job", "cat session", '{ run = "cat session", capture = "SESSION", secret = true }')
    project.tfci("run", "job")
    assert leaks(project.root / "build_output") == leaks(project.home / "state") == []


@pytest.mark.parametrize("env", [IN_CI, {"DEPLOY_TOKEN": TOKEN}], ids=["in CI", "elsewhere"])
@pytest.mark.parametrize(("job", "name"), [("wheel", wheel_name("1.2.0")), ("archive", "lib.tar.gz")])
def test_an_artifact_with_a_secret_is_not_staged_changed_or_lost(project, env, job, name):
    make_releasable(project)
    env = env | {
        "CONTENT": LINE.decode() * 9,
        "MEANWHILE": "echo $DEPLOY_TOKEN | gzip >build_output/lib.tar.gz",
    }
    done = project.tfci("run", job, "--yes", env=env, code=1)
    assert re.search(rf"{name}\S* holds a secret, so the step .* did not run", done.text)
    assert names(project.store / "staging") == []
    if "CI" in env:
        assert leaks(project.root / "build_output") == []
    assert name in leaks(withheld(project, name).parent if "CI" in env else project.root / "build_output")


SEND = '{ run = "cp -rL build_output ../sent", publishes = true }'


@pytest.mark.parametrize("env", [IN_CI, {"DEPLOY_TOKEN": TOKEN}], ids=["in CI", "elsewhere"])
@pytest.mark.parametrize(
    "write",
    [
        "echo $DEPLOY_TOKEN | gzip >build_output/app.gz",
        "mkdir -p build_output/site/a; echo $DEPLOY_TOKEN >build_output/site/a/app.js",
        "mkdir made; echo $DEPLOY_TOKEN >made/app; ln -s ../made build_output/link",
    ],
)
def test_a_command_does_not_publish_after_a_step_put_a_secret_in_the_output_folder(project, env, write):
    project.job("job", write, SEND)
    done = project.tfci("run", "job", "--yes", env=env, code=1)
    assert re.search(r"app\S* holds a secret, so the step .* did not run", done.text)
    assert not (project.root.parent / "sent").exists()


def test_a_disk_cache_the_log_and_older_files_do_not_keep_a_command_from_publishing(project):
    project.write("build_output/notes.txt", LINE)
    fill = f"cd build_output; mkdir -p ac cas/aa; echo $DEPLOY_TOKEN | tee cas/aa/{'a' * 64}"
    project.job("job", fill, SEND)
    project.tfci("run", "job", "--yes", env={"DEPLOY_TOKEN": TOKEN})
    assert (project.root.parent / "sent").exists()


def test_a_password_that_is_a_common_word_is_masked_after_its_name(project):
    project.job("job", "env >build_output/env.txt")
    project.tfci("run", "job", env=IN_CI | {"DB_PASSWORD": "postgres", "DB_USER": "postgres"})
    assert re.findall(".*postgres", project.read("build_output/env.txt")) == ["DB_USER=postgres"]


def test_in_ci_a_wheel_with_a_secret_fails_a_run_that_stages_nothing(project):
    make_releasable(project)
    env = IN_CI | {"CONTENT": LINE.decode(), "MEANWHILE": ""}
    done = project.tfci("run", "wheel", "-p", "no_upload", env=env, code=1)
    assert ".whl/demo.py holds a secret, so it was moved, unchanged" in done.text
    assert project.result["artifacts"] == []


def test_a_password_that_is_a_common_word_does_not_stop_a_release(project):
    make_releasable(project)
    project.tfci("run", "wheel", env=IN_CI | {"DB_PASSWORD": "postgres", "CONTENT": "import postgres"})
    assert names(project.store / "staging") == [wheel_name("1.2.0")]


def test_a_tests_outputs_are_masked_and_get_names_that_every_host_takes(project):
    picture = b"\x89PNG\0"
    outputs = {
        "shot-12:00:01.png": picture,
        "shot-12?00?01.png": picture * 2,
        "log": LINE,
        "core": b"\0" + LINE,
    }
    files = {"test.log": b"failed"} | {f"test.outputs/{name}": data for name, data in outputs.items()}
    listed = [{"name": name, "uri": project.write(name, data).as_uri()} for name, data in files.items()]
    events = [
        {
            "id": {"testResult": {"label": "//t"}},
            "testResult": {"status": "FAILED", "testActionOutput": listed},
        },
        {"id": {"testSummary": {"label": "//t"}}, "testSummary": {"overallStatus": "FAILED"}},
    ]
    project.write("events", "\n".join(map(json.dumps, events)))
    project.fake("bazel", 'for word; do case $word in *_file=*) cp events "${word#*=}" ;; esac; done; exit 3')
    project.tfci("run", "any", "//t", env={"DEPLOY_TOKEN": TOKEN}, code=3)
    paths = [project.root / "build_output" / name for name in project.result["tests"][0]["outputs"]]
    kept = {path.name: path.read_bytes() for path in paths}
    assert b"because it holds a secret" in kept.pop("core.left-out.txt")
    assert kept == {
        "shot-12_00_01.png": picture,
        "shot-12_00_01~2.png": picture * 2,
        "log": b"token *** here\n",
    }


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ('a"b/<c>|*?\\\r\n.txt', "a_b/_c_______.txt"),
        ("aux/NUL.txt", "_aux/_NUL.txt"),
        ("ends./so ", "ends_/so_"),
        (os.fsdecode(b"caf\xe9"), "caf_"),
        ("é" * 126 + ".pn", "é" * 98 + ".pn"),
        ("auxiliary/größe 1.png", "auxiliary/größe 1.png"),
    ],
)
def test_portable_names(name, expected):
    assert portable_name(name) == expected


def disk_caches(argv):
    return [Path(word.partition("=")[2]) for word in argv if word.startswith("--disk_cache=")]


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("tfci.toml", 'default_profiles = "disk_cache"', []),
        (".bazelrc", "build --disk_cache=%workspace%/build_output/c", []),
        (".bazelrc", "test:ci --disk_cache=build_output", ["--config=ci"]),
        (".bazelrc", "", ["--disk_cache", "./build_output/c"]),
    ],
)
def test_in_ci_a_disk_cache_is_not_in_the_output_folder(project, file, text, words):
    project.write(file, text)
    [cache] = disk_caches(project.plan("any", "--", *words, "//t", env=IN_CI)[-1]["argv"])
    assert cache.is_relative_to(project.home / "cache")
    assert cache not in disk_caches(project.plan("any", "--", *words, "//t")[-1]["argv"])


def test_in_ci_a_disk_cache_elsewhere_stays(project):
    argv = project.plan("any", "-p", "disk_cache", "--", "--disk_cache=/elsewhere", "//t", env=IN_CI)[-1][
        "argv"
    ]
    assert disk_caches(argv)[-1] == Path("/elsewhere")


def test_scripts_get_that_cache_and_entries_in_the_output_folder_are_moved_to_it(project):
    flags = 'TFCI_BAZEL_COMMON_ARGS="$TFCI_BAZEL_COMMON_ARGS --disk_cache=$TFCI_OUTPUT_DIR/cache"'
    project.write("ci/official/envs/ci_default", "TFCI_OUTPUT_DIR=build_output")
    project.write("ci/official/envs/disk_cache", flags)
    restored, written = f"cas/aa/{'a' * 64}", f"cas/bb/{'b' * 64}"
    project.write(f"build_output/cache/{restored}", LINE)
    project.write(f"build_output/cache/ac/cc/{'c' * 64}", "")
    project.write("build_output/cache/cas.txt", "mine")
    write = f"(cd build_output; mkdir -p own/ac own/cas/bb; echo $DEPLOY_TOKEN >own/{written})"
    project.job("job", "echo $TFCI_BAZEL_COMMON_ARGS >seen", write)
    project.tfci("run", "job", "-p", "disk_cache", env=IN_CI)
    [cache] = disk_caches(project.read("seen").split())
    assert (leaks(project.root / "build_output"), leaks(cache)) == ([], [restored, written])
    assert project.read("build_output/cache/cas.txt") == "mine"


def test_a_refused_run_leaves_no_secret_in_its_message_or_in_a_restored_cache(project):
    project.write("tfci.toml", 'mask.variables = "LICENCE"\n')
    project.job("job", "true")
    project.tfci("run", "job")
    project.write(f"build_output/cache/cas/aa/{'a' * 64}", LINE)
    project.tfci("run", "job", f"--set=wheel.size_limit={TOKEN}", env={"CI": "1", "LICENCE": TOKEN}, code=2)
    assert ("***" in project.result["message"], leaks(project.root / "build_output")) == (True, [])


@pytest.mark.parametrize("value", ['"LICENCE,VAULT_*"', '["LICENCE, VAULT_*"]', '"LICENCE VAULT_*"'])
def test_commas_separate_the_names_of_variables(project, value):
    project.write("tfci.toml", f'mask = {{ variables = {value}, exempt = "A_TOKEN,B_TOKEN" }}')
    config = project.compose(LICENCE="one-value", VAULT_ID="two-value", B_TOKEN="plain-value")
    assert config.secrets == {"one-value", "two-value"}
