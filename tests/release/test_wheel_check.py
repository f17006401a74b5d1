import sys
import zipfile

import pytest

from tfci.release.wheels.check import Rules, check_wheel

from support.wheels import build_wheel, noise, tamper

INFO = "demo-1.0.dist-info"


def only(check, wheel, **rules):
    (finding,) = check_wheel(wheel, Rules(checks=[check], **rules)).findings
    return finding.status, "\n".join([finding.message, *finding.details])


def test_what_does_not_apply_is_skipped_and_not_passed(tmp_path):
    report = check_wheel(build_wheel(tmp_path), Rules())
    assert report.ok
    assert [(finding.check, finding.status) for finding in report.findings] == [
        ("size", "skipped"),
        ("integrity", "passed"),
        ("metadata", "passed"),
        ("platform", "skipped"),
    ]


def test_the_limit_is_exact_and_warns_from_95_percent(tmp_path):
    wheel = build_wheel(tmp_path)
    size = wheel.stat().st_size
    limits = {0: "failed", size - 1: "failed", size: "warning", size * 100 // 95: "warning"}
    limits[size * 100 // 95 + 1] = "passed"
    assert {limit: only("size", wheel, size_limit=limit)[0] for limit in limits} == limits
    assert "is 1 B over" in only("size", wheel, size_limit=size - 1)[1]


def test_the_first_matching_name_gives_the_limit_unless_one_is_set(tmp_path):
    table = [("*cpu*", 1), ("demo*", 10**6)]
    cpu, plain, other = (build_wheel(tmp_path, name) for name in ("demo_cpu", "demo", "other"))
    assert [check_wheel(w, Rules(limits_by_name=table)).limit for w in (cpu, plain, other)] == [
        1,
        10**6,
        None,
    ]
    assert check_wheel(cpu, Rules(size_limit=5, limits_by_name=table)).limit == 5


def test_a_wheel_too_large_shows_where_the_bytes_are(tmp_path):
    files = {"demo/core/a.so": noise(30_000), "demo/data/b": noise(10_000), "demo/zeros": bytes(10**6)}
    lines = check_wheel(build_wheel(tmp_path, files=files), Rules(["size"], size_limit=1024)).lines()
    bars = [(line.split()[-1], line.count("#")) for line in lines if "##" in line]
    assert bars == [("demo/core/*", 20), ("demo/data/", 7), ("demo/core/a.so", 20), ("demo/data/b", 7)]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"demo/__init__.py": "changed"}, "does not match its hash"),
        ({"demo/__init__.py": None}, "listed in RECORD but missing"),
        ({"extra.py": ""}, "extra.py is not listed"),
        ({"../out.py": ""}, "outside the wheel's folder"),
        ({f"{INFO}/RECORD": None}, "RECORD is missing"),
        ({f"{INFO}/RECORD": "one,two"}, "line 1 of RECORD"),
        ({f"{INFO}/RECORD": "x" * 200_000}, "not CSV"),
        ({f"{INFO}/RECORD": b"\xff"}, "not UTF-8"),
        ({f"{INFO}/RECORD": "demo/__init__.py,md5=x,1"}, "no hash of sha256 or better"),
        ({f"{INFO}/RECORD": "a,sha256=x,1\na,sha256=y,1"}, "two different entries"),
        ({"other-1.dist-info/METADATA": ""}, "one .dist-info folder"),
    ],
)
def test_integrity_finds(tmp_path, changes, problem):
    status, text = only("integrity", tamper(build_wheel(tmp_path), changes))
    assert status == "failed"
    assert problem in text


def test_integrity_finds_a_wrong_size_and_a_doubled_member(tmp_path):
    wheel = build_wheel(tmp_path, files={"a": "12345"})
    with zipfile.ZipFile(wheel) as archive:
        record = archive.read(f"{INFO}/RECORD").replace(b",5\r", b",6\r")
    with (
        zipfile.ZipFile(tamper(wheel, {f"{INFO}/RECORD": record}), "a") as archive,
        pytest.warns(match="Dupl"),
    ):
        archive.writestr("a", "12345")
    assert only("integrity", wheel)[1].splitlines()[1:3] == [
        "a is in the zip 2 times",
        "a has 5 bytes, but RECORD says 6",
    ]


