"""Runs a GitHub workflow on the stand-in host. A key or an action that it does not know is an error."""

import json
import re
import shutil
from dataclasses import dataclass, field

import yaml

from tfci.util.files import remove_tree

from support.ci_host import Job

WORKFLOW = ".github/workflows/tfci.yml"
EXPRESSION = re.compile(r"\$\{\{((?:'[^']*'|[^'])*?)\}\}")
TOKEN = re.compile(r"'(?:[^']|'')*'|[A-Za-z_][\w.-]*(?:\(\))?|&&|\|\||[=!]=|\S")
OPERATORS = {"&&": "and", "||": "or", "!": "not", "==": "==", "!=": "!=", "(": "(", ")": ")"}
JOB_KEYS = {
    "needs",
    "if",
    "runs-on",
    "timeout-minutes",
    "continue-on-error",
    "permissions",
    "strategy",
    "steps",
}
STEP_KEYS = {"id", "name", "if", "env", "run", "uses", "with"}


def evaluate(expression, context):
    """`context` has each value by its whole name, such as `github.ref` or `always()`."""

    def in_python(token):
        if token in OPERATORS:
            return OPERATORS[token]
        if token.startswith("'"):
            return repr(token[1:-1].replace("''", "'"))
        return repr(context.get(token, "") if token.startswith("steps.") else context[token])

    return eval(" ".join(map(in_python, TOKEN.findall(expression))))


def expand(value, context):
    if isinstance(value, dict):
        return {key: expand(inner, context) for key, inner in value.items()}
    return EXPRESSION.sub(lambda found: str(evaluate(found[1], context)), str(value))


def is_due(item, context, *, all_passed):
    """Whether a job or a step runs. A condition that does not ask for the status also needs success."""
    condition = item.get("if", "success()").removeprefix("${{").removesuffix("}}")
    status = {"success()": all_passed, "failure()": not all_passed, "always()": True, "cancelled()": False}
    return (all_passed or "()" in condition) and evaluate(condition, context | status)


@dataclass
class Run:
    """One attempt of a run of a workflow."""

    id: int
    attempt: int = 1
    jobs: dict = field(default_factory=dict)  # Those that ran.
    outputs: dict = field(default_factory=dict)  # Of the steps, by their names in an expression.
    passed: bool = True

    @property
    def log(self):
        return "".join(job.log for job in self.jobs.values())


def run_workflow(host, event, *, after=None, again=(), lost=()):
    """Run the workflow as the event's own commit has it.

    `after` an earlier attempt, only its failed jobs, those named in `again`, and what needs them run.
    The machine of a `lost` job dies before its first step.
    """
    workflow = yaml.safe_load(host.repository.git("show", f"{event.commit}:{WORKFLOW}"))
    triggers = workflow[True]  # To YAML 1.1, that is what `on` means.
    assert event.name in triggers
    assert [re.sub(r"\\(.)", r"\1", one) for one in triggers["push"]["branches"]] == [host.branch]
    run = Run(after.id, after.attempt + 1) if after else Run(host.number())
    context = {"github.event_name": event.name, "github.run_id": run.id, "github.run_attempt": run.attempt}
    results, started = {}, set()
    for key, job in workflow["jobs"].items():
        assert set(job) <= JOB_KEYS
        needed = job.get("needs")
        if not is_due(job, context, all_passed=not needed or results[needed] == "success"):
            results[key] = "skipped"
            continue
        known = context | ({f"needs.{needed}.result": results[needed]} if needed else {})
        asks_to_write = job.get("permissions", workflow["permissions"])["contents"] == "write"
        cells = matrix_of(key, job)
        for name, values in cells.items():
            earlier = after and after.jobs.get(name)
            if earlier and earlier.passed and name not in again and needed not in started:
                run.jobs[name] = earlier
                continue
            started.add(key)
            with host.machine(may_write=asks_to_write and not event.from_fork) as machine:
                runner = Runner(host, event, machine, known | values, workflow["env"])
                for step in () if name in lost else job["steps"]:
                    runner.step(step)
            runner.job.passed &= name not in lost
            run.jobs[name] = runner.job
            run.outputs |= runner.context
        results[key] = "success" if all(run.jobs[name].passed for name in cells) else "failure"
        run.passed &= results[key] == "success" or job.get("continue-on-error", False)
    return run


def matrix_of(key, job):
    """The `matrix` context of each of a job's copies, by the name that GitHub gives that."""
    if "strategy" not in job:
        return {key: {}}
    assert job["strategy"]["fail-fast"] is False
    ((axis, values),) = job["strategy"]["matrix"].items()
    return {f"{key} ({value})": {f"matrix.{axis}": value} for value in values}


