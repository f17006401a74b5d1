"""Which failures are the same."""

import random
import string
import uuid
from collections import Counter

import pytest

from tfci.diagnostics.comparison import Failures, match
from tfci.diagnostics.scanner import Scanner
from tfci.diagnostics.symptoms import CUT_SHORT, INCOMPLETE, MOST_SYMPTOMS, Places, RunSymptoms
from tfci.result import Case, Failure


@pytest.fixture
def collect(project):
    masker = project.compose().new_masker()
    return lambda: RunSymptoms(
        Scanner(project.root, masker), Places(project.root), "0123456789ab", "//src:test"
    )


def runs(*texts):
    return Failures(Counter(f"case:A\n{text}" for text in texts), len(texts))


def is_known(ours, theirs):
    return all(one.theirs for one in match(ours, theirs))


NOISES = {
    "none": lambda choose: "",
    "port": lambda choose: f"port {choose.randrange(1024, 65536)}",
    "time": lambda choose: f"2030-01-01T10:{choose.randrange(60):02}:{choose.randrange(60):02}.123Z",
    "uuid": lambda choose: str(uuid.UUID(int=choose.getrandbits(128))),
    "float": lambda choose: f"loss {choose.gauss(0, 1) * 10 ** choose.randrange(-9, 3)}",
    "name": lambda choose: "/tmp/tmp" + "".join(choose.choices(string.ascii_lowercase + "012_", k=8)),
}
OTHER_ERRORS = ("NameError: expected 1024, got 1000", "ValueError: expected 1024, got 99999999", "ValueError")


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize("seed", range(20))
def test_noise_is_ignored_and_nothing_else_is(kind, seed):
    choose = random.Random(seed)

    def side(error, count):
        return runs(*(f"{error} ({NOISES[kind](choose)})" for _ in range(count)))

    old = "ValueError: expected 1024, got 1000"
    base = side(old, choose.choice((3, 6, 10)))
    assert is_known(side(old, choose.choice((1, 4))), base)
    for error in OTHER_ERRORS:
        assert not is_known(side(error, choose.choice((1, 4))), base)


@pytest.mark.parametrize(
    ("here", "base", "is_same"),
    [
        (["got 7"] * 4, ["got 1", "got 2", "got 3"], False),
        (["got 7", "got 8", "got 9"], ["got 1"] * 6, False),
        (["got 7", "got 8", "got 9"], ["got 1"], True),
        (["got 7"], ["got 1"], False),
        (["{c, b, a}"], ["{a, b, c}", "{b, a, c}", "{a, c, b}"], True),
        (["a is not b"] * 4, ["b is not a"] * 6, False),
        (["Refused", "Crashed"], ["Refused", "Timeout"] * 3, False),
        (["waited 5s"] * 4, ["waited 1s"] * 6, False),
        (["at 10:00:01"] * 4, ["at 10:00:07", "at 10:00:08"] * 3, True),
        (["expected 0xdeadbeef"] * 4, ["expected 0xdeadbee0"] * 6, False),
    ],
)
def test_only_what_varies_at_the_base_may_differ(here, base, is_same):
    assert is_known(runs(*here), runs(*base)) == is_same


def test_a_line_that_moves_is_the_same_and_one_that_looks_alike_is_not(project, collect):
    def failing_at(line):
        found = collect()
        found.add_case(Case("a", "T", 0, failures=[Failure("", f"AssertionError at T.a(T.java:{line})")]))
        return found.counts

    project.write("src/T.java", "assertTrue(ok);\nstep();\nassertTrue(ok);\n")
    project.write("other/T.java", "")
    project.commit()
    first, second = failing_at(1), failing_at(3)
    project.write("src/T.java", "// New.\n  assertTrue(ok);\nstep();\nassertTrue(ok);\n")
    assert (failing_at(2), failing_at(4)) == (first, second)
    assert first != second


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (f"/a/{'1' * 32}/external/x.cc:3: no", f"/b/{'2' * 32}/external/x.cc:3: no", True),
        ("<A at 0x7f0011223344>", "<A at 0x55aa11223344>", True),
        ("[  FAILED  ] A.B (0 ms)", "[  FAILED  ] A.B (1 ms)", True),
        ("ok 1\nno\n1..1", "ok 1\nok 2\nno\n1..2", True),
        ("ok 1\nok 2\nSegmentation fault", "ok 1\nSegmentation fault", False),
        ("1..2\nok 1 a\nnot ok 2 c", "1..4\nok 1 a\nok 2 b\nnot ok 3 c\nok 4 d", True),
        ("1..3\nnot ok 1 a\nok 2 b\nok 3 c", "1..3\nnot ok 1 a\nok 2 b", False),
        (
            "t.py::a FAILED [ 50%]\n1 failed, 1 passed in 0.1s",
            "t.py::a FAILED [ 33%]\n1 failed, 2 passed in 0.1s",
            True,
        ),
        ("Tests run: 10, Failures: 1", "Tests run: 10, Failures: 7", False),
        ("checking a\nchecking b\nFAILED", "checking a\nFAILED\nchecking b", False),
        ("FAIL: retry in 6s", "FAIL: retry in 900s", False),
        (" 42 | total", " 99 | total", False),
        ("PASS 9 FAIL 1\nPASS", "PASS 2 FAIL 8\nPASS", False),
        ("--- a\t2030-01-01 10:00:00.123456789 +0000", "--- a\t2030-01-02 11:00:00.987654321 +0000", True),
        ("x" * 5000 + " 1", "x" * 5000 + " 2", False),
        ("got 1\n" + "line\n" * 50_000, "got 2\n" + "line\n" * 50_000, False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_log_loses_only_what_differs_between_checkouts(project, collect, one, other, is_same):
    def symptoms_of(text):
        found = collect()
        found.add_log(str(project.write("test.log", text)))
        return found.counts

    assert (symptoms_of(one) == symptoms_of(other)) == is_same


def test_a_part_of_the_evidence_is_not_taken_for_all(project, collect):
    missing, long, cut, crashed = collect(), collect(), collect(), collect()
    missing.add_log(str(project.root / "absent.log"))
    long.add_log(str(project.write("a.log", "\n".join(map(str, range(MOST_SYMPTOMS + 1))))))
    cut.add_case(Case("a", "T", 0, failures=[Failure("", "start ... end", is_cut=True)]))
    assert [list(one.counts) for one in (missing, long, cut)] == [[INCOMPLETE]] * 3
    crashed.add_log(str(project.write("b.log", "[ RUN      ] A.B\nAborted")))
    assert CUT_SHORT in crashed.counts


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        ("x", "x"),
        ("x", " "),
        ("", "Assertion `"),
        ("collect", "x"),
        ("PASS ", "FAIL"),
        ("Tests run: 1", "1"),
        ("Tests run: 1", "fail"),
    ],
)
def test_a_very_long_line_is_read(project, collect, start, repeated):
    """A pattern that scans on from each character would take hours."""
    line = start + repeated * (1_000_000 // len(repeated)) + "!"
    symptoms = collect()
    symptoms.add_log(str(project.write("a.log", f"{line}\nthe end")))
    assert "output:\nthe end" in symptoms.counts
