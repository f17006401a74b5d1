import os
import shutil
import time

import pytest

from support.engines import derive, engine_proxy, own_image
from support.private_engines import DOCKER, PODMAN, on
from support.project import BUSYBOX, docker, wait_for
from support.users import as_another_user

pytestmark = pytest.mark.docker
WAIT = "touch started; while :; do echo beat >>beats; sleep 0.1; done"


def container_id(project, *args, env=None):
    return project.tfci("exec", *args, "--", "hostname", env=env).out


def start_waiting(project, *args, env=None):
    project.job("wait", WAIT)
    project.job("next", "true")
    process = project.start("run", "wait", *args, env=env)
    wait_for((project.root / "started").exists)
    return process


def assert_the_next_run_works_and_nothing_is_left(project):
    assert project.result["verdict"] == "error"
    project.tfci("run", "next")
    before = project.read("beats")
    time.sleep(0.4)
    assert project.read("beats") == before


@on(DOCKER, PODMAN)
def test_the_container_is_kept_and_settings_travel_with_each_command(boxed):
    first = container_id(boxed, "-p", "py311", env={"MY_A": "old"})
    script = 'hostname; echo "$TFCI_PYTHON_VERSION $MY_A [$OTHER]"'
    env = {"MY_A": "new", "OTHER": "hidden", "TFCI_DOCKER_PASS_ENV": "MY_*"}
    boxed.job("job", script)
    assert f"{first}3.12 new []\n" in boxed.tfci("run", "job", "-p", "py312", env=env).out
    assert boxed.tfci("exec", "-p", "py313", "--", "sh", "-c", script, env=env).out == f"{first}3.13 new []\n"


@pytest.mark.parametrize(
    "args", ["--env-file=given/mode", "-v ./given/mode:/given/mode", "-v ./given:/given"]
)
def test_a_file_that_the_arguments_name_is_found_from_any_folder_and_is_never_stale(boxed, args):
    boxed.env["TFCI_DOCKER_ARGS"] = args
    boxed.job("job", "[ ! -e /given ] || . /given/mode; echo it is $MODE")
    boxed.write("sub/file", "")
    for mode in ("old", "new"):
        shutil.rmtree(boxed.root / "given", ignore_errors=True)
        boxed.write("given/mode", f"MODE={mode}\n")
        assert f"it is {mode}\n" in boxed.tfci("-C", "sub", "run", "job").out
    assert container_id(boxed) == container_id(boxed)


@pytest.mark.parametrize(
    "args", ["-e MODE", "-eMODE", "-e=MODE", "-te MODE", "--env MODE", "--env-file=names"]
)
def test_a_variable_that_the_arguments_pass_on_is_never_stale(boxed, args):
    boxed.write("names", "MODE\n")
    for mode in ("old", "new"):
        env = {"TFCI_DOCKER_ARGS": args, "MODE": mode}
        assert boxed.tfci("exec", "--", "sh", "-c", "echo $MODE", env=env).out == f"{mode}\n"


def test_new_arguments_or_a_new_image_replace_the_container(boxed):
    with own_image() as image:
        docker("tag", BUSYBOX, image)
        boxed.env["TFCI_DOCKER_IMAGE"] = image
        home = boxed.tfci("exec", "--", "sh", "-c", "touch ~/kept; echo $HOME").out
        first = container_id(boxed)
        assert container_id(boxed, "--set", "docker.args+=--shm-size=1m") != first
        boxed.tfci("exec", "--", "ls", f"{home.strip()}/kept")
        derive(image, BUSYBOX, "touch /new")
        boxed.tfci("exec", "--", "sh", "-c", "test -e /new && test ! -e ~/kept")
        assert len(boxed.containers()) == 1
        boxed.tfci("container", "remove")


