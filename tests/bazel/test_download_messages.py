"""Messages of failed downloads, as Bazel 7.7.1, 8.7.0 and 9.0.0 printed them for a server on loopback."""

import pytest

from tfci.bazel import downloads
from tfci.bazel.downloads import Download, Fetches

URL, OTHER = "http://127.0.0.1:8000/a", "http://127.0.0.1:8000/b"
CHECKSUM = f"Checksum was {'f' * 64} but wanted {'0' * 64}"
CAUSES = {
    "GET returned 500 Internal Server Error": True,
    "GET returned 502 Bad Gateway": True,
    "GET returned 503 Service Unavailable": True,
    "GET returned 504 Gateway Timeout": True,
    "GET returned 408 Request Timeout": True,
    "GET returned 429 Too Many Requests": True,
    "Connection reset": True,
    "Connection refused": True,
    "Unexpected end of file from server": True,
    "Premature EOF": True,
    "Read timed out": True,
    "GET returned 501 Not Implemented": False,
    "GET returned 401 Unauthorized": False,
    "GET returned 403 Forbidden": False,
    "GET returned 404 Not Found": False,
    CHECKSUM: False,
}
CRASH = """\
FATAL: bazel crashed due to an internal error. Printing stack trace:
java.lang.RuntimeException: Unrecoverable error while evaluating node 'REPOSITORY_DIRECTORY:@@dep' (requested
Caused by: java.lang.InterruptedException: Read timed out
\tat com.google.devtools.build.lib.bazel.repository.downloader.HttpDownloader.download(
"""


def printed(causes, folder="external/dep"):
    warnings = "".join(
        f"WARNING: Download from {url} failed: class java.io.IOException {cause}\n"
        for url, cause in causes.items()
    )
    error = f"Error downloading [{', '.join(causes)}] to /base/{folder}/f: {[*causes.values()][-1]}"
    return (
        f"{warnings}Error in download: java.io.IOException: {error}\n"
        f"ERROR: no such package '@@dep//': java.io.IOException: {error}\n"
    )


@pytest.mark.parametrize(("cause", "is_transient"), CAUSES.items())
def test_each_cause_in_a_repository_and_in_a_registry(cause, is_transient):
    of_registry = (
        "ERROR: Error computing the main repository mapping: Error accessing registry http://127.0.0.1:8000: "
        f"Failed to fetch registry file {URL}: {cause}\n"
    )
    for code, output in ((1, printed({URL: cause})), (32, of_registry)):
        [failed] = downloads.in_output(code, output)
        assert (failed.causes, failed.is_transient) == ({URL: cause}, is_transient)


@pytest.mark.parametrize(
    ("first", "second", "is_transient"),
    [
        ("GET returned 404 Not Found", "Connection reset", True),
        ("Connection reset", "GET returned 404 Not Found", True),
        ("GET returned 404 Not Found", "GET returned 403 Forbidden", False),
        ("Connection reset", CHECKSUM, False),
    ],
)
def test_mirrors(first, second, is_transient):
    assert (
        downloads.are_transient(downloads.in_output(1, printed({URL: first, OTHER: second}))) == is_transient
    )


def test_a_mirror_that_another_made_up_for_is_no_failure():
    assert downloads.in_output(1, printed({URL: "Connection reset"}).splitlines()[0]) == []


def test_one_lasting_failure_rules_out_a_retry_and_is_named_first():
    output = printed({URL: "Connection reset"}) + printed({OTHER: "GET returned 404 Not Found"}, "external/b")
    failed = downloads.in_output(1, output)
    assert not downloads.are_transient(failed)
    assert downloads.describe(failed).startswith(f"the repository b could not be downloaded from {OTHER} (")


@pytest.mark.parametrize(("output_base", "count"), [("/base", 1), ("/other", 0)])
def test_an_extension_that_the_server_remembers_has_no_event(output_base, count):
    fetches = Fetches(output_base=output_base, has_targets=True)
    fetches.add_output(printed({URL: "Connection reset"}, "modextwd/+ext"))
    assert len(fetches.failures()) == count


def test_a_stalled_body_is_told_from_an_interrupt_and_from_another_crash():
    fetches = Fetches({URL: None})
    assert fetches.stalls(37, CRASH) == [Download({URL: "Read timed out"}, "the repository dep")]
    assert downloads.are_transient(fetches.stalls(8, "ERROR: build interrupted"))
    assert not fetches.stalls(8, "Bazel caught interrupt signal; cancelling pending invocation.")
    assert not fetches.stalls(37, CRASH.splitlines()[0])
    assert not Fetches().stalls(8, "ERROR: build interrupted")


def test_a_login_and_a_query_are_never_shown():
    download = Download({"http://me:p@ss@127.0.0.1/a.zip?sig=abc": "Premature EOF"}, "it")
    assert str(download) == "it could not be downloaded from http://***@127.0.0.1/a.zip?*** (Premature EOF)"
    assert "abc" not in str(Download({URL: f"Bad redirect of {URL}?sig=abc to ftp://me:abc@127.0.0.1"}, "it"))