def test_integrity_allows_folders_signatures_and_odd_names(tmp_path):
    wheel = build_wheel(tmp_path, files={'demo/ü, "a".txt': ""})
    assert only("integrity", tamper(wheel, {"demo/": "", f"{INFO}/RECORD.jws": "x"}))[0] == "passed"


@pytest.mark.parametrize(
    ("name", "status", "text"),
    [
        ("Demo-1.0.0-py3-none-any.whl", "passed", "match the file name"),
        ("nightly-1.0-py3-none-any.whl", "failed", "METADATA has the name 'demo'"),
        ("demo-1.0rc1-py3-none-any.whl", "failed", "METADATA has the version '1.0'"),
        ("demo-1.0-py2.py3-none-any.whl", "failed", "WHEEL has the tags py3-none-any,"),
        ("demo-1.0-2-py3-none-any.whl", "failed", "build number"),
        ("demo.zip", "failed", "the file name is not"),
    ],
)
def test_metadata_of_a_renamed_wheel(tmp_path, name, status, text):
    found = only("metadata", build_wheel(tmp_path).rename(tmp_path / name))
    assert found[0] == status
    assert text in found[1]


@pytest.mark.parametrize(
    ("metadata", "status", "text"),
    [
        ("\nTitle\n=====\n", "passed", "renders"),
        ("\n`open\n", "failed", "does not render as text/x-rst: line 1"),
        ("Description-Content-Type: text/markdown; variant=GFM\n\n`open\n", "passed", "renders"),
        ("Description-Content-Type: text/markdown\n\n[a]: https://a.test\n\n[a]\n", "passed", "renders"),
        ("Description-Content-Type: text/markdown\n\n[a]: https://a.test\n[//]: # (b)\n", "failed", "empty"),
        ("Description-Content-Type: text/markdown; variant=Other\n\nhello\n", "failed", "Markdown variants"),
        ("Description-Content-Type: text/html\n\nhello\n", "failed", "the type 'text/html'"),
        ("Requires-Dist: numpy >>> 1\n", "failed", "requires-dist"),
        ("Requires-Dist: numpy>=1.0.*.bad\n", "failed", "requires-dist"),
        ("Summary: one\nSummary: two\n", "failed", "'summary' is unknown, repeated"),
        ("License-File: LICENSE\n", "passed", "no long description"),
    ],
)
def test_metadata_fields(tmp_path, monkeypatch, metadata, status, text):
    monkeypatch.setitem(sys.modules, "readme_renderer.markdown", None)  # It needs an extra that tfci lacks.
    found = only("metadata", build_wheel(tmp_path, metadata=metadata))
    assert found[0] == status
    assert text in found[1]


@pytest.mark.parametrize(
    ("tag", "python", "ok"),
    [
        ("cp311-cp311", "3.11", True),
        ("cp311-cp311", "3.10", False),
        ("cp314-cp314", "3.14t", False),
        ("cp314-cp314t", "3.14", False),
        ("cp314-cp314t", "3.14t", True),
        ("cp314-cp314t", "3.14-freethreaded", True),
        ("cp314-cp314", "3.14-ft", False),
        ("cp39-abi3", "3.12", True),
        ("cp39-abi3", "3.14t", False),
        ("py3-none", "3.14t", True),
        ("py2-none", "3.11", False),
    ],
)
def test_the_python_tag(tmp_path, tag, python, ok):
    assert check_wheel(build_wheel(tmp_path, tag=f"{tag}-win_amd64"), Rules([], python=python)).ok is ok


def test_json_covers_every_wheel_even_when_one_fails(project, tmp_path):
    large, small = build_wheel(tmp_path, "large", files={"a": noise(5000)}), build_wheel(tmp_path)
    options = ("--size-limit=4k", "--only=size,metadata", "--only=integrity", "--format=json")
    done = project.tfci("wheel", "check", large, small, *options, code=1)
    assert done.err == f"Error: {large.name} failed: size.\n"
    document = done.json
    checks = [wheel.pop("checks") for wheel in document["wheels"]]
    assert document == {
        "schema": 1,
        "ok": False,
        "wheels": [
            {"path": str(large), "ok": False, "size": large.stat().st_size, "limit": 4096},
            {"path": str(small), "ok": True, "size": small.stat().st_size, "limit": 4096},
        ],
    }
    assert [check["name"] for check in checks[0]] == ["size", "integrity", "metadata"]
    assert checks[0][0].keys() == {"name", "status", "message"}


