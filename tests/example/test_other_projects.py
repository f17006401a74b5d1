"""A plain Bazel project: set up by `tfci init`, cached remotely, and bisected."""

import os
import subprocess
import sys

import pytest

from support.browser import opened
from support.engines import server
from support.later_bazels import use_for_plain
from support.project import REPOSITORY, Project, need
from support.servers import free_port

pytestmark = pytest.mark.docker
PASSED = dict.fromkeys(["//:calendar_test", "//:days_test", "//:usage_test"], "passed")


def test_init_then_run_with_nothing_of_tensorflow(plain):
    shown = [
        plain.tfci(*args.split()).text
        for args in ("run test", "run build", "env", "env --explain", "profiles list", "doctor")
    ]
    plain.tfci("run", "test")
    assert plain.statuses == PASSED
    everything = "".join([*shown, plain.tfci("run", code=2).err, plain.read("tfci.toml")]).replace(
        str(plain.root.parent), ""
    )
    for word in ("tensorflow", "pycpp", "linux_x86", "cuda", "numpy", "whl"):
        assert word not in everything.lower()
    assert plain.read("tfci.toml") == (REPOSITORY / "examples/plain/tfci.toml").read_text()
    assert "exists already" in plain.tfci("init", code=2).err


@pytest.mark.parametrize("version", [8, 9])
def test_the_ordinary_example_on_later_bazels(project, version):
    project.copy_example("plain")
    use_for_plain(project, version)
    project.commit()
    assert ".bazelversion" not in project.tfci("run", "test").err
    assert project.statuses == PASSED
    project.replace("calendar.cc", "% 400", "% 300")
    project.tfci("run", "test", "--affected", "--base=HEAD", code=3)
    assert project.statuses == PASSED | dict.fromkeys(["//:calendar_test", "//:days_test"], "failed")
    assert "calendar_test.cc" in project.read("build_output/junit.xml")


def test_no_docker_runs_the_same_plan_with_the_hosts_bazel(project):
    need("bazel")
    project.copy_example("mini_tensorflow")  # The host lacks the rule sets that the image has.
    run = ["any", "//tensorflow/c:c_api_test"]
    bazel = ["--set", f"bazel.startup_args=--output_user_root={project.home}/cache/bazel --batch"]
    on_host, boxed = (
        project.plan(*run, "-p", f"py311,linux_x86,{name}") for name in ("no_docker", "no_upload")
    )
    assert on_host[-1]["argv"] == boxed[-1]["argv"]
    # Linux's sandbox has a /tmp of its own, which would hide a Bazel that is installed there.
    project.tfci("run", *run, "-p", "py311,linux_x86,no_docker", *bazel, "--", "--spawn_strategy=local")
    assert (project.statuses, project.result["image"]) == ({run[1]: "passed"}, None)


