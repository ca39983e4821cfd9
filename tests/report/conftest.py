import html
import json
import re
import shutil
import subprocess

import pytest


@pytest.fixture
def in_browser(tmp_path):
    """Opens a page in headless Chromium, and returns the value of an async function's body run in it."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")

    def run(page, script):
        probe = tmp_path / "probe.html"
        probe.write_text(
            page.read_text("utf-8")
            + "<script>const wait = (ms) => new Promise((done) => setTimeout(done, ms)); onload = async () => "
            + f"document.body.dataset.found = JSON.stringify(await (async () => {{ {script} }})());</script>",
            "utf-8",
        )
        flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --virtual-time-budget=5000"
        command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", probe.as_uri()]
        dom = subprocess.run(command, capture_output=True, check=True, encoding="utf-8", timeout=300).stdout
        return json.loads(html.unescape(re.search('data-found="(.*?)"', dom)[1]))

    return run
