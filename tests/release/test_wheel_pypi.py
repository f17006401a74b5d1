"""What PyPI refuses, and a private index may take."""

import io
import struct
import tarfile
import zipfile

import pytest

from tfci.release.wheels.check import Rules, check_wheel

from support.wheels import build_wheel

INFO = "demo-1.0.dist-info"
ENTRY_POINTS = f"{INFO}/entry_points.txt"


def refusal(wheel):
    assert check_wheel(wheel, Rules(["metadata"])).ok
    failures = check_wheel(wheel, Rules([], for_pypi=True)).failures
    return "\n".join(line for failure in failures for line in (failure.message, *failure.details))


def modern(fields, version="2.4"):
    return {f"{INFO}/METADATA": f"Metadata-Version: {version}\nName: demo\nVersion: 1.0\n{fields}\n"}


@pytest.mark.parametrize(
    ("wheel", "text"),
    [
        ({"version": "1.0+cpu"}, "the local version +cpu"),
        ({"name": "Demo"}, "does not start with demo-"),
        ({"name": "d" * 226}, "more than 246 bytes"),
        ({"tag": "cp311-cp311-linux_x86_64"}, "the platform linux_x86_64; repair"),
        ({"tag": "cp311-cp311-macosx_13_3_arm64"}, "the platform macosx_13_3_arm64; tag it with"),
        ({"tag": "cp311-cp311-macosx_16_0_arm64"}, "the platform macosx_16_0_arm64"),
        ({"tag": "cp311-cp311-win_x86_64"}, "the platform win_x86_64; tag it win_amd64"),
        ({"tag": "py3-none-manylinux2010_aarch64.manylinux2014_aarch64"}, "manylinux2010_aarch64"),
        ({"tag": "py3-none-musllinux_1_2_ppc64"}, "the platform musllinux_1_2_ppc64"),
        ({"metadata": "Requires-Dist: a @ https://example.com/a.zip\n"}, "the direct dependency"),
        ({"metadata": "Provides-Dist: a @ https://example.com/a.zip\n"}, "the direct dependency"),
        ({"metadata": "Obsoletes-Dist: a b\n"}, "the Obsoletes-Dist 'a b'"),
        ({"metadata": f"Summary: {'x' * 513}\n"}, "more than 512"),
        ({"metadata": "Classifier: Topic :: Nothing\n"}, "pip install --upgrade trove-classifiers"),
        ({"metadata": "Classifier: Natural Language :: Ukranian\n"}, "use Natural Language :: Ukrainian"),
        ({"metadata": "Classifier: Private :: Do Not Upload\n"}, "meant to be public"),
        ({"metadata": "Author-email: Me <me@localhost>\n"}, "the email address"),
        ({"metadata": "Maintainer-email: nobody\n"}, "the email address"),
        ({"metadata": "Home-page: example.com\n"}, "the URL 'example.com'"),
        ({"metadata": "Project-URL: Source, git://example.com/a\n"}, "the URL 'git:"),
        ({"metadata": "Project-URL: Source\n"}, "the URL ''"),
        ({"metadata": f"Project-URL: {'x' * 33}, https://example.com\n"}, "1 to 32 characters"),
        ({"files": modern("License-File: LICENSE") | {f"{INFO}/LICENSE": ""}}, f"no {INFO}/licenses/LICENSE"),
        ({"files": modern("License: MIT\nLicense-Expression: MIT")}, "both License and"),
        ({"files": {ENTRY_POINTS: "[console_scripts]\n../a = a:b"}}, "the script name '../a'"),
        ({"files": {ENTRY_POINTS: "a = a:b"}}, "not valid INI"),
        (
            {"files": {"demo/a.py": "__pyarmor" + "__(__name__, __file__, b'')"}},
            "encrypted code in demo/a.py",
        ),
        ({"files": {"a.pye": "---%s PYE FILE---\n" * 2 % ("BEGIN", "END")}}, "encrypted code in a.pye"),
        ({"files": {"demo/a\tb": ""}}, "not plain UTF-8"),
    ],
)
def test_pypi_refuses(tmp_path, wheel, text):
    assert text in refusal(build_wheel(tmp_path, **wheel))


@pytest.mark.parametrize(
    "wheel",
    [
        {"tag": "py3-none-macosx_10_15_x86_64.macosx_26_0_arm64.win32.linux_armv7l.manylinux_2_39_riscv64"},
        {"metadata": "License-File: LICENSE\nHome-page: UNKNOWN\nAuthor-email: UNKNOWN\nDownload-URL: \n"},
        {"metadata": "Author-email: A <a@example.com>, B <b@example.com>\nClassifier: Typing :: Typed\n"},
        {"files": modern("License-File: a/LICENSE") | {f"{INFO}/licenses/a/LICENSE": "", "demo/ü": ""}},
        {"files": {ENTRY_POINTS: "[console_scripts]\na = a:b\nA = a:c\n[other]\na b/c = a:%"}},
    ],
)
def test_pypi_takes(tmp_path, wheel):
    assert refusal(build_wheel(tmp_path, **wheel)) == ""


@pytest.mark.parametrize(("name", "version"), [("Demo", "1.0"), ("demo", "1.0.0")])
def test_the_dist_info_must_be_spelled_as_the_file_is(tmp_path, name, version):
    wheel = build_wheel(tmp_path, name, version).rename(tmp_path / "demo-1.0-py3-none-any.whl")
    assert f"as the file name does: {INFO}" in refusal(wheel)


def test_a_wheel_may_not_compress_too_well(tmp_path):
    assert "50 times" in refusal(build_wheel(tmp_path, files={"zeros": bytes(65 << 20)}))


class Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError


def rezipped(data, into=io.BytesIO, zip64=False, **attributes):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file := into(), "w") as new:
        new.comment = b"PyPI allows this one."
        for name in old.namelist():
            member = zipfile.ZipInfo(name)
            for key, value in attributes.items():
                setattr(member, key, value)
            with new.open(member, "w", force_zip64=zip64) as stream:
                stream.write(old.read(name))
    return file.getvalue()


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda data: rezipped(data, Pipe), "a data descriptor"),
        (lambda data: rezipped(data, comment=b"x"), "a comment on"),
        (lambda data: rezipped(data, extra=struct.pack("<HH", 1, 0) * 2), "a repeated extra field"),
        (lambda data: b"#!/bin/sh\n" + data, "stray bytes"),
        (lambda data: data + b"\0", "bytes after its end"),
        (lambda data: data[:22] + b"\xff" + data[23:], "two different sizes"),
        (lambda data: data[:-14] + b"\x09\0\x09\0" + data[-10:], "does not match"),
        (lambda data: tarfile.TarInfo("a").tobuf() + data, "a tar archive"),
    ],
)
def test_a_zip_must_read_the_same_from_both_ends(tmp_path, change, text):
    wheel = build_wheel(tmp_path)
    wheel.write_bytes(change(wheel.read_bytes()))
    assert text in refusal(wheel)


def test_zip64_is_regular(tmp_path, monkeypatch):
    wheel = build_wheel(tmp_path)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    wheel.write_bytes(rezipped(wheel.read_bytes(), zip64=True))
    assert b"PK\x06\x06" in wheel.read_bytes()
    assert refusal(wheel) == ""