def test_a_worktree_gets_its_own_container_and_its_own_files(boxed):
    boxed.job("job", "grep good state && { test -d .git || cat $(sed 's/gitdir: //' .git)/HEAD; }")
    boxed.write("state", "good")
    boxed.commit()
    other = boxed.beside("worktree")
    boxed.git("worktree", "add", "-q", other.root)
    boxed.tfci("run", "job")
    assert "refs/heads/worktree" in other.tfci("run", "job").out
    other.write("state", "broken")
    other.tfci("run", "job", code=1)
    listed = boxed.tfci("container", "list", "--format", "json").json["containers"]
    assert {row["checkout"] for row in listed} == {str(boxed.root), str(other.root)}


@on(DOCKER, PODMAN)
def test_a_clone_that_borrows_objects_can_read_them_but_not_change_them(boxed):
    boxed.commit()
    middle, clone = boxed.beside("middle"), boxed.beside("clone")
    for source, target in ((boxed, middle), (middle, clone)):
        boxed.git("clone", "-q", "--shared", source.root, target.root)
    objects, commit = boxed.root / ".git/objects", boxed.git("rev-parse", "HEAD")
    clone.tfci(
        "exec", "--", "cat", middle.root / ".git/objects/info/alternates", objects / commit[:2] / commit[2:]
    )
    assert "Read-only" in clone.tfci("exec", "--", "touch", objects / "new", code=1).err


def test_git_works_in_a_clone_with_a_reference_and_in_its_submodule(project):
    library, clone = project.beside("library"), project.beside("clone")
    library.git("init", "-q")
    library.commit("the library")
    project.use_container("tfci-example:latest")
    project.commit("the project")
    project.git("clone", "-q", "--reference", project.root, f"file://{project.root}", clone.root)
    add = ("submodule", "add", "--reference", library.root, f"file://{library.root}", "third_party/library")
    clone.git("-c", "protocol.file.allow=always", *add)
    log = "git log -1 --format=%s && git -C third_party/library log --format=%s"
    assert clone.tfci("exec", "--", "sh", "-c", log).out == "the project\nthe library\n"


@on(DOCKER, PODMAN)
def test_a_checkout_made_again_at_the_same_path_is_the_one_that_runs(boxed):
    boxed.job("job", "grep good state")
    boxed.write("state", "good")
    boxed.tfci("run", "job")
    shutil.copytree(boxed.root.rename(boxed.root.with_name("old")), boxed.root)
    boxed.write("state", "broken")
    assert "its folders changed" in boxed.tfci("run", "job", code=1).out


@on(DOCKER, PODMAN, "rootless docker")
def test_files_belong_to_the_caller_even_after_a_step_as_root(boxed):
    (secrets := boxed.root.with_name("credentials")).mkdir()
    (secrets / "file").write_text("readable")
    boxed.job(
        "job",
        'id -u >mine; whoami; cat ~/.config/tool/file /root/.config/tool/file; touch "$TFCI_OUTPUT_DIR/out"',
        '{ run = "touch /etc/only-root; mkdir deep; id -u >deep/roots", root = true }',
    )
    uid = as_another_user(boxed)
    assert (
        "readablereadable"
        in boxed.tfci("run", "job", "--set", f"docker.args+=-v {secrets}:/root/.config/tool").out
    )
    assert (boxed.read("mine"), boxed.read("deep/roots")) == (
        f"{uid if boxed.engine is docker else 0}\n",
        "0\n",
    )
    assert boxed.tfci("exec", "--set", "docker.root=1", "--", "sh", "-c", "touch more; id -u").out == "0\n"
    assert {path.lstat().st_uid for path in boxed.root.rglob("*")} == {uid}


@pytest.mark.parametrize(
    ("how", "expected"), [(["kill"], "killed or stopped"), (["rm", "-f"], "during the step")]
)
@on(DOCKER, PODMAN)
def test_a_container_that_dies_during_a_step(boxed, how, expected):
    process = start_waiting(boxed)
    boxed.engine(*how, *boxed.containers())
    assert expected in boxed.finish(process, 125).err
    assert_the_next_run_works_and_nothing_is_left(boxed)


