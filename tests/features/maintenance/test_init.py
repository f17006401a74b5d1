"""The files that `tfci init` writes, and what it refuses."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tfci.features.maintenance.pipeline_hosts import HOSTS

from support.ci_host import SOURCE, Host, Job
from support.github_runner import WORKFLOW, run_workflow
from support.other_runners import TOKEN, buildkite_job, gitlab_job
from support.project import REPOSITORY, need

DIGEST = "sha256:" + "d" * 64
COMMIT = "c" * 40
ODD_FOLDER = "-a b/${{ github.sha }} $HOME $$ $(touch ran) `touch ran` \"'[x]*; #: é🙂"
every_host = pytest.mark.parametrize("ci", HOSTS)


@pytest.fixture
def project(project):
    project.env["DOCKER_HOST"] = f"unix://{project.home}/no-engine.sock"
    project.env["TFCI_DOCKER_ENGINE"] = "docker"
    project.write("MODULE.bazel", "")
    return project


def files_of(project):
    paths = (path for path in project.root.rglob("*") if ".git" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


def settings(project):
    return tomllib.loads(project.read("tfci.toml"))


def check_with_hosts_tool(project, ci):
    if ci == "github":
        tools = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfci-dev")
        argv = [need(tools / "actionlint/bin/actionlint", "actionlint")]
    else:
        schema = {"gitlab": "gitlab-ci", "buildkite": "buildkite"}[ci]
        argv = [sys.executable, "-m", "check_jsonschema", f"--builtin-schema=vendor.{schema}"]
    done = subprocess.run([*argv, HOSTS[ci].path], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def run_merge(host, ci):
    """The job that tests a merge, and the one that pushes its history if it has left any."""
    event = host.merge()
    if ci == "github":
        return tuple(run_workflow(host, event).jobs.values())
    run_job = {"gitlab": gitlab_job, "buildkite": buildkite_job}[ci]
    main = run_job(host, event, "main")
    return main, main.artifact and run_job(host, event, "history", {"main": [main]})


def set_source(project, ci, source=SOURCE):
    project.replace(HOSTS[ci].path, 'INSTALL_TFCI_FROM: ""', f"INSTALL_TFCI_FROM: {source}")


def test_the_jobs_keep_going_in_a_strict_environment(project):
    project.tfci("init", "--image=none")
    for job in ("build", "test"):
        (step,) = project.plan(job)
        assert {"--keep_going", "--incompatible_strict_action_env"} <= set(step["argv"])
    assert settings(project)["docker"] == {"enable": False}


def test_a_project_that_needs_the_callers_path_keeps_it(project):
    project.write(".bazelrc", "build --noincompatible_strict_action_env\n")
    project.tfci("init", "--image=none")
    assert settings(project)["append"]["bazel"]["args"] == ["--keep_going"]


@pytest.mark.parametrize(
    ("name", "known", "written"),
    [
        (
            "host.example:5000/a:1",
            ["other.example/a", "host.example:5000/a"],
            f"host.example:5000/a@{DIGEST}",
        ),
        ("debian", ["docker.io/library/debian"], f"docker.io/library/debian@{DIGEST}"),
        ("renamed:1", ["other.example/a"], "renamed:1"),
        (f"a@{DIGEST}", [], f"a@{DIGEST}"),
    ],
)
def test_an_image_is_pinned_if_the_engine_knows_its_digest(project, name, known, written):
    image = ("id", (), tuple(f"{one}@{DIGEST}" for one in known), 1, "")
    project.inject(f"""
        from tfci.execution.containers.engine import Engine, ImageInfo
        Engine.__init__, Engine.image = lambda *_: None, lambda *_: ImageInfo(*{image})
    """)
    out = project.tfci("init", "--image", name).out
    assert settings(project)["docker"] == {"enable": True, "image": written, "pull": True}
    assert ("can move" in out) == ("@" not in written)


def test_latest_is_never_taken_silently(project):
    assert "bazel:latest can move" in project.tfci("init").out


@every_host
def test_a_new_project_gets_settings_and_a_valid_pipeline(project, ci):
    out = project.tfci("init", "--ci", ci, "--image=none").out
    assert "test" in settings(project)["jobs"]
    assert "Set INSTALL_TFCI_FROM" in out
    check_with_hosts_tool(project, ci)
    assert str(project.root.parent) not in project.read(HOSTS[ci].path)
    assert project.read(".bazelignore") == "build_output\n"


@pytest.mark.parametrize(("ci", "shards"), [("github", 256), ("gitlab", 200), ("buildkite", 256)])
def test_a_sharded_pipeline_is_valid(project, ci, shards):
    project.write("app/MODULE.bazel", "")
    project.tfci("-C", project.root / "app", "init", "--ci", ci, "--image=none", "--shards", shards)
    check_with_hosts_tool(project, ci)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--shards=2"], "--shards goes only with --ci"),
        (["--ci=github", "--shards=0"], "1<=x<=256"),
        (["--ci=github", "--shards=257"], "1<=x<=256"),
        (["--ci=gitlab", "--shards=201"], "at most 200 shards"),
    ],
)
def test_shards_that_it_cannot_write(project, args, said):
    before = files_of(project)
    assert said in project.tfci("init", "--image=none", *args, code=2).err
    assert files_of(project) == before


@every_host
def test_a_pipeline_that_cannot_install_tfci_is_red_and_says_why(project, ci):
    project.tfci("init", "--ci", ci, "--image=none")
    job, _ = run_merge(Host(project), ci)
    assert not job.passed
    assert f"INSTALL_TFCI_FROM: is empty. Set it at the top of {HOSTS[ci].path}" in job.log


@every_host
def test_the_names_of_a_folder_and_a_branch_stay_text(project, ci):
    project.git("branch", "-m", "!c++/$(x)'\"#,]{{é")
    project.write(
        f"{ODD_FOLDER}/tfci.toml", '[jobs.test]\nsteps = [{ run = "pwd; test -z $(find ../.. -name ran)" }]'
    )
    project.tfci("-C", project.root / ODD_FOLDER, "init", "--ci", ci)
    check_with_hosts_tool(project, ci)
    set_source(project, ci)
    job, _ = run_merge(Host(project), ci)
    assert job.passed, job.log
    assert f"/work/{ODD_FOLDER}\n" in (job.artifact / "script.log").read_text()
    assert f"pip install --quiet {SOURCE}" in job.log


def test_a_name_that_cannot_stay_text_is_refused(project):
    workspace = project.write("a\\$b/MODULE.bazel", "").parent
    before = files_of(project)
    assert "cannot name the folder" in project.tfci("-C", workspace, "init", "--ci=buildkite", code=2).err
    assert files_of(project) == before


@every_host
def test_the_job_with_the_token_runs_none_of_the_projects_code(project, ci):
    host, notes = Host(project), project.write(project.home / "notes", "")
    permit = host.repository.root / "may-write"
    profile = f"if [ -e {permit} ]; then echo writer; else echo reader; fi >>{notes}\n"
    project.write("ci/official/envs/ci_default", profile)
    project.write("tfci.toml", 'base = "none"\n')
    project.job("test", "true")
    project.tfci("init", "--ci", ci)
    set_source(project, ci)
    main, history = run_merge(host, ci)
    assert host.history, main.log + history.log
    assert set(notes.read_text().split()) == {"reader"}


@pytest.mark.parametrize("shards", [[], ["--shards=1"]], ids=["whole", "sharded"])
def test_only_the_history_job_may_write_and_its_failure_is_not_the_workflows(project, shards):
    project.job("test", "true")
    project.tfci("init", "--ci=github", *shards)
    workflow = yaml.safe_load(project.read(WORKFLOW))
    assert workflow["permissions"] == {"contents": "read"}
    assert [name for name, job in workflow["jobs"].items() if "permissions" in job] == ["history"]
    assert not any("${{" in step.get("run", "") for job in workflow["jobs"].values() for step in job["steps"])

    set_source(project, "github")
    host = Host(project)
    host.repository.write("hooks/pre-receive", "#!/bin/sh\nexit 1\n")
    run = run_workflow(host, host.merge())
    assert (run.passed, run.jobs["history"].passed, host.history) == (True, False, ""), run.log


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("git@example.invalid:a/b.git", "https://example.invalid/a/b.git"),
        ("ssh://git@example.invalid:22/a/b.git", "https://example.invalid/a/b.git"),
        ("https://example.invalid:8443/a/b.git", "https://example.invalid:8443/a/b.git"),
    ],
)
def test_git_gets_the_token_and_the_machine_does_not_keep_it(project, address, expected):
    project.job("test", "true")
    project.tfci("init", "--ci=buildkite")
    set_source(project, "buildkite")
    project.replace(HOSTS["buildkite"].path, "$$BUILDKITE_REPO", address)
    host, kept = Host(project), project.home / "credentials"
    # In place of tfci, this asks git for the login and then says that it worked, as a push does.
    script = """#!/bin/sh
        cd "$2"
        git remote get-url origin
        echo "url=$(git remote get-url origin)" | git credential fill | tee login
        git credential approve <login
    """
    host.env["INSTALLED_TFCI"] = str(project.write(project.home / "tfci", script, executable=True))
    config = project.write(project.home / "gitconfig", f"[credential]\nhelper = store --file={kept}\n")
    host.env["GIT_CONFIG_GLOBAL"] = str(config)
    log = buildkite_job(host, host.merge(), "history", {"main": [Job(artifact=host.tools)]}).log
    assert {expected, f"password={TOKEN}"} <= set(log.splitlines())
    assert not kept.exists()


@pytest.mark.parametrize(
    ("jobs", "chosen"),
    [
        ({"lint": "true", "test": "true"}, "test"),
        ({"all": '{ bazel = ["build", "//..."] }', "unit": '{ bazel = ["test", "//..."] }'}, "unit"),
        ({"a": '{ bazel = ["test", "//a"] }', "b": '{ bazel = ["test", "//b"] }'}, "NAME-A-JOB"),
        ({"release": '{ bazel = ["test", "//..."] }, { run = "./publish" }'}, "NAME-A-JOB"),
        ({'"$(x)"': '{ bazel = ["test", "//..."] }'}, "NAME-A-JOB"),
    ],
)
def test_beside_a_tfci_toml_it_finds_the_job_and_edits_nothing(project, jobs, chosen):
    for name, steps in jobs.items():
        project.job(name, steps)
    before = files_of(project)
    out = project.tfci("init", "--ci=github").out
    assert re.findall(r'tfci" run (\S+)', project.read(WORKFLOW)) == [chosen, chosen]
    assert ("cannot tell which job" in out) == (chosen == "NAME-A-JOB")
    assert before.items() <= files_of(project).items()


def test_bazel_ignores_the_pipelines_output_folder_beside_the_projects_own(project):
    project.write("tfci.toml", 'output.dir = "out"')
    project.write(".bazelignore", "out")
    project.tfci("init", "--ci=gitlab")
    assert project.read(".bazelignore") == "out\nbuild_output\n"


def test_a_tensorflow_checkout_gets_only_the_pipeline(tensorflow):
    assert "which are a guess" in tensorflow.tfci("init", "--ci=github").out
    assert not (tensorflow.root / "tfci.toml").exists()
    words = re.search(r'tfci" run (pycpp .*) --triage', tensorflow.read(WORKFLOW))[1].split()
    tensorflow.append(".bazelrc", "build:tf_public_cache --remote_upload_local_results=false")
    assert "--config=linux_cpu_pycpp_test" in str(tensorflow.plan(*words))


def test_the_default_branch_is_the_remotes_and_not_the_current_one(project):
    project.git("remote", "add", "origin", str(project.home / "absent"))
    project.git("update-ref", "refs/remotes/origin/release/2", "HEAD")
    project.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/release/2")
    assert "default branch" not in project.tfci("init", "--ci=github").out
    assert 'branches: ["release/2"]' in project.read(WORKFLOW)


def test_a_guessed_branch_is_named(project):
    project.git("checkout", "-qb", "add-ci")
    assert "Check that 'main' is the default branch" in project.tfci("init", "--ci=github").out


@pytest.mark.parametrize(
    ("url", "written"),
    [
        ("https://example.invalid/a/tfci.git", f"git+https://example.invalid/a/tfci.git@{COMMIT}"),
        ("https://me:hunter2@example.invalid/tfci", ""),
        ("https://example.invalid/tfci?token=hunter2", ""),
        ("ssh://git@example.invalid/tfci", ""),
        ("file:///home/me/tfci", ""),
    ],
)
def test_the_pipeline_installs_this_very_commit_if_others_can_reach_it(project, url, written):
    origin = json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}})
    info = project.write(project.home / "site/tfci-1.dist-info/direct_url.json", origin).parent
    project.write(info / "METADATA", "Name: tfci\nVersion: 1\n")
    project.inject(f"import sys; sys.path.insert(0, {str(info.parent)!r})")
    out = project.tfci("init", "--ci=github").out
    assert yaml.safe_load(project.read(WORKFLOW))["env"]["INSTALL_TFCI_FROM"] == written
    assert "hunter2" not in out


@pytest.mark.docker  # It needs no engine, but is too slow for the quick tests.
def test_a_committed_wheel_really_installs_and_has_the_templates(project):
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "-q",
        "--no-deps",
        "-w",
        project.root / "tools",
        REPOSITORY,
    ]
    subprocess.run(build, check=True)
    project.job("test", '"$RUNNER_TEMP/tfci-venv/bin/tfci" init --ci gitlab')
    project.write("venv.py", "raise SystemExit('the project has modules of its own')")
    project.tfci("init", "--ci=github")
    set_source(project, "github", next(project.root.glob("tools/*.whl")).relative_to(project.root))
    host = Host(project)
    (host.tools / "python3").unlink()
    # pip's own settings are in the real home folder.
    host.env = {"PYTHONPATH": "", "PIP_COMPILE": "false", "HOME": os.environ["HOME"], **project.env}
    run = run_workflow(host, host.merge())
    assert [job.passed for job in run.jobs.values()] == [True, True], run.log
    assert "/.gitlab-ci.yml" in run.log


@pytest.mark.parametrize("name", [WORKFLOW, ".github", "tfci.toml"])
def test_a_dangling_link_is_in_the_way(project, name):
    (project.root / name).parent.mkdir(parents=True, exist_ok=True)
    (project.root / name).symlink_to(project.root / "absent")
    before = files_of(project)
    assert str(project.root / name) in project.tfci("init", "--ci=github", code=2).err
    assert files_of(project) == before


@every_host
def test_an_existing_pipeline_stops_it_before_any_write(project, ci):
    project.write(HOSTS[ci].path, "ours")
    before = files_of(project)
    assert "exists already" in project.tfci("init", "--ci", ci, code=2).err
    assert files_of(project) == before


def test_a_write_that_fails_takes_back_the_others(project):
    (project.root / ".bazelignore").mkdir()
    before = files_of(project)
    assert ".bazelignore" in project.tfci("init", "--ci=github", code=125).err
    assert files_of(project) == before


@pytest.mark.parametrize(
    ("text", "args", "said"), [("", ["--image=none"], "--image is for a new"), ("[jobs", [], "tfci.toml")]
)
def test_settings_that_it_cannot_use_or_would_have_to_edit(project, text, args, said):
    project.write("tfci.toml", text)
    before = files_of(project)
    assert said in project.tfci("init", "--ci=github", *args, code=2).err
    assert files_of(project) == before


def test_a_pipeline_needs_a_repository(project):
    loose = project.beside("loose")
    loose.write("MODULE.bazel", "")
    assert "not a git checkout" in loose.tfci("init", "--ci=github", "--image=none", code=2).err
    assert [path.name for path in loose.root.iterdir()] == ["MODULE.bazel"]
