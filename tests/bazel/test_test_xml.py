"""Reading a test's XML as runners really write it."""

import pytest

from tfci.bazel import test_cases
from tfci.bazel.test_cases import numbered
from tfci.diagnostics.excerpt import leading_place


def read(tmp_path, data):
    (path := tmp_path / "test.xml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return list(test_cases.read_cases(str(path)))


def suite(*cases):
    body = f"<testsuites><testsuite>{''.join(cases)}</testsuite></testsuites>"
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}'


def failing(name, text):
    return f'<testcase name="{name}" classname="C"><failure message="m">{text}</failure></testcase>'


@pytest.mark.parametrize("escape", ["\x1b", "&#27;", "&#x1B;", "&#x001b;"])
def test_a_control_character_loses_no_case(tmp_path, escape):
    first, second = read(tmp_path, suite(failing("a", f"{escape}[31mred \x00&#10;&#65;"), failing("b", "")))
    assert (first.failures[0].text, second.name) == ("\x1b[31mred \x00\nA", "b")


def test_a_reference_may_straddle_two_chunks(tmp_path, monkeypatch):
    for size in range(5, 30):
        monkeypatch.setattr(test_cases, "_CHUNK", size)
        assert read(tmp_path, suite(failing("a", "&#x1b;&amp;" * 9)))[0].failures[0].text == "\x1b&" * 9


def test_a_bom_crlf_and_bytes_that_are_not_utf_8(tmp_path):
    data = b"\xef\xbb\xbf" + suite(failing("a", "one\ncaf@")).replace("\n", "\r\n").encode().replace(
        b"@", b"\xe9"
    )
    assert read(tmp_path, data)[0].failures[0].text == "one\ncaf\ufffd"


def test_a_file_that_is_cut_short_gives_the_cases_before_the_cut(tmp_path):
    assert [case.name for case in read(tmp_path, suite(failing("a", ""), failing("b", "xx"))[:-50])] == ["a"]


def test_skips_errors_and_odd_attributes(tmp_path):
    cases = read(
        tmp_path,
        suite(
            '<testcase name="a" time="nan" line="x"><skipped message="later"/></testcase>',
            '<testcase name="b" status="notrun" time="1.5"/>',
            '<testcase name="c"><error message="boom"/><system-out>noise</system-out></testcase>',
        ),
    )
    assert [(case.seconds, case.line, case.skipped) for case in cases] == [
        (0, None, "later"),
        (1.5, None, ""),
        (0, None, None),
    ]
    assert [(failure.message, failure.text) for failure in cases[2].failures] == [("boom", "")]


def test_a_huge_failure_keeps_its_start_and_its_end(tmp_path):
    [case] = read(tmp_path, suite(failing("a", "first\n" + "a line of a diff\n" * 500_000 + "last")))
    text = case.failures[0].text
    assert (text[:6], text[-5:], len(text) < 100_000) == ("first\n", "\nlast", True)


def test_entities_that_expand_without_end_give_nothing(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    assert read(tmp_path, f'<!DOCTYPE a [<!ENTITY e0 "xxxxxxxx">{entities}]><testcase name="&e10;"/>') == []


@pytest.mark.parametrize("encoding", ["UTF-16", "UTF-16BE", "ISO-8859-1", "windows-1252"])
def test_the_declared_encoding(tmp_path, encoding):
    text = suite(failing("café", "\x1b[31mé")).replace("UTF-8", encoding)
    [case] = read(tmp_path, text.encode(encoding))
    assert (case.name, case.failures[0].text) == ("café", "\x1b[31mé")


def test_other_dialects(tmp_path):
    cases = read(
        tmp_path,
        suite(
            '<testcase name="a" status="disabled" time="1,024.12"/>',
            '<testcase name="b" status="fail" time="0,5"/>',
            '<testcase name="c"><flakyFailure><stackTrace>at</stackTrace></flakyFailure></testcase>',
            '<error message="set-up"/>',
            '<testcase name="d"><skipped type="todo" message="later"/><failure/></testcase>',
        ),
    )
    assert [(one.seconds, one.skipped, len(one.failures), len(one.flaky_failures)) for one in cases] == [
        (1024.12, "", 0, 0),
        (0.5, None, 1, 0),
        (0, None, 0, 1),
        (0, None, 1, 0),
        (0, "later", 0, 0),
    ]
    assert test_cases.may_have_flaky_cases(str(tmp_path / "test.xml"))


def test_no_two_cases_have_one_identity(tmp_path):
    suites = (
        f'<testsuite name="{name}">{failing("renders", "") * 2}</testsuite>' for name in ("Login", "Cart")
    )
    cases = list(numbered(read(tmp_path, f"<testsuites>{''.join(suites)}</testsuites>")))
    assert len({case.identity for case in cases}) == 4


@pytest.mark.parametrize(
    "text",
    ["", "<html/>", suite(failing("a", "b & c")), suite()[:-3], suite().replace("UTF-8", "nonsense")],
)
def test_damage_is_told(tmp_path, text):
    (path := tmp_path / "test.xml").write_text(text)
    causes = []
    assert list(test_cases.read_cases(str(path), on_damage=causes.append)) == []
    assert len(causes) == 1


@pytest.mark.parametrize(
    "text",
    [
        "thread 'tests::adds' panicked at src/lib.rs:10:9:\nassertion failed",
        "thread 'tests::adds' panicked at 'see a.rs:1', src/lib.rs:10:9",
    ],
)
def test_the_place_of_a_rust_panic(text):
    assert leading_place(text).groups() == ("src/lib.rs", "10")
