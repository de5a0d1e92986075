"""Waiting for things, and running the real commands."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

GUESTS_HOST = "laptop.test"  # loopback, by a name that a browser does not take for secure


def until(condition):
    end_s = time.monotonic() + 60
    while not (answer := condition()):
        assert time.monotonic() < end_s
        time.sleep(0.02)
    return answer


@contextmanager
def command(*arguments, prelude=""):
    """The real one, and the address that it prints."""
    program = f"{prelude}\nimport sys, sar_detect.cli.main as m; sys.exit(m.sar_detect())"
    words = [sys.executable, "-c", program, *map(os.fspath, arguments), "--no-browser"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]
        finally:
            process.kill()


def card(page, number):
    return page.locator(".card", has=page.get_by_text(f"#{number}", exact=True))


def numbers(page):
    """Of the cards that are built, as they lie on the page."""
    return page.evaluate(
        """() => [...document.querySelectorAll(".card")]
            .sort((a, b) => a.offsetTop - b.offsetTop || a.offsetLeft - b.offsetLeft)
            .map((card) => Number(card.querySelector("b").textContent.slice(1)))"""
    )
