"""A JupyterLab of our own on localhost, driven in Chromium. The browser tests use it too."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_STARTUP_SECONDS = 90
_ROOT = Path(__file__).resolve().parents[1]


def find_chromium():
    return next(filter(None, map(shutil.which, _PROGRAMS)), None)


class Lab:
    """One page. `errors` holds its console's errors, and `requests` every address it asked for."""

    def __init__(self, page, folder, address, token):
        self.page, self.address, self._folder, self._token = page, address, folder, token
        self.errors, self.requests = [], []
        page.on("console", self._hear)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: self.requests.append(socket.url))

    def _hear(self, message):
        if message.type == "error":
            self.errors.append(f"{message.text} ({message.location['url']})")

    def open(self, sources, name="workbench.ipynb"):
        """Open a notebook with these code cells, and wait for its kernel."""
        blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        notebook = {
            "cells": [blank | {"id": f"c{at}", "source": text} for at, text in enumerate(sources)],
            "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
            "nbformat": 4,
            "nbformat_minor": 5,
        }
        (self._folder / name).write_text(json.dumps(notebook), encoding="utf-8")
        self.page.goto(f"http://{self.address}/doc/tree/{name}?token={self._token}")
        self.page.wait_for_function(
            "() => window.jupyterapp?.shell.currentWidget?.sessionContext"
            "?.session?.kernel?.status === 'idle'",
            timeout=1000 * _STARTUP_SECONDS,
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def run(self, index, source=None):
        """Run a cell, with new text if any is given, and return its output area."""
        self.page.evaluate(
            """async ([index, source]) => {
              const notebook = jupyterapp.shell.currentWidget.content;
              notebook.activeCellIndex = index;
              if (source) notebook.activeCell.model.sharedModel.setSource(source);
              await jupyterapp.commands.execute("notebook:run-cell");
            }""",
            [index, source],
        )
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea")


@contextmanager
def jupyterlab(folder, **page_options):
    """Yield a `Lab`. All that the server writes stays in `folder`."""
    from playwright.sync_api import sync_playwright

    folder, token = Path(folder), secrets.token_hex(16)
    with _server(folder, token) as runtime, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        try:
            page = browser.new_page(**{"viewport": {"width": 1280, "height": 1000}} | page_options)
            yield Lab(page, folder, _address(runtime, folder / "server.log"), token)
        finally:
            browser.close()


@contextmanager
def _server(folder, token):
    places = {
        name: str(folder / f".{name.lower()}")
        for name in "JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR JUPYTER_RUNTIME_DIR IPYTHONDIR "
        "JUPYTERLAB_SETTINGS_DIR JUPYTERLAB_WORKSPACES_DIR".split()
    }
    for name, settings in _SETTINGS.items():
        path = Path(places["JUPYTERLAB_SETTINGS_DIR"], "@jupyterlab", f"{name}.jupyterlab-settings")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings), encoding="utf-8")
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.extension_manager=readonly",
        "--LanguageServerManager.autodetect=False",
    ]
    environment = os.environ | places | {"JUPYTER_TOKEN": token, "PYTHONPATH": str(_ROOT)}
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield Path(places["JUPYTER_RUNTIME_DIR"])
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


def _address(runtime, log):
    deadline = time.monotonic() + _STARTUP_SECONDS
    while time.monotonic() < deadline:
        if "is running at" in log.read_text(errors="replace"):
            (found,) = runtime.glob("jpserver-*.json")
            return f"127.0.0.1:{json.loads(found.read_text())['port']}"
        time.sleep(0.05)
    raise TimeoutError(f"JupyterLab did not start:\n{log.read_text(errors='replace')}")
