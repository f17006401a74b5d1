"""A wheel's binaries must fit its tags."""

import pytest

from tfci.release.wheels.check import Rules, check_wheel

from support.wheels import build_wheel, elf, mach_o, noise, pe

LINUX, MAC, WINDOWS = "manylinux_2_27_x86_64", "macosx_11_0_arm64", "win_amd64"
FOR_311 = "demo/ext.cpython-311-x86_64-linux-gnu.so"
LAUNCHERS = {"demo/t32.exe": pe(0x14C), "demo/t64.exe": pe(), "demo/t64-arm.exe": pe(0xAA64)}
HELPERS = {"demo/attach_linux.so": elf(), "demo/attach.dylib": mach_o(7, 12), "demo/attach.dll": pe()}
INIT = b"\0PyInit_ext\0"


def problems(folder, tag, files):
    failures = check_wheel(build_wheel(folder, tag=tag, files=files), Rules(["metadata"])).failures
    return "\n".join(line for failure in failures for line in (failure.message, *failure.details))


@pytest.mark.parametrize(
    ("tag", "files", "text"),
    [
        ("py3-none-any", {FOR_311: elf()}, f"holds {FOR_311} (ELF, x86_64); give the wheel a platform tag"),
        ("py3-none-any", {"demo/ext.abi3.so": mach_o(7, 12)}, "(Mach-O, arm64 and x86_64)"),
        ("py3-none-any", {"demo/ext.pyd": pe()} | LAUNCHERS, "demo/ext.pyd (PE, x86_64)"),
        ("py3-none-any", {"demo/_vendor/ext.abi3.so": elf()} | LAUNCHERS, "_vendor/ext.abi3.so"),
        ("py3-none-any", {"demo/libops.so.2": elf()} | LAUNCHERS, "demo/libops.so.2"),
        ("py3-none-any", {"demo-1.0.data/scripts/tool": elf()}, "scripts/tool"),
        ("py3-none-any", {"demo-1.0.data/platlib/ext.so": elf() + INIT} | HELPERS, "platlib/ext.so"),
        ("py3-none-any", {"ext.so": elf().ljust(2**20 - 5) + INIT} | HELPERS, "holds ext.so"),
        (f"cp311-cp311-{LINUX}", {FOR_311: elf(183)}, f"(ELF, arm64) is not for {LINUX}"),
        (f"cp311-cp311-{LINUX}", {"demo/ext.so": elf(183) + INIT} | HELPERS, "demo/ext.so (ELF, arm64)"),
        (f"cp311-cp311-{MAC}", {"demo/ext.so": elf(183)}, f"is not for {MAC}"),
        (f"cp311-cp311-{WINDOWS}", {"demo/ext.pyd": pe(0x14C)} | LAUNCHERS, f"is not for {WINDOWS}"),
        (f"py3-none-{WINDOWS}", {"demo/bin/tool": elf()}, f"is not for {WINDOWS}"),
        (f"py3-none-{LINUX}.{MAC}", {"demo/libx.so": elf()}, f"is not for {MAC}"),
        ("cp311-cp311-macosx_11_0_universal2", {"demo/ext.so": mach_o(12)}, "is not for macosx"),
        (f"cp312-cp312-{LINUX}", {FOR_311: elf()}, "only for cp311, but the wheel is tagged cp312-cp312"),
        (f"cp314-cp314t-{WINDOWS}", {"demo/ext.cp314-win_amd64.pyd": pe()}, "only for cp314,"),
        (f"cp312-cp312-{WINDOWS}", {"demo/ext.pyd": pe() + b"python311.dll\0"}, "only for cp311"),
        (f"cp311-abi3-{LINUX}", {FOR_311: elf()}, "tagged cp311-abi3"),
        (f"py3-none-{LINUX}", {FOR_311: elf()}, "tagged py3-none"),
        (f"pp311-pypy311_pp73-{LINUX}", {FOR_311: elf()}, "only for cp311"),
    ],
)
def test_binaries_at_odds_with_the_tag_fail(tmp_path, tag, files, text):
    assert text in problems(tmp_path, tag, files)


@pytest.mark.parametrize(
    ("tag", "files"),
    [
        ("py3-none-any", LAUNCHERS),
        ("py3-none-any", HELPERS),
        (
            "py3-none-any",
            {"demo/_vendored/fast.cp310-win_amd64.pyd": pe(), "demo/_vendored/attach.so": elf()},
        ),
        ("py3-none-any", {"demo/tests/data/ext.cpython-311-darwin.so": mach_o(12)}),
        ("py3-none-any", {"demo/Runtime.dll": pe(dotnet=True), "demo/kernel.cubin": elf(190)}),
        (
            "py3-none-any",
            {"demo/a.so": noise(99), "demo/b.dll": b"MZ", "A.class": b"\xca\xfe\xba\xbe\0\0\0="},
        ),
        (f"cp311-cp311-{WINDOWS}", {"demo/__init__.py": ""}),
        (f"cp311-cp311-{LINUX}", LAUNCHERS),
        (f"cp311-cp311-{LINUX}", {FOR_311: elf(), "demo/ext.cp312-win_amd64.pyd": pe()} | HELPERS),
        (f"cp311-none-{MAC}", {"demo/ext.cpython-311-darwin.so": mach_o(12)}),
        (f"py3-none-{LINUX}", {FOR_311: elf(), FOR_311.replace("311", "312"): elf()}),
        (f"cp39-abi3-{WINDOWS}", {"demo/ext.pyd": pe() + b"python3.dll\0"}),
        (f"py3-none-{WINDOWS}", {"demo-1.0.data/scripts/tool.exe": pe(0x14C)}),
        ("cp314-cp314t-macosx_11_0_universal2", {"demo/ext.cpython-314t-darwin.so": mach_o(7, 12)}),
        ("cp313-cp313-android_24_arm64_v8a", {"demo/ext.so": elf(183)}),
        ("cp313-cp313-ios_13_0_arm64_iphoneos", {"demo/ext.so": mach_o(12)}),
        ("cp311-cp311-freebsd_14_0_amd64", {"demo/ext.so": elf()}),
    ],
)
def test_binaries_that_fit_or_are_only_data_pass(tmp_path, tag, files):
    assert problems(tmp_path, tag, files) == ""


def test_the_command_and_a_job_both_refuse_a_false_pure_tag(project):
    wheel = build_wheel(project.root, files={FOR_311: elf()})
    assert FOR_311 in project.tfci("wheel", "check", wheel, "--size-limit=1M", code=1).out
    project.job(
        "job", "cp *.whl build_output", '{ action = "collect-wheels" }', '{ action = "check-wheels" }'
    )
    assert FOR_311 in project.tfci("run", "job", code=1).err
