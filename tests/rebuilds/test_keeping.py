"""What is kept of an execution log, and what happens when there is none."""

import json
import random
import shutil

import pytest
import zstandard

from support.execution_logs import Log, causes, hashed, run_with, use_stand_in

KEPT = "--set=cache.dir=../kept"


@pytest.fixture
def project(project):
    use_stand_in(project)
    return project


def stored_logs(project):
    return sorted(project.root.parent.rglob("actions-*.zst"), key=lambda path: path.name)


def stored_text(project):
    texts = (zstandard.decompress(path.read_bytes(), 1 << 24).decode() for path in stored_logs(project))
    return "".join([*texts, project.read("build_output/result.json"), project.tfci("explain").text])


def edited(content, count=1):
    log = Log()
    for number in range(count):
        log.action(f"t{number}", log.set([log.file("a.h", content)]), output=(content, number))
    return log


@pytest.mark.parametrize("is_new_machine", [False, True])
def test_a_secret_that_only_the_image_has_is_named_and_not_stored(project, is_new_machine):
    for token in ("first-9f8e7d6c", "second-1a2b3c4d"):
        if is_new_machine:
            shutil.rmtree(project.home / "cache", ignore_errors=True)
        env = {"API_TOKEN": token, "PLAIN": "no-ones-business"}
        log = Log().action("a", env=env, args=["curl", f"x{token}"], digest={"hash": hashed(token)})
        run_with(project, log, flags=["--disk_cache=/cache", f"--action_env=API_TOKEN={token}"])
    assert causes(project) == [("variable", "API_TOKEN", 1)]
    text = stored_text(project)
    assert "API_TOKEN" in text
    assert not any(value in text for value in ("9f8e7d6c", "1a2b3c4d", "no-ones-business"))
    assert not list(project.home.rglob("execution.log.zst"))


def test_the_same_secret_on_another_machine_is_no_change(project):
    for content in (1, 2):
        shutil.rmtree(project.home / "cache", ignore_errors=True)
        log = Log()
        log.action("a", log.set([log.file("a.h", content)]), env={"API_TOKEN": "same-9f8e7d6c"})
        run_with(project, log)
    assert causes(project) == [("source", "a.h", 1)]


def test_a_damaged_log_changes_no_verdict_and_loses_no_action(project):
    chance, log = random.Random(0), edited(2, 3000)
    packed = log.packed()
    for data in (b"", b"no zstd", packed[: len(packed) // 2], zstandard.compress(chance.randbytes(5000))):
        run_with(project, log, data=data)
        found = causes(project)
        assert {kind for kind, _, _ in found} == {"unexplained"}
        assert sum(count for _, _, count in found) == 3000


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-30], lambda data: data[::-1]])
def test_a_damaged_earlier_log_is_passed_over(project, damage):
    run_with(project, edited(1))
    run_with(project, edited(2))
    latest = stored_logs(project)[-1]
    latest.write_bytes(damage(latest.read_bytes()))
    run_with(project, edited(3))
    assert causes(project) == [("source", "a.h", 1)]


def test_logs_count_toward_the_limits_of_the_history_and_of_the_cache(project):
    limits = (KEPT, "--set=cache.max_size=100K", "--set=history.max_size=200K")
    for content in range(8):
        run_with(project, edited(content, 900), *limits)
    for folder, limit in ((project.root.parent / "kept", 100 << 10), (project.home / "state", 200 << 10)):
        sizes = [path.stat().st_size for path in folder.rglob("actions-*.zst")]
        assert sizes
        assert sum(sizes) <= limit < 8 * max(sizes)
    # A log alone is no reason to upload the cache again.
    assert not json.loads(project.read("build_output/result.json"))["cache_dir"]["worth_saving"]


def test_a_new_server_that_only_hits_the_disk_cache_stores_nothing(project):
    run_with(project, Log().action("a"))
    project.commit()
    run_with(project, Log().action("a", hit=True))
    assert len(stored_logs(project)) == 1
    run_with(project, Log().action("a", hit=True), is_cold=False, first_seen=0)
    assert len(stored_logs(project)) == 2
    assert causes(project) == []


@pytest.mark.parametrize(
    "error",
    [
        "$word :: Unrecognized option: $word",
        "Must specify at most one of --execution_log_binary_file, --execution_log_json_file and "
        "--execution_log_compact_file",
    ],
)
def test_a_bazel_that_refuses_the_flag_runs_without_it(project, error):
    project.job("two", '{ bazel = ["build", "//a"] }', '{ bazel = ["build", "//b"] }')
    refusal = f'case $word in --execution_log_compact*) echo "ERROR: {error}"; exit 2;; esac'
    project.fake("bazel", f'for word; do {refusal}; done; echo "built $2"')
    out = project.tfci("run", "two", "--set=bazel.retries=0").out
    assert [out.count(text) for text in ("ERROR", "built //a", "built //b")] == [1, 1, 1]