@on(DOCKER, PODMAN, "rootless docker")
def test_what_a_killed_root_step_left_is_handed_back_by_the_next_run(boxed):
    boxed.job("job", f'{{ run = "{WAIT}", root = true }}')
    boxed.job("next", "true")
    uid = as_another_user(boxed)
    process = boxed.start("run", "job")
    wait_for((boxed.root / "beats").exists)
    process.kill()
    process.wait()
    boxed.tfci("run", "next")
    assert (boxed.root / "beats").stat().st_uid == uid


@on(DOCKER, PODMAN)
def test_a_signal_just_as_a_step_starts_leaves_nothing_running(boxed):
    boxed.job("job", "sleep 777")
    for pause in (0, 0.01, 0.02, 0.04, 0.06):
        process = boxed.start("run", "job")
        while not process.stdout.readline().startswith(b"$ "):
            assert process.poll() is None
        time.sleep(pause)
        process.terminate()
        boxed.finish(process, 143)
        time.sleep(0.5)
        assert "sleep 777" not in boxed.engine("exec", *boxed.containers(), "ps")


def test_a_container_that_runs_out_of_memory(boxed):
    boxed.job("job", "head -c 400000000 /dev/zero | tail -n 1 >/dev/null")
    done = boxed.tfci("run", "job", "--set", "docker.args+=--memory=32m --memory-swap=32m", code=125)
    assert "out of memory" in done.err


@pytest.mark.parametrize("for_good", [False, True])
def test_a_cut_connection_is_no_pass(boxed, for_good):
    with engine_proxy() as proxy:
        process = start_waiting(boxed, env={"DOCKER_HOST": proxy.host})
        proxy.cut(for_good)
        assert proxy.host in boxed.finish(process, 125).err
    assert_the_next_run_works_and_nothing_is_left(boxed)


def test_a_cut_connection_is_no_pass_for_exec(boxed):
    with engine_proxy() as proxy:
        process = boxed.start("exec", "--", "sh", "-c", WAIT, env={"DOCKER_HOST": proxy.host})
        wait_for((boxed.root / "started").exists)
        proxy.cut()
        assert "was cut" in boxed.finish(process, 125).err


def test_an_engine_that_hangs(boxed):
    with engine_proxy() as proxy:
        process = start_waiting(boxed, "--set", "docker.timeout=5s", env={"DOCKER_HOST": proxy.host})
        proxy.flowing.clear()
        assert "No answer came" in boxed.finish(process, 125).err
    assert_the_next_run_works_and_nothing_is_left(boxed)


@on(DOCKER, PODMAN)
def test_a_silent_step_outlasts_the_engines_timeout(boxed):
    boxed.job("job", "sleep 7; echo awake")
    assert "awake\n" in boxed.tfci("run", "job", "--set", "docker.timeout=5s").out


def test_no_engine_no_context_and_no_image_are_125_with_the_way_out(boxed):
    boxed.job("job", "true")
    host = f"unix://{boxed.home}/none.sock"
    done = boxed.tfci("run", "job", env={"DOCKER_HOST": host}, code=125)
    assert host in done.err
    assert "no_docker" in done.err
    assert (
        "no Docker context 'nowhere'"
        in boxed.tfci("run", "job", env={"DOCKER_CONTEXT": "nowhere", "DOCKER_HOST": ""}, code=125).err
    )
    assert (
        "has no image tfci-absent"
        in boxed.tfci("run", "job", "--set", "docker.image=tfci-absent", code=125).err
    )
    assert "no-such-flag" in boxed.tfci("run", "job", "--set", "docker.args=--no-such-flag", code=125).err
    boxed.tfci("run", "job", "-p", "no_docker", env={"DOCKER_HOST": host})


def test_no_docker_wins_over_a_project_file_that_enables_it(boxed):
    assert boxed.tfci("exec", "-p", "no_docker", "--", "hostname").out.strip() == os.uname().nodename