def webdav(folder):
    port = free_port()
    (folder / "store").mkdir(parents=True)
    temporary = "".join(
        f"{kind}_temp_path {folder}/temp; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/pid; error_log {folder}/log; events {{}}
        http {{ access_log off; {temporary}
          server {{ listen 127.0.0.1:{port}; root {folder}/store; dav_methods PUT; create_full_put_path on;
                    client_max_body_size 0; if ($http_x_api_key != hunter2hunter2) {{ return 403; }} }} }}""")
    return server([need("nginx"), "-e", folder / "log", "-c", folder / "nginx.conf"], port)


def test_a_remote_cache_serves_a_clean_checkout_and_read_only_writes_nothing(plain):
    store = plain.home / "nginx/store"
    with webdav(store.parent) as address:
        plain.write(
            ".tfci/remote.toml",
            f"""
            docker.args = ["--network=host"]
            remote = {{ cache = "http://{address}", headers = ["x-api-key=hunter2hunter2"] }}
            """,
        )
        plain.commit()
        plain.tfci("run", "test", "-p", "remote", "--set", "remote.read_only=1")
        assert list(store.iterdir()) == []
        plain.tfci("clean")
        plain.tfci("run", "test", "-p", "remote")
        executed = plain.result["cache"]["executed"]
        second = plain.beside("second")
        second.git("clone", "-q", plain.root, ".")
        out = second.tfci("run", "test", "-p", "remote").out
    assert second.result["cache"]["executed"] == 0 < second.result["cache"]["remote_hits"] <= executed
    assert "100% of" in out
    assert "remote)" in out
    assert "hunter2" not in out + second.read("build_output/result.json") + second.read(
        "build_output/index.html"
    )


def test_bisecting_a_real_regression_across_an_unbuildable_stretch(plain):
    plain.write(".git/info/exclude", "tfci.toml\n")
    edits = {4: ("#include", "#inclde"), 12: ("#inclde", "#include"), 17: ("% 400", "% 300")}
    commits = [plain.commit("good")]
    for number in range(1, 25):
        if number in edits:
            plain.replace("calendar.cc", *edits[number])
        plain.append("calendar.cc" if number in (6, 8, 10, 21) else "notes.txt", f"// {number}")
        commits.append(plain.commit(f"change {number}"))

    done = plain.tfci("bisect", "--good", commits[0], "--bad", "HEAD", "--format=json", "--", "//:days_test")
    assert done.json["culprit"] == commits[17]
    assert "7 of them touch what the targets depend on" in done.err
    assert " skip " in done.err
    for log in (plain.root / "build_output/bisect").glob(f"*-{commits[16][:12]}/script.log"):
        assert "Executed 1 out of 1 test" in log.read_text()
    assert (len(plain.containers()), any(plain.root.glob("build_output/cache/*/cas"))) == (0, True)
    assert plain.git("status", "--porcelain") == ""
    with opened(plain.root / "build_output/bisect/index.html") as page:
        assert "change 17" in page.locator("header").inner_text()
        assert page.locator("#chart circle").count() == done.json["probes"]
        assert page.locator("#chart rect").count() == 1

    done = plain.tfci(
        "bisect",
        "--good",
        commits[0],
        "--bad",
        commits[9],
        "--symptom=build",
        "--format=json",
        "--",
        "//:days",
    )
    assert done.json["culprit"] == commits[4]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_tfci_runs_the_example(tmp_path, source):
    with Project.new(tmp_path / "source") as copy, Project.new(tmp_path) as project:
        listed = subprocess.check_output(
            ["git", "ls-files", "-coz", "--exclude-standard"], cwd=REPOSITORY, text=True
        )
        for name in filter(lambda name: (REPOSITORY / name).is_file(), listed.split("\0")):
            copy.write(name, (REPOSITORY / name).read_bytes())
        copy.commit()
        wanted = f"git+{copy.root.as_uri()}"
        if source == "wheel":
            subprocess.run([sys.executable, "-m", "build", "-o", tmp_path / "dist", copy.root], check=True)
            [wanted] = (tmp_path / "dist").glob("*.whl")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
        subprocess.run(
            [
                sys.executable,
                "-m",
                "pip",
                "--python",
                tmp_path / "venv",
                "install",
                "-q",
                "--no-compile",
                wanted,
            ],
            check=True,
        )
        os.rename(copy.root, tmp_path / "gone")

        project.launcher = [str(tmp_path / "venv/bin/tfci")]
        project.copy_example("mini_tensorflow")
        project.write("ci/official/envs/py311", "TFCI_PYTHON_VERSION=3.11")
        project.tfci("run", "pycpp", env={"TFCI": "py311,linux_x86,disk_cache", "PYTHONPATH": ""})
        assert list(project.statuses.values()) == ["passed"] * 3
        assert "Passed" in project.read("build_output/index.html")


def test_failed_with_two_filtered_steps_repeats_and_a_password_that_is_a_common_word(plain):
    plain.env["AWS_SECRET_ACCESS_KEY"] = "test"
    plain.replace("BUILD", 'srcs = ["usage_test.sh"],', 'srcs = ["usage_test.sh"],\n    tags = ["usage"],')
    steps = (f'{{ bazel = ["test", "--test_tag_filters={tag}", "//..."] }}' for tag in ("-usage", "usage"))
    plain.job("both", *steps)
    plain.write("usage_test.sh", "#!/bin/sh\necho $TEST_RUN_NUMBER; exit 1")
    flags = ["--runs_per_test=2", "--test_env", "API_TOKEN=hunter2"]
    plain.tfci("run", "both", "--", *flags, code=3)
    assert {"1", "2"} <= set(plain.read("build_output/logs/usage_test.log").split())
    assert "-- '--runs_per_***=2' '--***_env' 'API_TOKEN=***'" in plain.tfci("run", "--failed", code=2).err
    plain.tfci("run", "--failed", "--", *flags, code=3)
    plain.git("checkout", "usage_test.sh")
    assert "not the run that failed" not in plain.tfci("run", "--failed", "--", *flags).err
    assert plain.statuses == {"//:usage_test": "passed"}