@pytest.mark.parametrize("locale", [{"LC_ALL": "C.UTF-8"}, {"LC_ALL": "C", "PYTHONUTF8": "0"}])
def test_member_names_are_shown_as_text(project, tmp_path, locale):
    wheel = build_wheel(tmp_path, files={"[bold]a[/x]:smile:\x1b[2J\n::error::ü": noise(5000)})
    shown = r"[bold]a[/x]:smile:\x1b[2J\n::error::"
    assert shown in project.tfci("wheel", "check", wheel, "--size-limit=1k", env=locale, code=1).out
    assert any(shown in line for line in check_wheel(wheel, Rules(size_limit=1)).lines())


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--size-limit=260X", "'260X' is not a size"),
        ("--max-growth=much", "'much' is neither a percentage nor a size"),
        ("--only=sise", "Did you mean 'size'"),
        ("--max-growth=2%", "--baseline"),
    ],
)
def test_bad_options_are_refused(project, tmp_path, option, cause):
    assert (
        cause in project.tfci("wheel", "check", build_wheel(tmp_path), "--size-limit=1M", option, code=2).err
    )


@pytest.mark.parametrize(
    "text",
    [
        "Content-Type: multipart/mixed; boundary=a\n\n--a\n\nx\n--a--\n",
        "Content-Type: message/rfc822\n\n" * 2000,
        "Content-Type: multipart/mixed; boundary*=a; boundary*0=b\n\nx",
        "Summary: =?utf-8?b?a?=\nSummary: é\n",
        f"Requires-Dist: a; {'(' * 5000}\n",
        f"Requires-Python: >={'9' * 5000}\nRequires-Dist: a=={'9' * 5000}x\n",
        f"License-Expression: {'(' * 5000}MIT\n",
        "Description-Content-Type: text/plain; a*=b; a*0=c; {x}\n",
        "Metadata-Version: {x}\nDynamic: {y}\n",
        "\n" + "".join(" " * depth + "* a\n\n" for depth in range(0, 600, 2)) + "`open",
        f"Tag: {'a.' * 5000}a-{'b.' * 5000}b-{'c.' * 5000}c\n",
    ],
    ids=lambda text: " ".join(text[:24].split()),
)
def test_strange_headers_are_findings(tmp_path, text):
    for files in ({f"{INFO}/WHEEL": text}, {f"{INFO}/METADATA": f"Name: demo\nVersion: 1.0\n{text}"}):
        assert only("metadata", build_wheel(tmp_path, files=files))[0] == "failed"


def test_the_limit_comes_from_the_profiles_or_the_older_table(project):
    wheel = build_wheel(project.root, name="demo_cpu", tag="cp311-cp311-manylinux_2_27_x86_64")

    def limit(*options, **env):
        done = project.tfci("wheel", "check", wheel, "--only=size", "--format=json", *options, env=env)
        return done.json["wheels"][0]["limit"] >> 20

    assert (limit(), limit(TFCI="linux_x86_cuda"), limit("-p", "linux_x86")) == (240, 630, 260)


@pytest.mark.parametrize(
    ("options", "origin"),
    [
        (["--size-limit=10"], "--size-limit"),
        (["--set=wheel.size_limit=10"], "wheel.size_limit (--set wheel.size_limit)"),
        (["-p", "small"], ".tfci/small.toml:2)"),
    ],
)
def test_a_wheel_over_its_limit_says_where_that_came_from(project, options, origin):
    project.write(".tfci/small.toml", "[wheel]\nsize_limit = 10")
    out = project.tfci("wheel", "check", build_wheel(project.root), *options, code=1).out
    assert out.splitlines()[1].endswith(origin)


def test_a_given_limit_needs_no_sound_profile_list(project):
    command = ("wheel", "check", build_wheel(project.root), "--size-limit=1M")
    assert "No wheel.audit_excludes apply" in project.tfci(*command, env={"TFCI": "absent"}).err
    assert "absent" in project.tfci(*command, "-p", "absent", code=2).err
