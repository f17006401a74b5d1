"""Install a conda-forge package and its dependencies: conda_install.py PREFIX SPEC."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, spec: str) -> None:
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's worker threads can crash the interpreter while it shuts down.
    os._exit(0)
