"""The magic in a real kernel, spoken to as Colab does.

`make platforms` also runs this with Colab's versions of IPython and ipywidgets.
"""

import base64
import os
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

WIDGET = "application/vnd.jupyter.widget-view+json"
CELL = "%%diffsl pk --time 1\nin { k = 2 }\nu { x = 1 }\nF { -k * x }"
PATIENCE = 240


@pytest.fixture(scope="module")
def send(tmp_path_factory):
    """Send a message, and return the contents of all that it makes the kernel publish, by type."""
    places = {"IPYTHONDIR": str(tmp_path_factory.mktemp("ipython"))}
    places["PYTHONPATH"] = str(Path(__file__).parents[2])
    manager, client = start_new_kernel(PATIENCE, env=os.environ | places)

    def send(kind, cell_id="", **content):
        message = client.session.msg(kind, content, metadata={"colab": {"cell_id": cell_id}})
        client.shell_channel.send(message)
        heard = {}
        while {"execution_state": "idle"} not in heard.get("status", ()):
            reply = client.get_iopub_msg(timeout=PATIENCE)
            if reply["parent_header"].get("msg_id") == message["header"]["msg_id"]:
                heard.setdefault(reply["msg_type"], []).append(reply["content"])
        assert "error" not in heard
        return heard

    try:
        run(send, "%load_ext diffsl_lab")
        yield send
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def run(send, code, cell_id=""):
    return send("execute_request", cell_id, code=code, silent=False)


def test_a_cell_shows_a_widget_a_picture_and_text(send):
    (shown,) = run(send, CELL)["display_data"]
    (explored,) = run(send, "pk.explore(1)")["execute_result"]
    for bundle in (shown["data"], explored["data"]):
        assert set(bundle) == {WIDGET, "image/png", "text/plain"}
        assert base64.b64decode(bundle["image/png"]).startswith(b"\x89PNG")
        assert "0.1353" in bundle["text/plain"]


def test_a_slider_is_answered_where_it_asked(send):
    opened = run(send, CELL)["comm_open"][-1]
    for value, end in enumerate([opened["comm_id"], opened["data"]["state"]["_wire_id"]], 3):
        request = {"id": 7, "view": "solution", "args": {}, "changes": {"inputs": {"0": value}}}
        heard = send("comm_msg", comm_id=end, data={"method": "custom", "content": request})
        reply = heard["comm_msg"][-1]
        assert reply["comm_id"] == end
        assert reply["data"]["content"]["content"]["panels"][0]["labels"] == ["x"]
        (said,) = run(send, "pk_workbench.params")["execute_result"]
        assert said["data"]["text/plain"] == f"{{'k': {value}.0}}"


def test_a_run_closes_all_that_its_own_cell_opened_and_nothing_else(send):
    def comms(heard, kind):
        return {each["comm_id"] for each in heard.get(kind, ())}

    first, other, again = (run(send, CELL, cell_id) for cell_id in "aba")
    assert not comms(other, "comm_close")
    assert comms(again, "comm_close") == comms(first, "comm_open")
