"""Kokoro's details and links on the pages."""

from support.browser import opened

JOB = {
    "KOKORO_JOB_NAME": "tensorflow/official/cpu <b>",
    "KOKORO_BUILD_ID": "1a2b",
    "KOKORO_GITHUB_PULL_REQUEST_NUMBER_tensorflow": "123",
    "KOKORO_GITHUB_PULL_REQUEST_URL_tensorflow": "https://example.com/pull/123",
}


def test_the_page_links_to_the_job_the_pull_request_and_resultstore(project):
    project.job("job", "exit 1")
    project.tfci("run", "job", env=JOB, code=1)
    with opened(project.root / "build_output/index.html") as page:
        names, texts = (page.locator(f"#kokoro {tag}").all_inner_texts() for tag in ("dt", "dd"))
        links = [link.get_attribute("href") for link in page.locator("#kokoro a").all()]
    assert list(zip(names, texts, strict=True))[:3] == [
        ("Job", "tensorflow/official/cpu <b>"),
        ("Build ID", "1a2b"),
        ("Pull request", "#123"),
    ]
    assert links == [
        "https://example.com/pull/123",
        "https://source.cloud.google.com/results/invocations/1a2b",
        "http://sponge2/1a2b",
        "http://sponge/target:tensorflow/official/cpu%20%3Cb%3E",
        "http://fusion2/ci/kokoro/prod:tensorflow%2Fofficial%2Fcpu%20%3Cb%3E",
        "http://cs/f:devtools/kokoro/config/prod/tensorflow/official/cpu%20%3Cb%3E",
        "http://cs/f:learning/brain/testing/kokoro/official/cpu%20%3Cb%3E",
        "http://cs/tensorflow/official/cpu%20%3Cb%3E",
    ]


def test_only_a_plain_web_address_is_a_link(project):
    project.job("job", "true")
    for url in ("javascript:unwanted", "https://me:unwanted@example.com/pull/123"):
        project.tfci("run", "job", env=JOB | {"KOKORO_GITHUB_PULL_REQUEST_URL_tensorflow": url})
        page = project.read("build_output/index.html")
        assert "<dd>#123</dd>" in page
        assert "unwanted" not in page


def test_a_matrixs_page_has_the_links_and_a_page_made_elsewhere_has_none(project):
    project.job("job", "true")
    project.tfci("matrix", "job", "--axis=py311", env=JOB)
    assert "invocations/1a2b" in project.read("build_output/index.html")
    project.tfci("run", "job")
    assert "Kokoro" not in project.read("build_output/index.html")
