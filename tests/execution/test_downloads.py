"""Downloads that fail, with real Bazel and a server on loopback."""

import hashlib
import json
import time
from collections import Counter, defaultdict
from http import HTTPStatus

import pytest

from support.planting import LOAD, machines
from support.servers import serve
from support.suites import triage

pytestmark = pytest.mark.docker
BODY = b"content\n" * 100
RULES = """
def _fetched(ctx):
    ctx.download(ctx.attr.urls, "file", sha256 = "SUM")
    ctx.file("BUILD", "exports_files(['file'])")

fetched = repository_rule(_fetched, attrs = {"urls": attr.string_list()})

def _extension(ctx):
    ctx.download("SERVER/index", "index", sha256 = "SUM")
    fetched(name = "extended", urls = ["SERVER/extended"])

extension = module_extension(_extension)
""".replace("SUM", hashlib.sha256(BODY).hexdigest())
NEEDS_DEP = 'check_test(name = "needs", data = ["@dep//:file"])\n'
NEEDS_EXTENSION = 'check_test(name = "needs", data = ["@extended//:file"])\n'


class Server:
    """Answers a path with each of its faults in turn, and then with the file."""

    def __init__(self):
        self.faults, self.requests, self.url = defaultdict(list), Counter(), ""

    def __call__(self, environ, start_response):
        path = environ["PATH_INFO"]
        self.requests[path] += 1
        fault = self.faults[path].pop(0) if self.faults[path] else None
        status = HTTPStatus(fault if isinstance(fault, int) else 200)
        start_response(f"{status.value} {status.phrase}", [("Content-Length", str(len(BODY)))])
        yield BODY[:10]
        if fault == "stall":
            time.sleep(10)
        if fault != "cut":
            yield BODY[10:].upper() if fault == "other bytes" else BODY[10:]


@pytest.fixture
def server():
    app = Server()
    with serve(app) as app.url:
        yield app


@pytest.fixture(scope="module")
def machine_of(tmp_path_factory):
    with machines(tmp_path_factory.mktemp("downloads")) as make:
        yield make


@pytest.fixture
def downloading(machine_of, server):
    """Gives a machine whose repository `dep` has some paths of the server as its mirrors."""

    def make(*paths, version=7, build=NEEDS_DEP):
        machine = machine_of(version)
        project = machine.project
        config = machine.shared / "downloader.cfg"
        config.write_text("allow 127.0.0.1\nblock *\n")
        flags = f"--experimental_downloader_config={config} --repository_cache= --http_connector_attempts=1"
        project.replace(".bazelrc", "--repository_disable_download", f"{flags} --http_timeout_scaling=0.1")
        project.write("fetched.bzl", RULES.replace("SERVER", server.url))
        urls = json.dumps([server.url + path for path in paths or ["/dep"]])
        project.append(
            "MODULE.bazel", f'use_repo_rule("//:fetched.bzl", "fetched")(name = "dep", urls = {urls})'
        )
        project.append("MODULE.bazel", 'use_repo(use_extension("//:fetched.bzl", "extension"), "extended")')
        project.write("BUILD", LOAD + build)
        project.commit("a dependency")
        return machine

    return make


@pytest.mark.parametrize(("version", "faults"), [(7, [503, "cut"]), (8, [502, "stall"]), (9, [429, 500])])
def test_a_download_that_fails_twice_is_tried_again(downloading, server, version, faults):
    machine = downloading(version=version)
    server.faults["/dep"] = faults
    machine.run()
    first, second = machine.project.result["warnings"]
    assert f"dep could not be downloaded from {server.url}/dep (GET returned" in first
    assert second.startswith("Trying again (2 of 2)")
    assert (server.requests["/dep"], machine.executed) == (3, ["//:needs"])
    assert machine.project.result["build_failures"] == []


