"""Finding Temporal's command-line program, or installing it."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from filelock import AsyncFileLock
from platformdirs import user_cache_path

from imageloop.domain.text import one_line
from imageloop.errors import Unavailable

VERSION = "1.7.0"  # Pinned: the server doesn't migrate its database file.


async def temporal_binary() -> str:
    return shutil.which("temporal") or await conda_program("temporal", f"temporalio-cli=={VERSION}")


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

    print(f"Installing {package} from conda-forge, once...", file=sys.stderr)
    await asyncio.to_thread(shutil.rmtree, prefix, ignore_errors=True)
    try:
        records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
        await install(records, target_prefix=prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class.
        raise Unavailable(
            f"{package} could not be installed ({one_line(str(error), 150)}); "
            "put `temporal` on PATH or set TEMPORAL_ADDRESS"
        ) from None
