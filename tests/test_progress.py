"""Long work says how far it has come."""

import logging
import re
import time

import gpuxspace as gx
from gpuxspace.cli import console
from gpuxspace.device.progress import tracked
from tests.cohorts import planted


def test_a_redirected_command_says_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(console, "QUIET_SECONDS", 0.02)
    with console.reporting():
        for _ in tracked(range(10), "sleeping", 10):
            time.sleep(0.05)
    said = capsys.readouterr().err
    assert re.search(r"^sleeping: \d0%, about \d+ s left$", said, re.MULTILINE)
    assert "\x1b" not in said


def test_a_stage_without_steps_says_that_it_is_still_running(monkeypatch, capsys):
    monkeypatch.setattr(console, "QUIET_SECONDS", 0.02)
    with console.reporting():
        logging.getLogger("gpuxspace").debug("waiting", extra={"progress": None})
        time.sleep(0.3)
    assert re.search(r"waiting: \d+ s so far", capsys.readouterr().err)


def test_draws_and_refits_count_up_and_the_loops_within_them_are_silent(caplog):
    caplog.set_level(logging.DEBUG, "gpuxspace")
    gx.discover(*planted(90, 24)[:2], k=3, null_draws=4, trees=10)
    steps = [(record.message, record.progress) for record in caplog.records if getattr(record, "progress", None)]
    assert steps == [("null draws 1 to 4", done / 4) for done in range(1, 5)] + [
        ("refits", done / 20) for done in range(1, 21)
    ]
