"""`python -m imageloop.embedded.keeper HOME LEASE PID` stops a server whose users have all been killed."""

import sys
import time
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 5  # A command that is started again within this time finds the server running.


def keep(home: Path, lease: str, pid: int) -> None:
    time.sleep(GRACE_SECONDS)  # Before the imports, which would slow the server's start
    import psutil

    from imageloop.embedded import leases, processes

    with suppress(psutil.Error):
        server, unused = psutil.Process(pid), 0
        # Process ids are reused.
        while server.create_time() <= psutil.Process().create_time() and processes.is_alive(server):
            if not home.exists():
                return processes.kill([server])
            with suppress(OSError), leases.guard(home):
                unused = 0 if lease in leases.held(home) else unused + 1
                if unused > GRACE_SECONDS:
                    processes.kill([server])
            time.sleep(1)


if __name__ == "__main__":
    keep(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
