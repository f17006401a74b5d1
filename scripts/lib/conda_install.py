"""Install a conda-forge package and its dependencies: conda_install.py PREFIX SPEC [LEFT_OUT...].

LEFT_OUT names dependencies to do without, for a package that asks for one that the channel lacks.
As in conda, CONDA_SUBDIR chooses another platform's packages. SPEC may be several, with spaces between them.
"""

import asyncio
import os
import sys

from rattler import (
    BuildString,
    Gateway,
    GenericVirtualPackage,
    PackageName,
    RepoDataRecord,
    Subdir,
    Version,
    VirtualPackage,
    install,
    solve,
)

CHANNELS = ["conda-forge"]
SUBDIR = Subdir(os.environ["CONDA_SUBDIR"]) if "CONDA_SUBDIR" in os.environ else Subdir.current()


async def solved(specs: list[str]) -> list[RepoDataRecord]:
    system = VirtualPackage.detect()
    if str(SUBDIR).startswith("win"):
        system = [GenericVirtualPackage(PackageName("__win"), Version("10"), BuildString("0"))]
    return await solve(CHANNELS, specs, platforms=[SUBDIR, "noarch"], virtual_packages=system)


async def solved_without(spec: str, left_out: tuple[str, ...]) -> list[RepoDataRecord]:
    """The newest build of the package, and a solution for its other dependencies."""
    found = await Gateway().query(CHANNELS, [Subdir.current()], [spec], recursive=False)
    builds = [record for records in found for record in records]
    if not builds:
        sys.exit(f"conda-forge has no {spec} for {Subdir.current()}.")
    package = max(builds, key=lambda record: (record.version, record.build_number))
    return [*await solved([need for need in package.depends if need.split()[0] not in left_out]), package]


async def main(prefix: str, spec: str, *left_out: str) -> None:
    records = await (solved_without(spec, left_out) if left_out else solved(spec.split()))
    await install(records, prefix, platform=SUBDIR, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's worker threads can crash the interpreter while it shuts down.
    os._exit(0)
