"""Run the unittest cases in a file, and write a JUnit report where Bazel asks for it."""

import os
import sys
import types
import unittest
from pathlib import Path
from xml.etree import ElementTree

path = Path(sys.argv[1])
module = types.ModuleType(path.stem)
# Compiled under its relative path, so that tracebacks name the source and not the sandbox.
exec(compile(path.read_text(), path, "exec"), vars(module))

tests = [test for group in unittest.defaultTestLoader.loadTestsFromModule(module) for test in group]
result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(tests))

report = ElementTree.Element("testsuites")
suite = ElementTree.SubElement(report, "testsuite", name=path.stem, tests=str(len(tests)))
cases = {}
for test in tests:
    classname, _, name = test.id().rpartition(".")
    cases[test] = ElementTree.SubElement(suite, "testcase", name=name, classname=classname, file=str(path))
for tag, outcomes in {"failure": "failures", "error": "errors", "skipped": "skipped"}.items():
    suite.set(outcomes, str(len(getattr(result, outcomes))))
    for test, text in getattr(result, outcomes):
        message = text.strip().rpartition("\n")[2]
        ElementTree.SubElement(cases.get(test, suite), tag, message=message).text = text
ElementTree.ElementTree(report).write(os.environ.get("XML_OUTPUT_FILE", os.devnull), encoding="utf-8")
sys.exit(not result.wasSuccessful())
