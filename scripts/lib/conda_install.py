"""Install a conda-forge package and its dependencies: conda_install.py PREFIX SPEC [LEFT_OUT...].

LEFT_OUT names dependencies to do without, for a package that asks for one that the channel lacks.
"""

import asyncio
import os
import sys

from rattler import Gateway, RepoDataRecord, Subdir, VirtualPackage, install, solve

CHANNELS = ["conda-forge"]


async def solved(specs: list[str]) -> list[RepoDataRecord]:
    return await solve(CHANNELS, specs, virtual_packages=VirtualPackage.detect())


async def solved_without(spec: str, left_out: tuple[str, ...]) -> list[RepoDataRecord]:
    """The newest build of the package, and a solution for its other dependencies."""
    found = await Gateway().query(CHANNELS, [Subdir.current()], [spec], recursive=False)
    builds = [record for records in found for record in records]
    if not builds:
        sys.exit(f"conda-forge has no {spec} for {Subdir.current()}.")
    package = max(builds, key=lambda record: (record.version, record.build_number))
    return [*await solved([need for need in package.depends if need.split()[0] not in left_out]), package]


async def main(prefix: str, spec: str, *left_out: str) -> None:
    records = await (solved_without(spec, left_out) if left_out else solved([spec]))
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's worker threads can crash the interpreter while it shuts down.
    os._exit(0)
