"""Installs conda-forge's micromamba in the given directory, without a conda client."""

import asyncio
import sys

import rattler  # type: ignore[import-not-found]


async def install(prefix: str) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["micromamba 2.*"], virtual_packages=host)
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(install(sys.argv[1]))
