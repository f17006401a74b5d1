"""The documented nightly workflow, each job in a clone and a process of its own, across midnight."""

import json
import re
import shlex

import pytest
import yaml

from support.package_index import PackageIndex
from support.project import REPOSITORY, Project
from support.releases import (
    BUILD,
    BUMP,
    FIELDS,
    LISTINGS,
    STAGE,
    make_releasable,
    names,
    set_clock,
    wheel_name,
)
from support.servers import BUCKET, Bucket, gcs_environment, serve, strict_gcs

pytestmark = pytest.mark.slow

WORKFLOW = yaml.safe_load((REPOSITORY / "docs/workflows/nightly.yml").read_text())
BEFORE_MIDNIGHT, AFTER_MIDNIGHT = "2026-01-05T23:58", "2026-01-06T00:03"
VERSION = "1.2.0.dev20260105"


class Pipeline:
    """Runs the workflow's tfci steps with the words and variables that GitHub would give them."""

    def __init__(self, origin, services):
        self.origin, self.services = origin, services
        self.context = {"vars.RELEASE_BUCKET": BUCKET, "secrets.PYPI_TOKEN": "pypi-hunter2hunter2"}
        self.machines = 0

    def fill(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: self.context[match[1]], text)

    def run(self, job, moment, *, cell=None, code=0, **env):
        self.machines += 1
        folder = self.origin.home / f"machine-{self.machines}"
        machine = Project(folder / "checkout", folder)
        machine.git("clone", "-q", str(self.origin.root), ".")
        set_clock(machine, moment)
        self.context |= {f"matrix.{key}": value for key, value in (cell or {}).items()}
        step = WORKFLOW["jobs"][job]["steps"][-1]
        variables = WORKFLOW["env"] | step.get("env", {}) | {"TFCI": step["with"]["profiles"]}
        env |= {name: self.fill(value) for name, value in variables.items()} | self.services
        env |= {"GITHUB_ACTIONS": "true", "GITHUB_OUTPUT": str(folder / "outputs")}
        done = machine.tfci(*shlex.split(self.fill(step["with"]["args"])), env=env, code=code)
        for line in (folder / "outputs").read_text().splitlines():
            name, _, value = line.partition("=")
            self.context[f"steps.{step.get('id')}.outputs.{name}"] = value
        for name, value in WORKFLOW["jobs"][job].get("outputs", {}).items():
            self.context[f"needs.{job}.outputs.{name}"] = self.fill(value)
        return done


@pytest.fixture
def pipeline(project):
    make_releasable(project)
    jobs = "".join(project.read("tfci.toml").partition("[jobs.")[1:])
    project.write("tfci.toml", f"docker.enable = false\n{FIELDS}\n{jobs}")
    project.write(".tfci/release.toml", (REPOSITORY / "docs/workflows/release.toml").read_text())
    project.commit()
    bucket, index = Bucket(), PackageIndex()
    with strict_gcs(bucket) as storage_url, serve(index) as index_url:
        services = gcs_environment(storage_url) | {"TWINE_REPOSITORY_URL": f"{index_url}/legacy/"}
        yield Pipeline(project, services), bucket, index


def test_a_nightly_with_a_failed_cell_publishes_one_version_once(pipeline):
    github, bucket, index = pipeline

    def published():
        return {name: data for name, data in bucket.objects.items() if not name.startswith("staging/")}

    github.run("plan", BEFORE_MIDNIGHT)
    cells = json.loads(github.context["needs.plan.outputs.matrix"])["include"]
    github.run("wheel", BEFORE_MIDNIGHT, cell=cells[0])
    github.run("wheel", BEFORE_MIDNIGHT, cell=cells[1], code=1, MEANWHILE="false")
    github.run("wheel", AFTER_MIDNIGHT, cell=cells[2])
    assert "matches *-cp312-*.whl" in github.run("upload", AFTER_MIDNIGHT, code=1).text
    assert (published(), index.uploads) == ({}, [])

    github.run("wheel", AFTER_MIDNIGHT, cell=cells[1])
    assert "::warning" not in github.run("upload", AFTER_MIDNIGHT).text
    wheels = [wheel_name(VERSION, python) for python in ("311", "312", "313")]
    assert sorted(index.files) == wheels
    assert sorted(published()) == sorted(
        f"nightly/{folder}/{name}" for folder in (VERSION, "latest") for name in (*wheels, *LISTINGS)
    )
    assert all(published()[f"nightly/{VERSION}/{name}"] == index.files[name] for name in wheels)

    before = (published(), dict(index.files), list(index.uploads))
    github.origin.commit("a later commit on the same day")
    for cell in cells:
        github.run("wheel", AFTER_MIDNIGHT, cell=cell, CONTENT="# other bytes")
    refusal = github.run("upload", AFTER_MIDNIGHT, code=1).text
    assert f"/legacy/ has {wheels[0]} with other bytes" in refusal
    assert f"nightly/{VERSION}/ has {wheels[0]} with other bytes" in refusal
    assert (published(), index.files, index.uploads) == before


