"""What only a terminal gets: the live view and the progress bar. Nobody's words become markup there."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from rich.color import Color
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.style import Style
from rich.table import Table
from rich.text import Text

from imageloop import pictures
from imageloop.cli.output import NO_WORKER, lines_for, making
from imageloop.client import Client
from imageloop.domain.events import Event
from imageloop.domain.phrases import doing, nearness
from imageloop.domain.result import Candidate, Vitals
from imageloop.domain.run import Run
from imageloop.domain.text import one_line
from imageloop.domain.verdicts import with_seen
from imageloop.errors import ImageLoopError

THUMBNAIL_COLUMNS = 22


@asynccontextmanager
async def live_view(client: Client) -> AsyncIterator["Terminal"]:
    console = Console(stderr=True, highlight=False)
    with Live(Spinner("dots"), console=console, transient=True, redirect_stdout=False) as live:
        yield Terminal(client, live)


class Terminal:
    def __init__(self, client: Client, live: Live) -> None:
        self.client, self.live, self.console = client, live, live.console
        self.round = 0

    async def happened(self, event: Event, run: Run | None) -> None:
        if event.round > self.round and event.type != "started":
            self.round = event.round
            self.console.print()
            self.console.rule(Text(f"Round {event.round}", "bold"), align="left", style="dim")
        match event.type:
            case "started" if event.round > 1:
                self._labelled("rerun", lines_for(event, run)[0], "cyan")
            case "prompt":
                if event.reason:
                    self._labelled("rewrite", event.reason, "yellow")
                self._labelled("prompt", event.prompt)
                if event.negative_prompt:
                    self._labelled("negative", event.negative_prompt, "dim")
            case "drawn" if run:
                self._labelled("edited" if event.parent else "drew", making(event, run), "dim")
            case "judged" if run:
                await self._candidate(run.candidates[event.round, event.slot])
            case "problem":
                self._labelled("problem", event.message, "red")
            case "review" | "reviewed":
                self._labelled("review", lines_for(event, run)[0], "cyan")
            case "ended":
                self.console.print()
        self.live.update(Spinner("dots"))

    def pending(self, vitals: Vitals) -> None:
        rows = Table.grid(padding=(0, 1))
        for activity in vitals.activities:
            bar = "" if activity.progress is None else ProgressBar(1, activity.progress, width=24)
            rows.add_row(Spinner("dots", Text(one_line(doing(activity)))), bar)
        self.live.update(Text(NO_WORKER, "yellow") if vitals.waiting_for_worker else rows)

    def warn(self, warning: str) -> None:
        self._labelled("note", warning, "yellow")

    def _labelled(self, label: str, text: str, style: str = "") -> None:
        row = Table.grid(padding=(0, 1))
        row.add_column(width=8, style="dim")
        row.add_row(label, Text(one_line(text, 1000), style))
        self.console.print(row)

    async def _candidate(self, candidate: Candidate) -> None:
        headline = Text(f"Picture {candidate.place}  ", "bold")
        if candidate.score is None:
            headline.append("not judged", "yellow")
        else:
            verdict, colour = ("accepted", "green") if candidate.accepted else ("not accepted", "red")
            headline.append(f"{nearness(candidate)}, {verdict}", colour)
        checks = Table.grid(padding=(0, 1))
        for check in candidate.checks:
            mark = Text("✓", "green") if check.passed else Text("✗", "red")
            odds = Text("   ?" if check.probability is None else f"{check.probability:.2f}", "dim")
            checks.add_row(mark, odds, Text(one_line(with_seen(check), 300)))
        words: RenderableType = checks if candidate.checks else Text(one_line(candidate.feedback))
        row = Table.grid(padding=(0, 2))
        row.add_row(*await self._thumbnail(candidate), Group(headline, words))
        self.console.print(Padding(row, (1, 0, 0, 0)))

    async def _thumbnail(self, candidate: Candidate) -> list[Text]:
        """Two pixels in each character, where there are colours and room for it."""
        console = self.console
        if console.no_color or console.color_system not in ("256", "truecolor") or console.width < 60:
            return []
        with suppress(ImageLoopError):
            small = await asyncio.to_thread(
                pictures.shrink, await self.client.picture(candidate.image), THUMBNAIL_COLUMNS
            )
            data = small.tobytes()
            pixels = [Color.from_rgb(*data[at : at + 3]) for at in range(0, len(data), 3)]
            rows = [pixels[at : at + small.width] for at in range(0, len(pixels), small.width)]
            lines = [
                Text.assemble(*(("▀", Style(color=top, bgcolor=low)) for top, low in zip(*pair, strict=True)))
                for pair in zip(rows[::2], rows[1::2], strict=False)
            ]
            return [Text("\n", no_wrap=True).join(lines)]
        return []


@contextmanager
def progress_bar(total: int, note: Callable[[], str] = str) -> Iterator[Callable[[], None]]:
    """Yields the function that counts one more as done. `note` gives the words to show beside the bar."""
    console = Console(stderr=True)
    words = TextColumn("{task.description}", markup=False)
    bar = Progress(BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn(), words, console=console)
    task = bar.add_task("", total=total)

    def draw() -> Progress:
        bar.update(task, description=one_line(note(), console.width // 2))
        return bar

    # Results go above the bar when they share its terminal, and are left alone when they don't.
    with Live(console=console, get_renderable=draw, transient=True, redirect_stdout=sys.stdout.isatty()):
        yield lambda: bar.advance(task)
