"""Temporal's command-line program: the pinned version, installed on first use."""

import asyncio
import logging
import os
import shutil
from pathlib import Path

from filelock import AsyncFileLock
from platformdirs import user_cache_path

from imageloop.domain.text import one_line
from imageloop.errors import BadSettings, Unavailable

VERSION = "1.7.0"  # Pinned: the server doesn't migrate its database file.


async def temporal_binary(named: str | Path | None = None) -> str:
    """One on PATH is used only if it is named: after an upgrade it may not read the database."""
    if not named:
        return await conda_program("temporal", f"temporalio-cli=={VERSION}")
    if found := shutil.which(os.path.expanduser(named)):
        return os.path.abspath(found)
    raise BadSettings(f"IMAGELOOP_TEMPORAL_BINARY: there is no program {one_line(str(named))}")


async def conda_program(name: str, package: str) -> str:
    """A program from conda-forge, installed once into the user's cache. It needs no conda."""
    prefix = user_cache_path("imageloop", appauthor=False) / package.replace("==", "-")
    whole = prefix / "installed"
    if not whole.exists():
        async with AsyncFileLock(f"{prefix}.lock"):
            if not whole.exists():
                await _install(package, prefix)
                whole.touch()
    folders = [prefix / "bin", prefix / "Library" / "bin", prefix / "Scripts", prefix]
    if found := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return found
    raise Unavailable(f"{name} is missing from {prefix}; delete that folder to have it installed again")


async def _install(package: str, prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    logging.getLogger(__name__).warning("Installing %s from conda-forge, once...", package)
    await asyncio.to_thread(shutil.rmtree, prefix, ignore_errors=True)
    try:
        records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
        await install(records, target_prefix=prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class.
        raise Unavailable(
            f"{package} could not be installed ({one_line(str(error), 150)}); "
            "set IMAGELOOP_TEMPORAL_BINARY to a `temporal` of your own, or set TEMPORAL_ADDRESS"
        ) from None
