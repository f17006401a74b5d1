"""Runs one job of a GitLab or Buildkite pipeline on the stand-in host. It does not read their rules.

`earlier` has the latest attempts of the jobs that have run, as a list for each name. `index` counts a
parallel job's copies from 1.
"""

import re
import shutil
from string import Template

import yaml

from support.ci_host import Job

TOKEN = "glpat-0123456789abcdefghij"
BUILDKITE_AGENT = f"""#!/bin/sh
case "$*" in
  "secret get HISTORY_TOKEN") echo {TOKEN} ;;
  "artifact download build_output/* $4 --step $6") cp -R "$EARLIER_STEPS/$6/build_output" "$4" ;;
  "step get outcome --step $5") cat "$EARLIER_STEPS/$5/outcome" ;;
  *) exit 1 ;;
esac
"""


def gitlab_job(host, event, name, earlier=None, index=1):
    pipeline = yaml.safe_load(host.repository.git("show", f"{event.commit}:.gitlab-ci.yml"))
    spec = pipeline.get(pipeline[name].get("extends"), {}) | pipeline[name]
    has_token = spec.get("environment", {}).get("name") == "tfci-history"
    needed = gitlab_needs(pipeline, spec, earlier or {})
    assert all(one.passed for one in needed) or {rule.get("when") for rule in spec["rules"]} == {"always"}
    with host.machine(may_write=has_token) as machine:
        env = {"GITLAB_CI": "true", "CI_DEFAULT_BRANCH": host.branch, "CI_PROJECT_DIR": str(machine.work)}
        env["CI_PROJECT_URL"] = host.url.removesuffix(".git")
        if event.base:
            env |= {"CI_MERGE_REQUEST_IID": "1", "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": event.base}
        else:
            env["CI_COMMIT_BRANCH"] = host.branch
        if "parallel" in spec:
            env |= {"CI_NODE_INDEX": str(index), "CI_NODE_TOTAL": str(spec["parallel"])}
        if has_token:
            env["HISTORY_TOKEN"] = TOKEN
        for key, value in (pipeline["variables"] | spec.get("variables", {})).items():
            is_literal = isinstance(value, dict) and not value["expand"]
            env[key] = value["value"] if is_literal else Template(value).substitute(env)
        machine.check_out(event, env["GIT_DEPTH"])
        download(needed, machine.work)

        def expanded(text):
            return Template(text).substitute(env)

        job = Job()
        for cache in spec.get("cache", ()):
            if cache.get("policy") != "push":
                keys = [expanded(key) for key in (cache["key"], *cache.get("fallback_keys", ()))]
                scope = gitlab_scope(event, cache)
                job.restored = host.cache.restore(scope, keys, machine.work / cache["paths"][0])
        run_script(job, machine, "\n".join([*spec.get("before_script", ()), *spec["script"]]), env)
        for cache in spec.get("cache", ()):
            if cache.get("policy") != "pull" and (job.passed or cache.get("when") == "always"):
                key = expanded(cache["key"])
                overwrite(host, gitlab_scope(event, cache), key, machine.work / cache["paths"][0])
        if "artifacts" in spec and (job.passed or spec["artifacts"]["when"] == "always"):
            keep_artifact(host, job, machine, expanded(spec["artifacts"]["paths"][0]))
    return job


def gitlab_needs(pipeline, spec, earlier):
    """The jobs that it waits for, and whose artifacts it gets: those it names, or the earlier stages'."""
    stages = pipeline.get("stages", ["test"])
    before = stages[: stages.index(spec.get("stage", "test"))]
    names = spec.get("needs") or [name for name in earlier if pipeline[name].get("stage", "test") in before]
    return [job for name in names for job in earlier[name]]


def gitlab_scope(event, cache):
    return "non_protected" if event.base or cache.get("unprotect") else "protected"


def buildkite_job(host, event, name, earlier=None, index=1):
    pipeline = yaml.safe_load(host.repository.git("show", f"{event.commit}:.buildkite/pipeline.yml"))
    step = next(step for step in pipeline["steps"] if step["key"] == name)
    host.project.write(host.tools / "buildkite-agent", BUILDKITE_AGENT, executable=True)
    with host.machine(may_write="secret get" in step["command"]) as machine:
        env = {
            "BUILDKITE": "true",
            "BUILDKITE_REPO": host.url,
            "BUILDKITE_PIPELINE_DEFAULT_BRANCH": host.branch,
        }
        if event.base:
            env |= {"BUILDKITE_PULL_REQUEST": "1", "BUILDKITE_PULL_REQUEST_BASE_BRANCH": host.branch}
            env["BUILDKITE_BRANCH"] = host.branch  # As in a fork.
        else:
            env |= {"BUILDKITE_PULL_REQUEST": "false", "BUILDKITE_BRANCH": host.branch}
        env |= {key: uploaded(value) for key, value in pipeline["env"].items()}
        if step.get("parallelism", 1) > 1:
            env["BUILDKITE_PARALLEL_JOB"] = str(index - 1)
            env["BUILDKITE_PARALLEL_JOB_COUNT"] = str(step["parallelism"])
        env["EARLIER_STEPS"] = str(buildkite_dependencies(host, step, earlier or {}))
        machine.check_out(event, step.get("checkout", {}).get("depth", 1000))

        job, caches = Job(), [cache for plugin in step.get("plugins", ()) for cache in plugin.values()]
        keys = {"step": step["label"].replace("%N", str(index)), "pipeline": "pipeline"}
        for cache in caches:
            assert cache["restore"] == "pipeline"  # The plugin tries each level up to that one.
            job.restored = host.cache.restore("", keys.values(), machine.work / cache["path"])
        run_script(job, machine, uploaded(step["command"]), env)
        for cache in caches:
            if job.passed and "save" in cache:
                overwrite(host, "", keys[cache["save"]], machine.work / cache["path"])
        if "artifact_paths" in step:
            keep_artifact(host, job, machine, step["artifact_paths"].removesuffix("/**/*"))
    return job


def buildkite_dependencies(host, step, earlier):
    """A folder with the artifacts and the outcome of each step that this one has waited for."""
    folder, names = host.folder / "steps" / str(host.number()), step.get("depends_on", [])
    for name in earlier.keys() & ([names] if isinstance(names, str) else names):
        passed = all(job.passed for job in earlier[name])
        assert passed or step["allow_dependency_failure"]
        host.project.write(folder / name / "outcome", "passed" if passed else "hard_failed")
        download(earlier[name], folder / name)
    return folder


def uploaded(text):
    """What `pipeline upload` makes of a text. It would replace a variable with the wrong step's value."""
    assert not re.search(r"[$]|\\\\", text.replace("$$", ""))
    return text.replace("$$", "$")


def run_script(job, machine, script, env):
    done = machine.shell(script, env, shell="sh")
    job.passed, job.log = done.code == 0, done.out


def overwrite(host, scope, key, path):
    host.cache.entries.pop((scope, key), None)
    host.cache.save(scope, key, path)


def keep_artifact(host, job, machine, path):
    if (machine.work / path).exists():
        job.artifact = shutil.copytree(machine.work / path, host.folder / "artifacts" / str(host.number()))
        job.artifact_path = path


def download(jobs, folder):
    """Both hosts put an artifact where it was, so a later one overwrites another of the same path."""
    for job in jobs:
        if job.artifact:
            shutil.copytree(job.artifact, folder / job.artifact_path, dirs_exist_ok=True)
