"""A Kokoro job's details and links, for the pages. They are those of TensorFlow's generate_index_html.sh."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

# With no user name or password, which a page must not hold.
_WEB_ADDRESS = re.compile(r"https?://[\w.:-]+(/\S*)?", re.ASCII | re.IGNORECASE)


class KokoroRow(NamedTuple):
    """One detail of a job, with its link if it has one."""

    name: str
    text: str
    url: str = ""


def rows(environ: Mapping[str, str]) -> list[KokoroRow]:
    """Return the details whose variables are set."""

    def value(name: str) -> str:
        return environ.get(f"KOKORO_{name}", "")

    job, build, changelist = value("JOB_NAME"), value("BUILD_ID"), value("PIPER_CHANGELIST")
    number, url = value("GITHUB_PULL_REQUEST_NUMBER_tensorflow"), value("GITHUB_PULL_REQUEST_URL_tensorflow")
    url = url if _WEB_ADDRESS.fullmatch(url) else ""
    found = [
        KokoroRow("Job", job),
        KokoroRow("Pool", value("JOB_POOL")),
        KokoroRow("Build ID", build),
        KokoroRow("Changelist", changelist and f"cl/{changelist}"),
        KokoroRow("Pull request", f"#{number}" if number else url, url),
        KokoroRow("Commit", value("GIT_COMMIT_tensorflow")),
        _link("ResultStore", "https://source.cloud.google.com/results/invocations/", build),
        _link("Sponge2 (Google only)", "http://sponge2/", build),
        _link("Recent jobs in Sponge (Google only)", "http://sponge/target:", job),
        _link("Recent jobs in Test Fusion (Google only)", "http://fusion2/ci/kokoro/prod:", job, safe=""),
        _link("Job definition (Google only)", "http://cs/f:devtools/kokoro/config/prod/", job),
        _link(
            "Build scripts (Google only)",
            "http://cs/f:learning/brain/testing/kokoro/",
            job.replace("tensorflow/", ""),
        ),
        _link("References to the job (Google only)", "http://cs/", job),
    ]
    return [row for row in found if row.text]


def _link(name: str, prefix: str, value: str, safe: str = "/") -> KokoroRow:
    url = value and prefix + quote(value, safe=safe, errors="replace")
    return KokoroRow(name, url, url)
