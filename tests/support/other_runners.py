"""Runs one job of a GitLab or Buildkite pipeline on the stand-in host. It does not read their rules."""

import re
import shutil
from string import Template

import yaml

from support.ci_host import Job

TOKEN = "glpat-0123456789abcdefghij"
BUILDKITE_AGENT = f"""#!/bin/sh
case "$*" in
  "secret get HISTORY_TOKEN") echo {TOKEN} ;;
  "artifact download build_output/* $4 --step main") cp -R "$MAINS_ARTIFACT" "$4/build_output" ;;
  *) exit 1 ;;
esac
"""


def gitlab_job(host, event, name, needs=None):
    pipeline = yaml.safe_load(host.repository.git("show", f"{event.commit}:.gitlab-ci.yml"))
    spec = pipeline.get(pipeline[name].get("extends"), {}) | pipeline[name]
    has_token = spec.get("environment", {}).get("name") == "tfci-history"
    with host.machine(may_write=has_token) as machine:
        env = {"GITLAB_CI": "true", "CI_DEFAULT_BRANCH": host.branch, "CI_PROJECT_DIR": str(machine.work)}
        env["CI_PROJECT_URL"] = host.url.removesuffix(".git")
        if event.base:
            env |= {"CI_MERGE_REQUEST_IID": "1", "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": event.base}
        else:
            env["CI_COMMIT_BRANCH"] = host.branch
        if has_token:
            env["HISTORY_TOKEN"] = TOKEN
        for key, value in (pipeline["variables"] | spec.get("variables", {})).items():
            is_literal = isinstance(value, dict) and not value["expand"]
            env[key] = value["value"] if is_literal else Template(value).substitute(env)
        machine.check_out(event, env["GIT_DEPTH"])
        if needs:
            shutil.copytree(needs.artifact, machine.work / needs.artifact.name)

        job = Job()
        for cache in spec.get("cache", ()):
            if cache.get("policy") != "push":
                scope = gitlab_scope(event, cache)
                job.restored = host.cache.restore(scope, [cache["key"]], machine.work / cache["paths"][0])
        run_script(job, machine, "\n".join([*spec.get("before_script", ()), *spec["script"]]), env)
        for cache in spec.get("cache", ()):
            if cache.get("policy") != "pull" and (job.passed or cache.get("when") == "always"):
                overwrite(host, gitlab_scope(event, cache), cache["key"], machine.work / cache["paths"][0])
        if "artifacts" in spec and (job.passed or spec["artifacts"]["when"] == "always"):
            keep_artifact(host, job, machine.work / spec["artifacts"]["paths"][0])
    return job


def gitlab_scope(event, cache):
    return "non_protected" if event.base or cache.get("unprotect") else "protected"


def buildkite_job(host, event, name, needs=None):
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
        else:
            env |= {"BUILDKITE_PULL_REQUEST": "false", "BUILDKITE_BRANCH": host.branch}
        env |= {key: uploaded(value) for key, value in pipeline["env"].items()}
        if needs:
            env["MAINS_ARTIFACT"] = str(needs.artifact)
        machine.check_out(event, step.get("checkout", {}).get("depth", 1000))

        job, caches = Job(), [cache for plugin in step.get("plugins", ()) for cache in plugin.values()]
        for cache in caches:
            job.restored = host.cache.restore("", [cache["restore"]], machine.work / cache["path"])
        run_script(job, machine, uploaded(step["command"]), env)
        for cache in caches:
            if job.passed and "save" in cache:
                overwrite(host, "", cache["save"], machine.work / cache["path"])
        if "artifact_paths" in step:
            keep_artifact(host, job, machine.work / step["artifact_paths"].removesuffix("/**/*"))
    return job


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


def keep_artifact(host, job, path):
    if path.exists():
        job.artifact = shutil.copytree(path, host.folder / "artifacts" / str(host.number()) / path.name)
