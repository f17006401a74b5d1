"""Finding the error in logs that real tools write here. `tests/example` has those that need the image."""

import subprocess
import sys
import textwrap

import pytest

from tfci.diagnostics.scanner import Scanner
from tfci.diagnostics.tap import TapReader
from tfci.masking import Masker

from support.project import need


@pytest.fixture
def log_of(tmp_path):
    """Write files, run a shell command, and return the path of all that it printed."""

    def run(command, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(textwrap.dedent(text).lstrip("\n"))
        with (tmp_path / "log").open("w") as log:
            assert subprocess.run(command, shell=True, cwd=tmp_path, stdout=log, stderr=log).returncode
        return str(tmp_path / "log")

    return run


@pytest.fixture
def scanner(tmp_path):
    need("gcc")
    return Scanner(tmp_path, Masker(["hunter2hunter2"]))


def test_the_first_compiler_error_follows_any_number_of_warnings(log_of, scanner):
    source = "#warning first\n" * 300 + "int a = missing;\nint b = other;\n"
    excerpt = scanner.build_log(log_of("gcc -c a.c", a_c=source))
    assert (excerpt.file, excerpt.line) == ("a.c", 301)
    assert "int a = missing;" in excerpt.text
    assert "other" not in excerpt.text
    assert "warning" not in excerpt.text


def test_an_error_in_a_system_header_points_at_the_line_that_includes_it(log_of, scanner):
    excerpt = scanner.build_log(log_of("gcc -c a.c", a_c="int before;\noops\n#include <stddef.h>\n"))
    assert excerpt.file == "a.c"
    assert "error" in excerpt.text


def test_a_linker_names_each_missing_symbol_once(log_of, scanner):
    source = "void f(void), g(void); int main(void) { f(); f(); f(); g(); }"
    lines = scanner.build_log(log_of("gcc a.c", a_c=source)).text.splitlines()
    assert [line[-3:] for line in lines] == ["`f'", "`g'"]


def test_a_failed_assert_has_its_place(log_of, scanner):
    source = "#include <assert.h>\nint main(void) {\n  assert(1 == 2);\n}"
    [excerpt] = scanner.test_log(log_of("gcc a.c && ./a.out; seq 100; false", a_c=source))
    assert (excerpt.file, excerpt.line, excerpt.text[-27:]) == ("a.c", 3, " Assertion `1 == 2' failed.")


def test_a_use_after_free_shows_the_use_and_the_release(log_of, scanner):
    source = """
        #include <stdlib.h>
        int main(void) {
          int* p = malloc(4);
          free(p);
          return *p;
        }
    """
    [excerpt] = scanner.test_log(log_of("gcc -g -fsanitize=address a.c && ./a.out", a_c=source))
    assert excerpt.text.startswith("AddressSanitizer: heap-use-after-free\n")
    assert [line.strip() for line in excerpt.text.splitlines() if " in " in line] == [
        "in main a.c:5",
        "in main a.c:4",
        "in main a.c:3",
    ]
    assert "0x" not in excerpt.text


def test_undefined_behaviour_counts_if_nothing_else_failed(log_of, scanner):
    source = "int main(int n, char** _) {\n  return (n << 40) + 1;\n}"
    command = "gcc -w -fsanitize=undefined -fno-sanitize-recover a.c && ./a.out"
    [excerpt] = scanner.test_log(log_of(command, a_c=source))
    assert (excerpt.line, "shift exponent 40" in excerpt.text) == (2, True)


def test_unittest_gives_each_case_with_the_last_of_a_chain_of_errors(log_of, scanner):
    source = '''
        import json, unittest
        class T(unittest.TestCase):
            def test_chain(self):
                """A docstring."""
                try:
                    {}["key"]
                except KeyError:
                    json.loads("hunter2hunter2")
            def test_sub(self):
                with self.subTest(n=1):
                    self.assertEqual("hunter2hunter2", 2)
        unittest.main()
    '''
    chain, sub = scanner.test_log(log_of(f"{sys.executable} t.py", t_py=source))
    assert (chain.case, chain.file, chain.line) == ("T.test_chain", "t.py", 8)
    assert "JSONDecodeError" in chain.text
    assert (sub.case, sub.text.splitlines()[-1]) == ("T.test_sub (n=1)", "AssertionError: '***' != 2")


@pytest.mark.parametrize("options", ["", "--tb=short", "--color=yes"])
def test_pytest_gives_each_case_with_its_explanation(log_of, scanner, options):
    source = """
        import pytest
        def helper(n):
            assert n == 0
        @pytest.mark.parametrize("n", [0, 1])
        def test_it(n):
            helper(n)
        @pytest.fixture
        def broken():
            raise OSError("no disk")
        def test_other(broken):
            pass
    """
    setup, call = scanner.test_log(log_of(f"{sys.executable} -m pytest {options} t.py", t_py=source))
    assert (setup.case, setup.line, "OSError: no disk" in setup.text) == ("test_other", 9, True)
    assert (call.case, call.line, "assert 1 == 0" in call.text) == ("test_it[1]", 3, True)


def test_an_import_error_is_found_although_no_case_ran(log_of, scanner):
    [excerpt] = scanner.test_log(log_of(f"{sys.executable} t.py", t_py="import os\nimport absent"))
    assert (excerpt.case, excerpt.line) == ("", 2)
    assert excerpt.text.endswith("No module named 'absent'")


def test_a_log_with_no_known_error_gives_nothing_whatever_its_lines(log_of, scanner):
    text = "".join(f"{piece * 200_000}\n" for piece in ("a:", "/x", "_ ", "=", "error ", ".runfiles/", "#1 "))
    path = log_of("cat big.txt; false", big_txt=text)
    assert (scanner.test_log(path), scanner.build_log(path)) == ([], None)


def test_tap_gives_passes_skips_and_failures_across_chunks():
    reader = TapReader()
    output = (
        b"1..3\nok 1 a in 20ms\nok 2 b # skip later\nnot ok 3 c\n# (in test file x.bats, line 7)\n#   boom\n"
    )
    for byte in output:
        reader.feed(bytes([byte]))
    a, b, c = reader.cases
    assert (a.name, a.seconds, b.skipped) == ("a", 0.02, "later")
    assert (c.failures[0].file, c.failures[0].line, "boom" in c.failures[0].text) == ("x.bats", 7, True)