def test_the_profile_has_nothing_of_tensorflows_own_pipeline(tensorflow):
    tensorflow.write(".tfci/release.toml", (REPOSITORY / "docs/workflows/release.toml").read_text())
    for job in ("wheel", "upload"):
        plan = json.dumps(
            tensorflow.plan(job, "-p", "py311,linux_x86,release", env={"RELEASE_BUCKET": BUCKET})
        )
        assert f"gs://{BUCKET}/staging/" in plan
        assert not re.search("cache_push|KOKORO|gs://tensorflow", plan)


@pytest.fixture
def without_version_file(project):
    """Its build takes a nightly's date as an argument, as a Bazel build takes it as a flag."""
    make_releasable(project)
    project.replace("tfci.toml", FIELDS, "")
    project.replace("build.py", ".strip()", '.strip() + "".join(sys.argv[1:])')
    dated = BUILD[0].replace('"build.py"', '"build.py", "${vars.suffix}"')
    project.job("nightly", BUMP, dated, BUILD[1], STAGE)
    project.append("tfci.toml", '[vars]\nsuffix = ""')
    project.append(
        "tfci.toml", '[[when]]\nif.switch = "version.nightly"\nvars.suffix = ".dev${version.date}"'
    )
    project.commit()
    return project


def test_a_nightly_needs_no_version_file_and_is_uploaded_on_the_next_day(without_version_file):
    project = without_version_file
    set_clock(project, BEFORE_MIDNIGHT)
    project.tfci("run", "nightly", "--set=version.nightly=1", "--yes")
    assert "version.date=20260105" in project.result["repeat"]
    assert not project.result["dirty"]
    set_clock(project, AFTER_MIDNIGHT)
    project.tfci("run", "upload", "--set=version.nightly=1", "--yes")
    assert names(project.store / "final" / VERSION) == [wheel_name(VERSION)]


def test_a_nightly_whose_date_reaches_no_command_is_refused(without_version_file):
    done = without_version_file.tfci("run", "wheel", "--set=version.nightly=1", "--yes", code=2)
    assert "a flag that gives ${version.date} to the build" in done.err


def test_a_nightly_whose_build_ignores_the_date_stages_nothing(without_version_file):
    project = without_version_file
    project.replace("build.py", "sys.argv[1:]", "[]")
    done = project.tfci("run", "nightly", "--set=version.nightly=1", "--yes", code=1)
    assert "is not the nightly of" in done.err
    assert not any((project.store / "staging").iterdir())


@pytest.mark.parametrize("has_version_file", [True, False])
def test_a_matrix_is_rerun_with_its_own_date_on_later_days(project, request, has_version_file):
    if has_version_file:
        make_releasable(project)
    else:
        request.getfixturevalue("without_version_file")
    suffix = "" if has_version_file else "${vars.suffix}"
    built = project.home / "built"
    project.job("dated", BUMP, f"echo $(cat VERSION){suffix} >>{built}", 'exit "$CODE"')
    project.commit()
    set_clock(project, BEFORE_MIDNIGHT)
    first = ("dated", "--axis=py311,py312", "--fail-fast", "--set=version.nightly=1")
    project.tfci("matrix", *first, env={"CODE": "6"}, code=6)
    for day, code in ((6, 6), (7, 0), (8, 0)):
        set_clock(project, f"2026-01-0{day}T12:00")
        project.tfci("matrix", "--failed", env={"CODE": str(code)}, code=code)
    assert built.read_text().split() == [VERSION] * 5
