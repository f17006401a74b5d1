"""`wheel diff --deep`, on libraries that the C++ compiler makes."""

import random
import subprocess
import tempfile

import pytest

from tfci.release.wheels import elf
from tfci.release.wheels.archive import Malformed
from tfci.release.wheels.elf import outermost_namespace

from support.terminal import on_a_terminal
from support.wheels import build_wheel, compile_library, noise


def library(folder, llvm, eigen, *flags):
    source = f"""
    namespace llvm {{ namespace inner {{ char table[{llvm}] = {{1}}; }} char zeros[{llvm * 9}]; }}
    namespace Eigen {{ extern const char table[{eigen}] = {{1}}; }}
    extern "C" char alias[{llvm}] __attribute__((alias("_ZN4llvm5inner5tableE")));
    """
    return compile_library(folder / "built.so", source, *flags, language="c++")


def deep_diff(project, old_files, new_files, *options):
    old = build_wheel(project.root, files=old_files)
    new = build_wheel(project.root, version="2.0", files=new_files)
    return project.tfci("wheel", "diff", "--deep", old, new, *options)


def growths(rows):
    return {row["name"]: row["growth"] for row in rows}


def test_growth_by_section_and_namespace_counts_each_byte_in_the_file_once(project, tmp_path):
    old, new = library(tmp_path, 1024, 65536), library(tmp_path, 1024 + 102400, 1024)
    files = {"demo/lib.so.1": old, "demo/same.so": old}, {"demo/lib.so.2": new, "demo/same.so": old}
    [found] = deep_diff(project, *files, "--format=json").json["libraries"]
    assert (found["name"], found["growth"], found["note"]) == ("demo/lib.so.2", len(new) - len(old), "")
    assert growths(found["sections"]) == {".data": 102400, ".rodata": -64512}
    assert [row["growth"] for row in found["namespaces"]] == [102400, -64512]
    assert growths(found["symbols"])["Eigen::table"] == -64512
    lines = [" ".join(line.split()) for line in deep_diff(project, *files).out.splitlines()]
    assert lines.index("lib.so.2, by C++ namespace") < lines.index(f"-63.0 KiB {'█' * 13} Eigen")


@pytest.mark.parametrize("stripped", [("-s", "-s"), ("-g", "-s")])
def test_a_stripped_library_gives_its_sections(project, tmp_path, stripped):
    old, new = library(tmp_path, 1024, 1024, stripped[0]), library(tmp_path, 1024, 9216, stripped[1])
    [found] = deep_diff(project, {"tool": old}, {"tool": new}, "--format=json").json["libraries"]
    assert (growths(found["sections"])[".rodata"], found["namespaces"]) == (8192, [])
    assert "stripped" in found["note"]


def test_added_and_removed_libraries_are_opened_too(project, tmp_path):
    data = library(tmp_path, 1024, 4096)
    found = deep_diff(project, {"gone.so": data}, {"new.so": data}, "--format=json").json["libraries"]
    assert {one["name"]: growths(one["namespaces"])["Eigen"] for one in found} == {
        "gone.so": -4096,
        "new.so": 4096,
    }


@pytest.mark.parametrize(
    "damage", [lambda data: data[:3000], lambda data: data[:4], lambda data: b"", lambda data: b"text"]
)
def test_a_damaged_library_gets_a_note(project, tmp_path, damage):
    data = library(tmp_path, 1024, 1024)
    assert (
        "Note: a.so: the new file was not read"
        in deep_diff(project, {"a.so": data}, {"a.so": damage(data)}).out
    )


def test_no_damage_raises_another_error(tmp_path):
    data, chance, outcomes = library(tmp_path, 8, 8), random.Random(0), set()
    for _ in range(300):
        damaged = bytearray(data)
        for _ in range(8):
            damaged[chance.choice((chance.randrange(64), -chance.randrange(1, 3000)))] = chance.randrange(256)
        with tempfile.TemporaryFile() as file:
            file.write(damaged)
            file.flush()
            try:
                outcomes.add(type(elf.measure(file)))
            except Malformed:
                outcomes.add(Malformed)
    assert outcomes == {elf.ElfSizes, Malformed}


def test_a_32_bit_file(tmp_path):
    source = "namespace llvm { char table[4096] = {1}; }"
    subprocess.run(
        ["gcc", "-m32", "-c", "-x", "c++", "-", "-o", tmp_path / "a.o"], input=source, text=True, check=True
    )
    with (tmp_path / "a.o").open("rb") as file:
        assert elf.measure(file).symbols == {b"_ZN4llvm5tableE": 4096}


@pytest.mark.parametrize(
    ("symbol", "namespace"),
    [
        ("_ZNK4mlir5Value7getTypeEv", "mlir"),
        ("_ZN4llvmL5tableE", "llvm"),
        ("_ZTVN4llvm4PassE", "llvm"),
        ("_ZTIPKN4llvm4PassE", "llvm"),
        ("_ZThn16_N3xla3FooD1Ev", "xla"),
        ("_ZTv0_n24_N3xla3FooD1Ev", "xla"),
        ("_ZGVZN3tsl3EnvEvE5value", "tsl"),
        ("_ZNSt6vectorIN4llvm4PassESaIS1_EED2Ev", "std"),
        ("_ZSt4sortIPiEvT_S1_", "std"),
        ("_ZN12_GLOBAL__N_13fooEv", "(anonymous namespace)"),
        ("_Z3fooN4llvm4PassE", "(global namespace)"),
        ("TF_NewGraph", "(C symbols)"),
    ],
)
def test_the_outermost_namespace(symbol, namespace):
    assert outermost_namespace(symbol.encode()) == namespace


def test_large_folders_are_opened(project):
    files = {
        f"demo/include/external/{name}/a/b.h": noise(size) for name, size in (("llvm", 9000), ("zlib", 1000))
    }
    files |= {f"demo/{name}/data": noise(12_000) for name in ("one", "two", "three")}
    folders = growths(deep_diff(project, {}, files, "--format=json").json["folders"])
    assert folders["demo/include/external/llvm/a/*"] == pytest.approx(9000, abs=30)


def test_a_failed_growth_gate_shows_the_same(project, tmp_path):
    old = build_wheel(tmp_path, files={"a.so": library(tmp_path, 1024, 1024)})
    new = build_wheel(tmp_path, version="2", files={"a.so": library(tmp_path, 1024, 9216), "b": noise(5000)})
    options = ("--size-limit=1M", "--only=size", "--baseline", old)
    assert (
        "a.so, by C++ namespace"
        in project.tfci("wheel", "check", new, *options, "--max-growth=1%", code=1).out
    )
    assert "namespace" not in project.tfci("wheel", "check", new, *options, "--max-growth=1M").out


def test_a_terminal_shows_a_progress_bar(project, tmp_path):
    wheels = [
        build_wheel(tmp_path, version=str(n), files={"a.so": library(tmp_path, n * 64, 8)}) for n in (1, 2)
    ]
    project.inject(
        """
        import time
        from tfci.release.wheels import elf
        measure = elf.measure
        elf.measure = lambda file: (time.sleep(1), measure(file))[1]
        """
    )
    assert "] 50%  Reading the libraries" in on_a_terminal(project, "wheel", "diff", "--deep", *wheels)
