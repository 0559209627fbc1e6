"""Starting, adopting and stopping the server."""

import asyncio
import logging
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import psutil
from pydantic import ValidationError

from imageloop.config.settings import Settings
from imageloop.domain.model import Model
from imageloop.embedded import leases, processes
from imageloop.embedded.binary import temporal_binary
from imageloop.errors import ImageLoopError, Unavailable
from imageloop.storage.files import write_atomically

# docker-compose.yml passes the same flags; docs/reference.md says what each buys.
FLAGS = [
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
    '--dynamic-config-value=history.transferProcessorUpdateAckInterval="1s"',
    "--dynamic-config-value=matching.numTaskqueueReadPartitions=1",
    "--dynamic-config-value=matching.numTaskqueueWritePartitions=1",
    "--dynamic-config-value=matching.enableFairness=true",
    "--dynamic-config-value=matching.enableMigration=true",
]
# The metrics port can't be turned off or guarded. Browsers never connect to these: see Fetch's "bad ports".
BLOCKED_IN_BROWSERS = (1719, 1720, 1723, 3659, 4045, 6566, 6665, 6666, 6668, 6669, 10080)
TRIES_AT_PORTS = 3


class ServerRecord(Model):
    port: int
    ui_port: int  # A command listens there, and not the server.
    http_port: int = 0
    http_host: str = ""  # The secret `Host` that the HTTP API wants. The first release's server has none.
    pid: int = 0
    keeper: int = 0


def read_record(home: Path) -> ServerRecord | None:
    with suppress(FileNotFoundError, ValidationError):
        return ServerRecord.model_validate_json((home / "embedded" / "server.json").read_bytes())
    return None


@asynccontextmanager
async def started(settings: Settings) -> AsyncIterator[Awaitable[ServerRecord]]:
    """Keep the server running. This yields before it listens, so the caller can do other things meanwhile."""
    server, stack = EmbeddedServer(settings, await temporal_binary(settings.temporal_binary)), ExitStack()
    starting = asyncio.get_running_loop().run_in_executor(None, stack.enter_context, server.shared())

    async def listening() -> ServerRecord:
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


class EmbeddedServer:
    """Its calls block."""

    def __init__(self, settings: Settings, binary: str) -> None:
        self.settings, self.binary, self.home = settings, binary, settings.home.resolve()
        self.folder = self.home / "embedded"
        self.database = self.folder / "temporal.db"
        self.unfinished = self.folder / "first-start-unfinished"
        self.log = self.folder / "server.log"
        self.known: ServerRecord | None = None

    @contextmanager
    def shared(self) -> Iterator[ServerRecord]:
        """The first one in starts the server or adopts an orphan, and the last one out stops it."""
        with leases.guard(self.home):
            alone = "server" not in leases.held(self.home)  # Or others are connected to its ports.
        try:
            with leases.lease(self.home, "server"):
                yield self.ensure(move=alone)
        finally:
            with leases.guard(self.home):
                if "server" not in leases.held(self.home):
                    self._stop(read_record(self.home) or self.known)

    def ensure(self, *, move: bool = False) -> ServerRecord:
        """Have it running. Its ports stay the same, unless they are taken and it may `move`."""
        with leases.guard(self.home):
            record = read_record(self.home)
            if record and record.http_host and (process := self._process(record.pid)):
                processes.await_port(process, record.port, self.log)
            else:
                last = record or self.known
                if not (record and record.http_host):
                    last = self._stop_strays(last)
                record = self._start(self._ports(last) if move or not last else last)
            self.unfinished.unlink(missing_ok=True)
            self.known = record
            return record

    def alive(self) -> bool:
        return bool((record := read_record(self.home)) and self._process(record.pid))

    def _process(self, pid: int) -> psutil.Process | None:
        """If it is a server on this database, under whatever spelling: process ids are reused."""
        with suppress(psutil.Error, OSError, ValueError, IndexError):
            words = (process := psutil.Process(pid)).cmdline()
            if self.database == Path(words[words.index("--db-filename") + 1]).resolve():
                return process
        return None

    def _stop(self, record: ServerRecord | None) -> None:
        if record and (process := self._process(record.pid)):
            processes.kill([process])
            with suppress(psutil.Error):
                if (keeper := psutil.Process(record.keeper)).cmdline()[-1:] == [str(record.pid)]:
                    processes.kill([keeper])

    def _stop_strays(self, last: ServerRecord | None) -> ServerRecord | None:
        """A server whose record is damaged, or one with its UI open to all. Others may be using its port."""
        for process in filter(None, map(self._process, psutil.pids() if self.database.exists() else [])):
            with suppress(psutil.Error):
                if not last and (port := re.search(r"--port=(\d+)", " ".join(process.cmdline()))):
                    ui_port = self.settings.temporal_ui_port or processes.free_ports(1)[0]
                    last = ServerRecord(port=int(port[1]), ui_port=ui_port)
            processes.kill([process])
        return last

    def _ports(self, last: ServerRecord | None) -> ServerRecord:
        ports = []
        for variable, wanted, before in (
            ("IMAGELOOP_TEMPORAL_PORT", self.settings.temporal_port, last and last.port),
            ("IMAGELOOP_TEMPORAL_UI_PORT", self.settings.temporal_ui_port, last and last.ui_port),
        ):
            choices = [port for port in ([wanted] if wanted else [before, *processes.free_ports(2)]) if port]
            usable = [port for port in choices if port not in ports and processes.is_free(port)]
            if not usable:
                raise Unavailable(f"port {wanted} is in use; change {variable}")
            ports.append(usable[0])
        return ServerRecord(port=ports[0], ui_port=ports[1])

    def _start(self, ports: ServerRecord) -> ServerRecord:
        for _ in range(TRIES_AT_PORTS - 1):
            try:
                return self._launch(ports)
            except Unavailable as error:  # Another home's server may have chosen the same port just now.
                if "address already in use" not in str(error):
                    raise
        return self._launch(ports)

    def _launch(self, ports: ServerRecord) -> ServerRecord:
        if self.unfinished.exists() or not self.database.exists():
            # The server makes its tables only in a new file, so one from a broken-off start is useless.
            self.unfinished.touch()
            for leftover in self.folder.glob("temporal.db*"):
                leftover.unlink()
        http_port = next(port for port in processes.free_ports(3) if port not in (ports.port, ports.ui_port))
        metrics_port = secrets.choice([*filter(processes.is_free, BLOCKED_IN_BROWSERS)] or [0])
        host = f"{secrets.token_hex(16)}.invalid"
        command = [self.binary, "server", "start-dev", "--ip=127.0.0.1", "--db-filename", str(self.database)]
        command += [f"--port={ports.port}", f"--http-port={http_port}", f"--metrics-port={metrics_port}"]
        command += ["--headless", f'--dynamic-config-value=frontend.httpAllowedHosts=["{host}"]']
        launched = processes.launch([*command, "--log-level=error", *FLAGS], self.log, self.home, "server")
        known = {"http_port": http_port, "http_host": host, "pid": launched[0].pid, "keeper": launched[1].pid}
        record = ports.updated(**known)
        try:
            write_atomically(self.folder / "server.json", record.model_dump_json().encode(), mode=0o600)
            processes.await_port(launched[0], record.port, self.log)
        except (OSError, Unavailable):
            processes.kill(launched)
            raise
        return record
