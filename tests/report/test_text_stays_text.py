"""Whatever a build prints or names, no report takes it for markup or for a command."""

import json
import re
from xml.etree import ElementTree

import pytest

from support.browser import opened
from support.job_logs import commands_that_github_obeys
from support.wheels import build_wheel, noise

HOSTILE = "</pre><script>alert(1)</script><img src=x.png> ]]> [/bold] "
HOSTILE += "\x1b[31m\x00\n\n# Title\n::error::forged\n100%,a:b"
LABEL = "//pkg:<b>[red]x"


@pytest.fixture
def done(project):
    log = project.write("test.log", HOSTILE.encode() + b"\xff")
    outputs = [
        {"name": "test.log", "uri": log.as_uri()},
        {"name": "test.xml", "uri": project.write("test.xml", "<cut").as_uri()},
    ]
    events = [
        {
            "id": {"testResult": {"label": LABEL}},
            "testResult": {"status": "FAILED", "testActionOutput": outputs},
        },
        {"id": {"testSummary": {"label": LABEL}}, "testSummary": {"overallStatus": "FAILED"}},
    ]
    project.write("events", "\n".join(map(json.dumps, events)))
    project.fake(
        "bazel",
        'for word; do case $word in *_file=*) cp events "${word#*=}" ;; esac; done; cat test.log; exit 3',
    )
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(project.root / "summary")}
    return project.tfci("run", "any", "--", "//x", env=env, code=3)


def test_workflow_commands(done):
    group, end, annotation = commands_that_github_obeys(done.out)
    assert (group, end) == ("::group::bazel test", "::endgroup::")
    assert annotation.startswith("::error title=//pkg%3A<b>[red]x%3A failed::")
    assert "%0A::error::forged%0A100%25,a:b" in annotation


def test_a_mistake_is_an_annotation_too(project):
    err = project.tfci("run", "x\n::warning::forged", env={"GITHUB_ACTIONS": "true"}, code=2).err
    [annotation] = commands_that_github_obeys(err)
    assert annotation.startswith("::error::There is no job")


def test_the_terminal(done):
    assert f"FAILED   {LABEL}\n  | </pre><script>alert(1)</script><img src=x.png> ]]> [/bold] " in done.out


@pytest.mark.usefixtures("done")
def test_markdown(project):
    blocks = project.read("summary").strip().split("\n\n")
    assert all(re.fullmatch(r"<(h3|p|table|details)>.*</\1>", block) for block in blocks)
    assert "<script" not in "".join(blocks)


@pytest.mark.usefixtures("done")
@pytest.mark.parametrize("name", ["junit.xml", "Bazel_Test_and_Build_Results/sponge_log.xml"])
def test_xml(project, name):
    assert (
        "<script>alert(1)</script>"
        in ElementTree.parse(project.root / "build_output" / name).find(".//failure").text
    )


@pytest.mark.usefixtures("done")
def test_html(project):
    with opened(project.root / "build_output/index.html") as page:
        assert "<script>alert(1)</script>" in page.locator(".failure pre").inner_text()
        assert page.locator("#tests code").inner_text() == LABEL


def test_a_summary_stays_under_githubs_limit(project):
    summaries = [
        {"id": {"testSummary": {"label": f"//:{'x' * 500}{n}"}}, "testSummary": {"overallStatus": "FAILED"}}
        for n in range(2000)
    ]
    project.write("events", "\n".join(map(json.dumps, summaries)))
    project.fake("bazel", 'for word; do case $word in *_file=*) cp events "${word#*=}" ;; esac; done; exit 3')
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(project.root / "summary")}
    out = project.tfci("run", "any", "--", "//x", env=env, code=3).out
    assert 500_000 < (project.root / "summary").stat().st_size < 1 << 20
    assert out.count("\n::error ") == 10


def test_the_page_shows_a_wheel_against_its_limit(project):
    wheel = build_wheel(project.root, files={"demo/data": noise(50_000)})
    project.write("tfci.toml", 'wheel = { check_size = true, size_limit = "100k" }\n')
    project.job(
        "job", f"cp {wheel.name} build_output", '{ action = "collect-wheels" }', '{ action = "check-wheels" }'
    )
    project.tfci("run", "job")
    with opened(project.root / "build_output/index.html") as page:
        bar, track = (
            page.locator(name).bounding_box()["width"]
            for name in ("#artifacts .track div", "#artifacts .track")
        )
        assert bar / track == pytest.approx(wheel.stat().st_size / 102_400, abs=0.01)
        assert "of 100.0 KiB" in page.locator("#artifacts").inner_text()
