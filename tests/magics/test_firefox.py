"""The main path in an ordinary Firefox, by WebDriver BiDi: Playwright drives only its own."""

import itertools
import json
import os
import shutil
import subprocess
import time
from contextlib import closing, contextmanager
from importlib import import_module

import pytest

from benchmarks import browser

websocket = import_module("websocket") if os.environ.get("CI") else pytest.importorskip("websocket")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
CELL = "%%diffsl pk --time 1\n// It's first order.\nin { k = 2 }\nu { x = 1 }\nF { -k * x / 2 }"
SOMETHING_OF_EACH_TAB = {
    "Sensitivities": ".dsl-ranking li",
    "Equations": "mfrac",
    "AST": "[role=treeitem]",
    "Layouts": ".dsl-spy",
    "IR": ".dsl-listing .dsl-line",
    "Solver": ".dsl-counters b",
}
_HELPERS = """
const find = (selector, text = "") => [...document.querySelectorAll(selector)].find(
  (each) => each.checkVisibility() && each.textContent.includes(text));
const command = (name) => jupyterapp.commands.execute(name);
"""


def eventually(attempt, what):
    deadline = time.monotonic() + browser.PATIENCE
    while not (result := attempt()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.2)
    return result


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.call(
            "session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": "accept"}}
        )
        # The first tab lacks the focus, without which JupyterLab has no current notebook.
        self.context = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        reply = json.loads(self._socket.recv())
        assert reply["type"] == "success", reply
        return reply["result"]

    def evaluate(self, expression):
        script = f"(async () => {{ {_HELPERS} return {expression}; }})()"
        target = {"context": self.context}
        result = self.call("script.evaluate", expression=script, target=target, awaitPromise=True)
        assert result["type"] == "success", result
        return result["result"].get("value")

    def wait_for(self, expression):
        eventually(lambda: self.evaluate(f"Boolean({expression})"), expression)

    def visit(self, url):
        self.call("browsingContext.navigate", context=self.context, url=url, wait="complete")
        self.wait_for(f"({browser.KERNEL_IS_IDLE})()")


@contextmanager
def firefox(profile):
    profile.mkdir()
    command = [FIREFOX, "--headless", "--profile", profile, "--remote-debugging-port=0"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        notice = profile / "WebDriverBiDiServer.json"
        server = json.loads(eventually(lambda: notice.exists() and notice.read_bytes(), "Firefox"))
        address = f"ws://{server['ws_host']}:{server['ws_port']}/session"
        socket = websocket.create_connection(address, browser.PATIENCE, suppress_origin=True)
        with closing(socket):
            yield Tab(socket)
    finally:
        process.terminate()
        process.wait()


@pytest.mark.slow
@pytest.mark.skipif(not FIREFOX and not os.environ.get("CI"), reason="needs Firefox")
def test_run_slide_save_and_reopen(tmp_path):
    with firefox(tmp_path / ".profile") as tab:
        with browser.serve(tmp_path) as server:
            server.write("mine.ipynb", ["%load_ext diffsl_lab", CELL])
            tab.visit(server.url("mine.ipynb"))
            tab.evaluate("void await command('notebook:run-all-cells')")
            tab.wait_for("""find(".cm-line span", "// It's first order.") && find(".dsl-curve")""")
            curve = "find('.dsl-curve').getAttribute('d')"
            before = tab.evaluate(curve)
            tab.evaluate("find('.dsl-track').value = 50")
            tab.evaluate("find('.dsl-track').dispatchEvent(new Event('input'))")
            tab.wait_for(f"{curve} !== '{before}'")
            for title, selector in SOMETHING_OF_EACH_TAB.items():
                tab.evaluate(f"find('.dsl-tab', '{title}').click()")
                tab.wait_for(f"find('{selector}') && !find('.dsl-notice')")
            tab.evaluate("void await command('docmanager:save')")
        with browser.serve(tmp_path) as server:
            tab.visit(server.url("mine.ipynb"))
            tab.wait_for(
                "find('.jp-OutputArea', 'Run it again')?.querySelector('img').naturalWidth"
            )
