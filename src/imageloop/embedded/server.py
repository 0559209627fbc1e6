"""Starting, adopting and stopping the server."""

import asyncio
import logging
import os
import random
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

import psutil

from imageloop.domain.model import Model
from imageloop.domain.text import one_line
from imageloop.embedded import leases
from imageloop.embedded.binary import temporal_binary
from imageloop.errors import ImageLoopError, Unavailable
from imageloop.settings import Settings
from imageloop.storage.files import write_atomically

# docker-compose.yml passes the same flags; docs/speed.md says what each buys.
FLAGS = [
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=NORMAL",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
    '--dynamic-config-value=history.transferProcessorUpdateAckInterval="1s"',
    "--dynamic-config-value=matching.numTaskqueueReadPartitions=1",
    "--dynamic-config-value=matching.numTaskqueueWritePartitions=1",
]
START_SECONDS = 60


class Record(Model):
    port: int
    ui_port: int
    pid: int = 0


@asynccontextmanager
async def started(settings: Settings) -> AsyncIterator[Awaitable[Record]]:
    """Keep the server running. This yields before it listens, so the caller can do other things meanwhile."""
    server, stack = Server(settings, await temporal_binary(settings.temporal_binary)), ExitStack()
    starting = asyncio.get_running_loop().run_in_executor(None, stack.enter_context, server.shared())

    async def listening() -> Record:
        try:
            return await asyncio.shield(starting)
        except OSError as error:
            raise Unavailable(
                f"{settings.home} can't be used ({error.strerror}); check IMAGELOOP_HOME"
            ) from None

    async def restart_when_dead() -> None:
        await asyncio.wait([starting])
        while not starting.exception():
            await asyncio.sleep(0.5)
            try:
                if not server.alive():
                    await asyncio.to_thread(server.ensure)
            except (ImageLoopError, OSError) as error:
                logging.getLogger("imageloop").error("%s", error)
                await asyncio.sleep(3)

    supervisor = asyncio.create_task(restart_when_dead())
    try:
        await asyncio.sleep(0.02)  # Time to launch it, before the caller's imports take the processor.
        yield listening()
    finally:
        supervisor.cancel()
        await asyncio.wait([starting])
        await asyncio.to_thread(stack.close)


class Server:
    """Its calls block."""

    def __init__(self, settings: Settings, binary: str) -> None:
        self.settings, self.binary = settings, binary
        self.folder = settings.home / "embedded"
        self.database = self.folder / "temporal.db"
        self.unfinished = self.folder / "first-start-unfinished"
        self.log = self.folder / "server.log"

    @contextmanager
    def shared(self) -> Iterator[Record]:
        """The first one in starts the server or adopts an orphan, and the last one out stops it."""
        home = self.settings.home
        try:
            with leases.lease(home, "server"):
                yield self.ensure(move=True)
        finally:
            with leases.guard(home):
                if "server" not in leases.held(home) and (process := self._process()):
                    self._kill(process)

    def ensure(self, *, move: bool = False) -> Record:
        """Have it running. Its ports stay the same, unless they are taken and it may `move`."""
        with leases.guard(self.settings.home):
            record = self._record()
            if not (record and self._process()):
                record = self._launch(self._ports(record) if move or not record else record)
            self._await(record)
            return record

    def alive(self) -> bool:
        return self._process() is not None

    def _record(self) -> Record | None:
        with suppress(FileNotFoundError):
            return Record.model_validate_json((self.folder / "server.json").read_bytes())
        return None

    def _process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            if record := self._record():
                process = psutil.Process(record.pid)
                if str(self.database) in process.cmdline():  # Process ids are reused.
                    return process
        return None

    def _ports(self, last: Record | None) -> Record:
        ports = []
        for variable, wanted, before in (
            ("IMAGELOOP_TEMPORAL_PORT", self.settings.temporal_port, last and last.port),
            ("IMAGELOOP_TEMPORAL_UI_PORT", self.settings.temporal_ui_port, last and last.ui_port),
        ):
            # Below the ports that outgoing connections use, so that none takes ours during a restart.
            choices = [wanted] if wanted else [before, *random.sample(range(20000, 30000), 50)]
            port = next((port for port in choices if port and port not in ports and _is_free(port)), None)
            if not port:
                raise Unavailable(f"port {wanted} is in use; change {variable}")
            ports.append(port)
        return Record(port=ports[0], ui_port=ports[1])

    def _launch(self, record: Record) -> Record:
        if self.unfinished.exists() or not self.database.exists():
            # The server makes its tables only in a new file, so one from a broken-off start is useless.
            self.unfinished.touch()
            for leftover in self.folder.glob("temporal.db*"):
                leftover.unlink()
        command = [self.binary, "server", "start-dev", "--ip=127.0.0.1", "--db-filename", str(self.database)]
        command += [f"--port={record.port}", f"--ui-port={record.ui_port}", "--log-level=error", *FLAGS]
        private = ("TEMPORAL_", "IMAGELOOP_", "OVH_", "OPENAI_", "AWS_")
        with self.log.open("wb") as log:
            process = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={name: value for name, value in os.environ.items() if not name.startswith(private)},
                # Out of reach of this terminal's Ctrl-C: other commands may be using it.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        record = record.model_copy(update={"pid": process.pid})
        try:
            write_atomically(self.folder / "server.json", record.model_dump_json().encode())
        except OSError:
            self._kill(process)
            raise
        return record

    def _await(self, record: Record) -> None:
        """Until it listens. Its banner would come a second later."""
        deadline = time.monotonic() + START_SECONDS
        while not self._listens(record.port):
            if not self.alive() or time.monotonic() > deadline:
                said = one_line(self.log.read_text(errors="replace")[-200:])
                raise Unavailable(f"the embedded Temporal server did not start: {said} (see {self.log})")
            time.sleep(0.02)
        self.unfinished.unlink(missing_ok=True)

    def _listens(self, port: int) -> bool:
        with suppress(psutil.Error):
            if process := self._process():
                sockets = process.net_connections("tcp4")
                ports = {each.laddr[1] for each in sockets if each.status == psutil.CONN_LISTEN}
                return port in ports and len(ports) > 1  # One alone is only being tried for being free.
        return False

    @staticmethod
    def _kill(process: psutil.Process) -> None:
        # All that it has acknowledged is in the database, and a polite stop takes seconds.
        with suppress(psutil.Error):
            process.kill()
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.005)
            process.wait(0)


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False