@pytest.mark.parametrize(("fault", "cause"), [(404, "GET returned 404"), ("other bytes", "Checksum was")])
def test_a_lasting_failure_is_named_without_its_secret(downloading, server, fault, cause):
    machine = downloading("/dep?token=Zq8Xv3Lm9Rt2Wp7K")
    server.faults["/dep"] = [fault]
    summary = machine.run(code=1).err
    assert f"dep could not be downloaded from {server.url}/dep?*** ({cause}" in summary
    assert f"{server.url}/dep?***" in machine.project.result["message"]
    assert "Zq8Xv3Lm9Rt2Wp7K" not in json.dumps(machine.project.result)
    assert server.requests["/dep"] == 1


def test_one_mirror_that_may_recover_is_enough_and_the_retries_end(downloading, server):
    machine = downloading("/first", "/second")
    server.faults.update({"/first": [503] * 3, "/second": [404] * 3})
    machine.run("--set=bazel.retries=1", code=1)
    assert server.requests == {"/first": 2, "/second": 2}
    assert (
        f"/first (GET returned 503 Service Unavailable) or {server.url}/second"
        in machine.project.result["message"]
    )


@pytest.mark.parametrize("rule", ["check_test", "made"])
def test_what_has_failed_beside_a_download_is_not_run_again(downloading, server, rule):
    machine = downloading(build=f'{NEEDS_DEP}{rule}(name = "bad", script = "exit 1")')
    machine.project.replace("rules.bzl", ") | cksum >$@", ") >$@")
    server.faults["/dep"] = [503]
    machine.run(code=1)
    assert (server.requests["/dep"], machine.executed) == (1, ["//:bad"])


def test_an_action_that_prints_such_an_error_causes_no_retry(downloading, server):
    error = f"ERROR: Error downloading [{server.url}/x] to /a/external/x/x: GET returned 503 Busy"
    build = f'made("loud", script = "echo \'{error}\' >&2")\nmade("broken", ["//absent:package"])'
    machine = downloading(build=build)
    done = machine.run("--", "--keep_going", "//...", job="build", code=1)
    assert error in done.text
    assert "Trying again" not in done.text
    assert "could not be downloaded" not in done.text


@pytest.mark.parametrize(("fault", "requests"), [(503, 2), (403, 1)])
def test_a_registry(downloading, server, fault, requests):
    machine, path = downloading(), "/modules/lib/1.0/MODULE.bazel"
    machine.project.append("MODULE.bazel", 'bazel_dep(name = "lib", version = "1.0")')
    machine.add_rc(f"common --registry={server.url}")
    server.faults[path] = [fault] * 3
    machine.run("--set=bazel.retries=1", code=32)
    assert server.requests[path] == requests
    assert f"registry could not be downloaded from {server.url}{path}" in machine.project.result["message"]


def test_an_extension_is_tried_again_with_a_new_server(downloading, server):
    machine = downloading(build=NEEDS_EXTENSION)
    server.faults["/index"] = [503]
    machine.run()
    assert (server.requests["/index"], machine.executed) == (2, ["//:needs"])


def test_a_query_is_tried_again_with_a_server_that_has_forgotten_the_failure(downloading, server):
    machine = downloading(build=NEEDS_EXTENSION + 'check_test(name = "other")')
    server.faults["/index"] = [503]
    machine.run("--shard=1/2")
    assert (server.requests["/index"], len(machine.executed)) == (2, 1)


def test_triage_does_not_blame_a_change_for_a_server_that_is_down(downloading, server):
    machine = downloading()
    machine.project.replace("MODULE.bazel", '/dep"', '/moved"')
    machine.project.env["TFCI_BAZEL_RETRIES"] = "0"
    server.faults["/moved"] = [503] * 100
    machine.run(code=1)
    assert set(triage(machine.project, "--base=HEAD", code=1).verdicts.values()) == {"unknown"}


def test_a_bisection_stops_at_a_server_that_is_down(downloading, server):
    project = downloading().project
    project.env["TFCI_BAZEL_RETRIES"] = "0"
    server.faults["/dep"] = [503] * 100
    done = project.tfci("bisect", "--good=clean", "--bad=HEAD", "--symptom=build", "test", code=125)
    assert "says nothing of the commit" in done.err
