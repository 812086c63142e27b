import io
import time

import pytest
from rich.console import Console

from components.io import progress
from pipeline.engines.local import display
from pipeline.engines.local.display import Display


@pytest.fixture
def events(tmp_path, monkeypatch):
    monkeypatch.setenv(progress.FILE_VARIABLE, str(tmp_path / "events"))
    with open(tmp_path / "events", "x+b") as file:
        yield file


def console(terminal):
    return Console(file=io.StringIO(), force_terminal=terminal, force_interactive=terminal, width=100)


def train(display):
    progress.emit("stage", name="Trainer", time=time.time())
    for step in (10, 50):
        progress.advance(step, 100, loss=0.25, images_per_second=1234.5)
        display.follow()


def test_each_stage_gets_one_plain_line_and_its_seconds(events):
    screen = console(terminal=False)
    display = Display(events, screen)
    progress.emit("stage", name="Plan", time=100.0)
    progress.note("class [bold]rayé[/]")
    progress.warn("a tiny class")
    progress.emit("stage", name="ExampleGen", time=102.5)
    display.close(succeeded=False)
    lines = screen.file.getvalue().splitlines()
    assert [line.split()[:2] for line in lines] == [["✓", "Start-up"], ["✓", "Plan"], ["✗", "ExampleGen"]]
    assert lines[1].endswith("2.5 s  class [bold]rayé[/]")
    assert (display.stages["Plan"], display.warnings) == (2.5, ["a tiny class"])


def test_the_bar_shows_loss_speed_and_time_left(events):
    screen = console(terminal=True)
    display = Display(events, screen)
    train(display)
    display._bar.refresh()
    display.close(succeeded=True)
    assert "50%  loss 0.250  1,234 images/s  0:00:00 left" in screen.file.getvalue()


def test_without_a_terminal_a_long_stage_reports_in_plain_lines(events, monkeypatch):
    monkeypatch.setattr(display, "_PLAIN_INTERVAL_SECONDS", 0)
    screen = console(terminal=False)
    train(Display(events, screen))
    assert "50%  loss 0.250" in screen.file.getvalue() and "\x1b" not in screen.file.getvalue()


def test_half_written_and_torn_events_do_no_harm(events):
    display = Display(events, console(terminal=False))
    with open(events.name, "ab", buffering=0) as writer:
        writer.write(b'{"kind": "no\n{"kind": "warning", ')
        display.follow()
        writer.write(b'"text": "whole"}\n')
    display.follow()
    assert display.warnings == ["whole"]


def test_a_reader_that_has_gone_away_does_not_end_the_run(events, monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr("sys.stderr", Closed())
    shown = Display(events)
    train(shown)
    shown.close(succeeded=True)
    assert list(shown.stages) == ["Start-up", "Trainer"]