def test_no_permission_is_125_with_the_way_out(boxed):
    boxed.job("job", "true")
    as_another_user(boxed)
    with engine_proxy() as proxy:
        os.chmod(proxy.host.removeprefix("unix://"), 0)
        assert "no permission" in boxed.tfci("run", "job", env={"DOCKER_HOST": proxy.host}, code=125).err


@on(DOCKER, PODMAN)
def test_clean_lists_with_sizes_and_removes_this_checkouts_and_deleted_ones(boxed):
    deleted, living = boxed.beside("deleted"), boxed.beside("living")
    for one in (deleted, living):
        one.write("tfci.toml", boxed.read("tfci.toml"))
    for one in (boxed, deleted, living):
        one.tfci("exec", "--", "sh", "-c", "mkdir ~/d; head -c 3000000 /dev/zero >~/d/big; chmod a-w ~/d")
    shutil.rmtree(deleted.root)

    listed = boxed.tfci("clean", "--dry-run").out
    assert f"2.9 MiB  Bazel's output for {deleted.root} (deleted)" in listed
    assert "living" not in listed
    assert len(boxed.containers()) == 3
    assert "Freed 5.7 MiB" in boxed.tfci("clean").out
    assert len(boxed.containers()) == 1
    boxed.tfci("clean", "--all")
    assert (boxed.containers(), list(boxed.home.glob("cache/tfci/*/*"))) == ([], [])


def test_clean_leaves_what_a_run_is_using(boxed):
    process = start_waiting(boxed)
    assert "A run is using" in boxed.tfci("clean", "--all").err
    assert "A run is using" in boxed.tfci("container", "remove", code=125).err
    assert process.poll() is None


def test_doctor_finds_a_missing_bazel_image_and_gpu_runtime(boxed):
    assert "Bazel does not run in the image" in boxed.tfci("doctor", code=1).out
    out = boxed.tfci(
        "doctor", "--set", "docker.image=tfci-absent", "--set", "docker.args=--gpus all", code=1
    ).out
    assert "failed   image" in out
    assert ("failed   gpu" in out) == (not shutil.which("nvidia-container-runtime-hook"))
    assert (
        "failed   engine"
        in boxed.tfci("doctor", env={"DOCKER_HOST": f"unix://{boxed.home}/none"}, code=1).out
    )


def test_debug_tfci_masks_secrets_from_both_sides(boxed):
    env = {
        "MY_TOKEN": "host-secret",
        "URL": "https://me:url-secret@example.com",
        "TFCI_DOCKER_PASS_ENV": "MY_TOKEN",
    }
    with own_image() as image:
        docker("build", "-q", "-t", image, "-", input=f"FROM {BUSYBOX}\nENV BAKED_PASSWORD=image-secret\n")
        done = boxed.tfci("run", "debug_tfci", "--set", f"docker.image={image}", env=env)
        boxed.tfci("container", "remove")
    assert done.out.count("MY_TOKEN=***") == 2
    assert "BAKED_PASSWORD=***" in done.out
    files = [path.read_text() for path in (boxed.root / "build_output").rglob("*") if path.is_file()]
    assert "-secret" not in "".join([done.text, *files])


def test_what_the_host_may_and_may_not_change_in_a_commands_surroundings(boxed):
    boxed.job("job", 'echo "$PWD|$HOME|$PATH|$TAKEN" >seen')
    sets = ["--set=docker.pass_env=P* H*", "--set=docker.args+=-w /tmp -e TAKEN"]
    for value in ("old", "new"):
        boxed.tfci("run", "job", *sets, env={"TAKEN": value})
    folder, home, path, taken = boxed.read("seen").strip().split("|")
    assert (folder, path, taken) == (str(boxed.root), "/usr/local/bin:/usr/bin:/bin", "new")
    assert "/homes/" in home
    outside = boxed.write(boxed.home / "outside.sh", "true")
    assert "cannot see" in boxed.tfci("run", "--script", outside, code=2).err
