"""Temporal's processes: started out of this terminal's reach, and never left behind. Calls block."""

import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from imageloop.domain.text import one_line
from imageloop.errors import Unavailable

PRIVATE = ("TEMPORAL_", "IMAGELOOP_", "OVH_", "OPENAI_", "AWS_", "FAL_", "REPLICATE_")
START_SECONDS = 60


def launch(command: list[str], log: Path, home: Path, lease: str) -> list[psutil.Process]:
    """The process, and the keeper that stops it once nobody holds that lease."""
    with log.open("wb") as output:
        process = _detached(command, home, output)
    keeper = [sys.executable, "-P", "-m", "imageloop.embedded.keeper", str(home), lease, str(process.pid)]
    return [process, _detached(keeper, home, subprocess.DEVNULL)]


def _detached(command: list[str], home: Path, output: IO[bytes] | int) -> psutil.Process:
    return psutil.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd=home / "embedded",
        env={name: value for name, value in os.environ.items() if not name.startswith(PRIVATE)},
        # Out of reach of this terminal's Ctrl-C: other commands may be using it.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def await_port(process: psutil.Process, port: int, log: Path) -> None:
    """Until it listens. Its banner would come a second later."""
    deadline = time.monotonic() + START_SECONDS
    while not _listens(process, port):
        if not is_alive(process) or time.monotonic() > deadline:
            said = one_line(log.read_text(errors="replace")[-200:])
            raise Unavailable(f"the embedded Temporal server did not start: {said} (see {log})")
        time.sleep(0.02)


def _listens(process: psutil.Process, port: int) -> bool:
    with suppress(psutil.Error):
        ports = {
            each.laddr[1] for each in process.net_connections("tcp4") if each.status == psutil.CONN_LISTEN
        }
        return port in ports and len(ports) > 1  # One alone is only being tried for being free.
    return False


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(processes: Iterable[psutil.Process]) -> None:
    # All that a server has acknowledged is in its database, and a polite stop takes seconds.
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
            while is_alive(process) or process.num_threads() > 1:  # The last thread frees its ports.
                time.sleep(0.005)
            process.wait(0)


def is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def free_ports(count: int) -> list[int]:
    """Below the ports that outgoing connections use, so that none takes ours during a restart."""
    return [port for port in random.SystemRandom().sample(range(20000, 30000), 20) if is_free(port)][:count]
