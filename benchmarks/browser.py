"""A JupyterLab of our own on localhost, driven in Chromium. The browser tests use it too."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_ROUTES = {"jupyterlab": "doc/tree", "notebook": "notebooks"}
PATIENCE = 240
"""Seconds to wait for anything: only a failure takes that long, however busy the machine."""
KERNEL_IS_IDLE = """() => {
  const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
  return kernel?.status === "idle" && kernel.connectionStatus === "connected";
}"""
_ROOT = Path(__file__).resolve().parents[1]


def find_chromium():
    return next(filter(None, map(shutil.which, _PROGRAMS)), None)


class Lab:
    """One page. `errors` holds its console's errors, and `requests` every address it asked for."""

    def __init__(self, page, server):
        self.page, self.server, self.address = page, server, server.address
        self.errors, self.requests = [], []
        page.set_default_timeout(1000 * PATIENCE)
        page.on("console", self._hear)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: self.requests.append(socket.url))

    def _hear(self, message):
        if message.type == "error":
            self.errors.append(f"{message.text} ({message.location['url']})")

    def open(self, sources, name="workbench.ipynb"):
        """Open a new notebook with these code cells, and wait for its kernel."""
        self.server.write(name, sources)
        self.visit(name)

    def visit(self, name):
        """Open a notebook that is in the server's folder, and wait for its kernel."""
        self.page.goto(self.server.url(name))
        self.wait_for_kernel()
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def wait_for_kernel(self):
        self.page.wait_for_function(KERNEL_IS_IDLE)

    def command(self, name):
        self.page.evaluate("async (name) => void (await jupyterapp.commands.execute(name))", name)

    def cell(self, index):
        return self.page.locator(".jp-Notebook:visible .jp-Cell").nth(index)

    def run(self, index, source=None):
        """Run a cell, with new text if any is given, and return its output area."""
        self.page.evaluate(
            """([index, source]) => {
              const notebook = jupyterapp.shell.currentWidget.content;
              notebook.activeCellIndex = index;
              if (source) notebook.activeCell.model.sharedModel.setSource(source);
            }""",
            [index, source],
        )
        self.command("notebook:run-cell")
        return self.cell(index).locator(".jp-OutputArea")


class Server(NamedTuple):
    program: str
    folder: Path
    address: str
    token: str

    def url(self, name):
        return f"http://{self.address}/{_ROUTES[self.program]}/{name}?token={self.token}"

    def write(self, name, sources):
        """Write a notebook with these code cells."""
        blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        notebook = {
            "cells": [blank | {"id": f"c{at}", "source": text} for at, text in enumerate(sources)],
            "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
            "nbformat": 4,
            "nbformat_minor": 5,
        }
        (self.folder / name).write_text(json.dumps(notebook), encoding="utf-8")


@contextmanager
def jupyterlab(folder, program="jupyterlab", **page_options):
    """Yield a `Lab`. `program` may also be "notebook"."""
    with serve(folder, program) as server, new_page(**page_options) as page:
        yield Lab(page, server)


@contextmanager
def new_page(**options):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=find_chromium())
        try:
            yield opened.new_page(**{"viewport": {"width": 1280, "height": 1000}} | options)
        finally:
            opened.close()


@contextmanager
def serve(folder, program="jupyterlab"):
    """Yield a `Server` that has the checkout's extension. All that it writes stays in `folder`."""
    folder, token = Path(folder), secrets.token_hex(16)
    places = {
        name: str(folder / f".{name.lower()}")
        for name in "JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR JUPYTER_RUNTIME_DIR IPYTHONDIR "
        "JUPYTERLAB_SETTINGS_DIR JUPYTERLAB_WORKSPACES_DIR".split()
    }
    for name, settings in _SETTINGS.items():
        path = Path(places["JUPYTERLAB_SETTINGS_DIR"], "@jupyterlab", f"{name}.jupyterlab-settings")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings), encoding="utf-8")
    places["JUPYTER_PATH"] = str(_ROOT / "kernel_magics")  # It comes before any installed copy.
    command = [
        *(sys.executable, "-m", program, "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.extension_manager=readonly",
        "--LanguageServerManager.autodetect=False",
    ]
    environment = os.environ | places | {"JUPYTER_TOKEN": token, "PYTHONPATH": str(_ROOT)}
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield Server(program, folder, _address(server, folder / "server.log"), token)
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


def _address(server, log):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline and server.poll() is None:
        text = log.read_text(encoding="utf-8", errors="replace")
        if found := re.search(r"is running at.*?(127\.0\.0\.1:\d+)/", text, re.DOTALL):
            return found[1]
        time.sleep(0.05)
    text = log.read_text(encoding="utf-8", errors="replace")
    raise RuntimeError(f"the server did not start:\n{text}")
