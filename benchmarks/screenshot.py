"""Take the README's picture of the review page, on the demo.

python benchmarks/screenshot.py
"""

import io
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

PROGRAM = Path(sys.executable).with_name("sar-detect")
PICTURE = Path(__file__).resolve().parents[1] / "docs/images/review.png"


def take(url):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1240, "height": 680})
        page.goto(url)
        page.wait_for_selector(".card[aria-selected=true]")
        page.keyboard.press("p")
        page.wait_for_selector("#zoom:enabled")
        page.wait_for_selector("#coordinates button")
        page.wait_for_timeout(1000)
        return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "synthetic demo")
        subprocess.run([PROGRAM, "demo", "--out", folder], check=True)
        command = [PROGRAM, "review", folder, "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                picture = take(re.search(r"http://\S+", server.stdout.readline())[0])
            finally:
                server.terminate()
    PICTURE.parent.mkdir(exist_ok=True)
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
