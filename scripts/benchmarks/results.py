"""Whole runs with very many targets and cases. A script stands in for Bazel, and hands over its events."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from measuring import MAX_GROWTH, SCALE, TFCI, holds, medians, peak_megabytes, workspace

Event = dict[str, Any]
UNBUILT, TESTS, CASES = 3_000, 10_000, 20
LARGE_XML_BYTES = 50_000_000
BAZEL = """#!/bin/sh
for word; do case $word in --build_event_json_file=*) cp "$EVENTS" "${word#*=}" ;; esac; done
"""


def run_with(events: Iterable[Event], name: str) -> list[str]:
    """Return the command for a run in which Bazel reports these events."""
    with open(name, "w") as file:
        started = {"id": {"started": {}}, "started": {"command": "test"}}
        file.writelines(json.dumps(event) + "\n" for event in (started, *events))
    return ["env", f"EVENTS={name}", TFCI, "run", "any", "//...", f"--set=output.dir={name}.out"]


def run(argv: list[str]) -> None:
    subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)


def unbuilt(count: int) -> Iterator[Event]:
    """Tests that need a library that does not compile. There is one such library for every ten."""
    for n in range(count):
        test, library = {"label": f"//pkg:t{n}"}, {"label": f"//pkg:lib{n // 10}", "primaryOutput": "o"}
        if n % 10 == 0:
            yield {"id": {"actionCompleted": library}, "action": {"failureDetail": {"message": f"error {n}"}}}
        yield {"id": {"targetConfigured": test}, "configured": {"testSize": "SMALL"}}
        yield {"id": {"targetCompleted": test}, "children": [{"actionCompleted": library}], "completed": {}}


def write_xml(path: Path, cases: int, *, failing: bool) -> None:
    failure = '<failure message="Expected: 1">pkg/op_test.cc:12&#10;Expected: 1</failure>' if failing else ""
    with path.open("w") as file:
        file.write('<testsuites><testsuite name="OpTest">\n')
        for n in range(cases):
            attributes = f'name="Case{n}" file="pkg/op_test.cc" line="{n}" status="run" time="0.01"'
            file.write(f'<testcase {attributes} classname="OpTest">{failure}</testcase>\n')
        file.write("</testsuite></testsuites>\n")


def tested(xml: Path, status: str) -> Iterator[Event]:
    test, files = {"label": f"//pkg:{xml.stem}"}, [{"name": "test.xml", "uri": xml.as_uri()}]
    yield {"id": {"testResult": test}, "testResult": {"status": status, "testActionOutput": files}}
    yield {"id": {"testSummary": test}, "testSummary": {"overallStatus": status}}


def cases_in(name: str) -> int:
    with open(f"{name}.out/junit.xml", "rb") as file:
        return int(next(ElementTree.iterparse(file, ["start"]))[1].attrib["tests"])


def many_unbuilt() -> bool:
    few, many = run_with(unbuilt(UNBUILT), "few"), run_with(unbuilt(UNBUILT * SCALE), "many")
    times = medians({"few": lambda: run(few), "many": lambda: run(many)}, runs=3)
    assert cases_in("many") == UNBUILT * SCALE * 1.1
    print(f"{UNBUILT:,} unbuilt tests {times['few']:.2f}s, {UNBUILT * SCALE:,} {times['many']:.2f}s")
    return holds(f"{SCALE} times the unbuilt tests", times["many"] / times["few"], MAX_GROWTH)


def many_cases(root: Path) -> bool:
    files = [root / f"t{n}.xml" for n in range(TESTS)]
    for path in files:
        write_xml(path, CASES, failing=False)
    argv = run_with((event for path in files for event in tested(path, "PASSED")), "cases")

    def only_parse() -> None:
        for path in files:
            ElementTree.parse(path)

    times = medians({"tfci": lambda: run(argv), "parse": only_parse}, runs=5)
    assert cases_in("cases") == TESTS * CASES
    print(f"{TESTS:,} tests of {CASES} cases: tfci {times['tfci']:.2f}s, parsing {times['parse']:.2f}s")
    return holds("the whole run, to parsing the XML alone", times["tfci"] / times["parse"], 6)


def one_large_file(root: Path, status: str) -> bool:
    path = root / "large.xml"
    cases = LARGE_XML_BYTES // (190 if status == "FAILED" else 112)
    write_xml(path, cases, failing=status == "FAILED")
    peak = peak_megabytes(run_with(tested(path, status), "large"))
    assert cases_in("large") == cases
    return holds(f"{path.stat().st_size / 1e6:.0f} MB of XML, every case {status.lower()}", peak, 200, "MB")


def main() -> bool:
    with workspace() as root:
        (root / "bazel").write_text(BAZEL)
        (root / "bazel").chmod(0o755)
        os.environ["PATH"] = f"{root}:{os.environ['PATH']}"
        large = [one_large_file(root, status) for status in ("PASSED", "FAILED")]
        return all([*large, many_unbuilt(), many_cases(root)])


if __name__ == "__main__":
    sys.exit(not main())