class Runner:
    """Runs the steps of one job."""

    def __init__(self, host, event, machine, context, env):
        self.host, self.event, self.machine, self.job = host, event, machine, Job()
        self.artifacts = host.folder / "artifacts" / str(context["github.run_id"])
        self.context = context | {"runner.os": "Linux", "runner.arch": "X64"}
        self.context |= {"runner.temp": machine.temp, "github.workspace": machine.work}
        self.context = {name: str(value) for name, value in self.context.items()}
        self.env = self._host_variables() | expand(env, self.context)

    def _host_variables(self):
        event, branch, file = self.event, self.host.branch, self.machine.temp / "event.json"
        details = {
            "pull_request": {"base": {"ref": branch, "sha": event.base}, "head": {"sha": event.head}},
            "merge_group": {"base_ref": f"refs/heads/{branch}", "base_sha": event.base},
        }
        file.write_text(
            json.dumps({"repository": {"default_branch": branch}, event.name: details.get(event.name)})
        )
        return {
            "GITHUB_ACTIONS": "true",
            "GITHUB_BASE_REF": branch if event.name == "pull_request" else "",
            "GITHUB_EVENT_NAME": event.name,
            "GITHUB_EVENT_PATH": str(file),
            "GITHUB_REF": event.ref,
            "GITHUB_RUN_ATTEMPT": self.context["github.run_attempt"],
            "GITHUB_RUN_ID": self.context["github.run_id"],
            "GITHUB_SHA": event.commit,
            "GITHUB_STEP_SUMMARY": str(self.machine.temp / "summary.md"),
            "GITHUB_WORKFLOW_REF": f"owner/project/{WORKFLOW}@{event.ref}",
            "GITHUB_WORKSPACE": str(self.machine.work),
            "RUNNER_TEMP": str(self.machine.temp),
        }

    def step(self, step):
        assert set(step) <= STEP_KEYS
        prefix = f"steps.{step.get('id')}"
        if not is_due(step, self.context, all_passed=self.job.passed):
            self.context[f"{prefix}.outcome"] = "skipped"
            return
        if "run" in step:
            passed, outputs = self._script(step)
        else:
            inputs = {
                key.replace("-", "_"): value for key, value in expand(step["with"], self.context).items()
            }
            passed, outputs = ACTIONS[step["uses"].partition("@")[0]](self, **inputs)
        self.job.passed &= passed
        self.context[f"{prefix}.outcome"] = "success" if passed else "failure"
        self.context |= {f"{prefix}.outputs.{name}": value for name, value in outputs.items()}

    def _script(self, step):
        file = self.machine.temp / "outputs"
        file.write_text("")
        env = self.env | expand(step.get("env", {}), self.context) | {"GITHUB_OUTPUT": str(file)}
        done = self.machine.shell(expand(step["run"], self.context), env)
        self.job.log += done.out
        return done.code == 0, dict(line.split("=", 1) for line in file.read_text().splitlines())

    def checkout(self, fetch_depth=1, sparse_checkout="", sparse_checkout_cone_mode="True"):
        assert not sparse_checkout or sparse_checkout_cone_mode == "False"
        self.machine.check_out(self.event, fetch_depth, sparse_checkout)
        return True, {}

    def restore(self, path, key, restore_keys):
        # The path is part of an entry's identity.
        prefixes = [f"{path}:{one}" for one in (key, *restore_keys.splitlines())]
        self.job.restored = self.host.cache.restore(self.event.ref, prefixes, self.machine.work / path)
        return True, {"cache-primary-key": key}

    def save(self, path, key):
        assert key
        self.host.cache.save(self.event.ref, f"{path}:{key}", self.machine.work / path)
        return True, {}

    def upload(self, name, path, overwrite="False", if_no_files_found="warn"):
        if not (self.machine.work / path).exists():
            return if_no_files_found != "error", {}
        if overwrite == "True":
            remove_tree(self.artifacts / name)
        hidden = shutil.ignore_patterns(".*")
        self.job.artifact = shutil.copytree(self.machine.work / path, self.artifacts / name, ignore=hidden)
        return True, {}

    def download(self, path, name="", pattern=""):
        found = list(self.artifacts.glob(name or pattern))
        for artifact in found:
            # One that is alone gets no folder of its own. An artifact keeps neither modes nor times.
            folder = self.machine.work / path / (artifact.name if len(found) > 1 else "")
            shutil.copytree(artifact, folder, copy_function=shutil.copyfile)
        return bool(found or pattern), {}


ACTIONS = {
    "actions/checkout": Runner.checkout,
    "actions/cache/restore": Runner.restore,
    "actions/cache/save": Runner.save,
    "actions/upload-artifact": Runner.upload,
    "actions/download-artifact": Runner.download,
}
