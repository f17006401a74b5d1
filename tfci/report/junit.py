"""JUnit XML: one file of test cases, and the shell's file of Bazel invocations."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tfci.masking import Masker
from tfci.report.text import last_lines, plain
from tfci.result import Result, StepResult, Target

_OUTCOMES = {"failed": "failure", "timeout": "error", "unbuilt": "error", "skipped": "skipped"}
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_LARGEST_FILE = 64 << 20
_LONGEST_TEXT = 16 << 10


def tests(result: Result, masker: Masker) -> bytes:
    """Return junit.xml, with a suite for each target. The masker is for the tests' own XML."""
    suites = [
        _suite(t.label, list(_cases(t, masker)), t.seconds) for t in (*result.build_failures, *result.tests)
    ]
    # A run can fail with no test to blame, and a reader of this file must still see red.
    job = _case(result.job, "tfci", result.seconds)
    if result.verdict != "passed" and not result.failures:
        _add_outcome(job, "error", result.message, result.failed_step.log_tail if result.failed_step else "")
    if len(job) or not suites:
        suites.append(_suite("tfci", [job], result.seconds))
    return _document(suites)


def invocations(result: Result) -> bytes:
    """Return sponge_log.xml, with a case for each Bazel command."""
    cases = [_invocation(step) for step in result.steps if step.bazel_verb and step.status != "skipped"]
    return _document([_suite("Bazel Invocations", cases, result.seconds)])


def _invocation(step: StepResult) -> Element:
    name = step.links[-1].rpartition("/")[2] if step.links else f"'{step.name}'"
    case = _case(f"{step.bazel_verb.title()} invocation {name}", "bazel", step.seconds)
    facts = {"bazel_command": shlex.join(step.argv), "description": " ".join(step.links)}
    properties = SubElement(case, "properties")
    for key, value in facts.items():
        if value:
            SubElement(properties, "property", name=key, value=plain(value))
    if step.status != "passed":
        tag = "failure" if step.exit_code == 3 else "error"
        _add_outcome(case, tag, f"Bazel invocation {name} failed.", "\n".join([step.log_tail, *step.links]))
    return case


def _cases(target: Target, masker: Masker) -> Iterator[Element]:
    """Yield a test's own cases. Bazel's verdict wins over them, since a test can die after writing them."""
    outcome = _OUTCOMES.get(target.status)
    explained = any_case = False
    for own in _own_cases(target) if target.status in ("passed", "flaky", "failed") else ():
        name, classname = (masker.text(own.get(key, "")) for key in ("name", "classname"))
        case = _case(name, classname or target.label, _seconds(own.get("time", "")))
        detail = next((child for child in own if child.tag in _COUNTED.values()), None)
        if detail is not None and (detail.tag == "skipped" or outcome):
            message, text = masker.text(detail.get("message", "")), masker.text(detail.text or "")
            _add_outcome(
                case, "skipped" if detail.tag == "skipped" else "failure", message, text or target.log_tail
            )
            explained |= detail.tag != "skipped"
        elif own.get("status") == "notrun":
            _add_outcome(case, "skipped", "", "")
        if target.status == "flaky" and not any_case:
            _add_outcome(case, "flakyFailure", "The target failed, then passed.", target.log_tail)
        any_case = True
        yield case
    if not any_case or (outcome and not explained):
        case = _case(target.label, target.label, target.seconds)
        if outcome:
            _add_outcome(case, outcome, target.status, target.log_tail)
        elif target.status == "flaky":
            _add_outcome(case, "flakyFailure", target.status, target.log_tail)
        yield case


def _own_cases(target: Target) -> Iterator[Element]:
    for path in map(Path, dict.fromkeys(target.xml)):
        try:
            if path.stat().st_size <= _LARGEST_FILE:
                yield from ElementTree.parse(path).iter("testcase")
        except (OSError, ElementTree.ParseError, LookupError, ValueError):
            continue


def _seconds(text: str) -> float:
    try:
        return float(text) if 0 <= float(text) < 1e9 else 0.0
    except ValueError:
        return 0.0


def _case(name: str, classname: str, seconds: float) -> Element:
    return Element("testcase", name=plain(name), classname=plain(classname), time=f"{seconds:.3f}")


def _add_outcome(case: Element, tag: str, message: str, text: str) -> None:
    element = SubElement(case, tag, message=plain(message)[:1000])
    element.text = "\n".join(last_lines(text[-_LONGEST_TEXT:], 200))


def _suite(name: str, cases: list[Element], seconds: float) -> Element:
    counts = {key: str(sum(case.find(tag) is not None for case in cases)) for key, tag in _COUNTED.items()}
    suite = Element("testsuite", counts, name=plain(name), tests=str(len(cases)), time=f"{seconds:.3f}")
    suite.extend(cases)
    return suite


def _document(suites: list[Element]) -> bytes:
    root = Element(
        "testsuites", {key: str(sum(int(s.attrib[key]) for s in suites)) for key in ("tests", *_COUNTED)}
    )
    root.extend(suites)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