def test_another_mistake_in_the_command_is_not_tried_again(project):
    project.fake("bazel", 'echo "ERROR: --typo :: Unrecognized option"; exit 2')
    assert "runs without" not in project.tfci("run", "job", code=2).text


@pytest.mark.parametrize(
    ("name", "text"), [(".bazelversion", "6.5.0"), (".bazelrc", "build --execution_log_binary_file=log")]
)
def test_no_log_is_asked_for_where_the_checkout_rules_it_out(project, name, text):
    assert "--execution_log_compact_file" in project.tfci("run", "job", "--dry-run").out
    project.write(name, text)
    assert "--execution_log_compact_file" not in project.tfci("run", "job", "--dry-run").out


def test_against_needs_both_logs(project):
    run_with(project, edited(1))
    first = project.tfci("explain", "--format=json").json["run"]
    assert "with itself" in project.tfci("explain", "--against", first, code=2).err
    run_with(project, edited(2))
    stored_logs(project)[0].unlink()
    assert f"no log of the actions of run {first}" in project.tfci("explain", "--against", first, code=2).err
    assert causes(project) == [("source", "a.h", 1)]


@pytest.mark.parametrize(
    ("flags", "is_asked_for"),
    [
        ("--remote_cache=grpc://127.0.0.1:9", True),
        ("--bes_backend=grpc://127.0.0.1:9", True),
        ("--remote_cache=grpc://127.0.0.1:9 --bes_backend=grpc://127.0.0.1:9", False),
        ("--remote_executor=127.0.0.1:9 --build_event_binary_file=e", False),
        (
            "--remote_cache=127.0.0.1:9 --build_event_json_file=e --nobuild_event_json_file_path_conversion",
            True,
        ),
    ],
)
def test_no_log_is_asked_for_that_bazel_would_upload(project, flags, is_asked_for):
    project.write(".bazelrc", f"build {flags}")
    assert ("--execution_log_compact_file" in project.tfci("run", "job", "--dry-run").out) == is_asked_for


def test_the_login_of_a_cache_that_only_the_image_names_is_not_kept(project):
    for _ in range(2):
        run_with(
            project, edited(1), flags=["--remote_cache=http://ci:Sup3rS3cret@127.0.0.1:9/c?key=0therS3cret"]
        )
    assert causes(project) == [("evicted", "remote cache http://127.0.0.1:9/c", 1)]
    assert "S3cret" not in stored_text(project)


def test_a_log_from_a_clock_that_is_ahead_is_earlier_all_the_same(project):
    run_with(project, edited(1))
    [path] = stored_logs(project)
    path.rename(path.with_name(path.name.replace("actions-1", "actions-2")))
    run_with(project, edited(2))
    assert causes(project) == [("source", "a.h", 1)]


@pytest.mark.parametrize(
    ("old", "new"),
    [('"actions":1', '"actions":[]'), ('["bazel-out/k8-fastbuild/bin/t0"]', "[]"), ("[0]", "[7]")],
)
def test_a_log_with_other_fields_than_tfci_writes_is_damaged(project, old, new):
    run_with(project, edited(1))
    [path] = stored_logs(project)
    text = zstandard.decompress(path.read_bytes(), 1 << 24).decode()
    assert old in text
    path.write_bytes(zstandard.compress(text.replace(old, new).encode()))
    run_with(project, edited(2))
    assert [kind for kind, _, _ in causes(project)] == ["unexplained"]


@pytest.mark.parametrize(("exit_code", "calls"), [(0, 2), (1, 1)])
def test_a_fault_of_the_log_repeats_no_action_that_failed_for_itself(project, exit_code, calls):
    identity = {"actionCompleted": {"label": "//:a", "primaryOutput": "a"}}
    event = {"id": identity, "action": {"failureDetail": {"spawn": {"spawnExitCode": exit_code}}}}
    (project.home / "events").write_text(json.dumps(event))
    copy = f'case $word in --build_event_json_file=*) cp {project.home}/events "${{word#*=}}";; esac'
    project.fake("bazel", f"echo >>calls; for word; do {copy}; done; echo while logging spawn; exit 36")
    project.tfci("run", "job", code=36)
    assert len(project.read("calls")) == calls
