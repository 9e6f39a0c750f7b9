"""A workbench in a blank page, answered by this process: quicker than a Jupyter server."""

import base64

from chromium import expect

_MOUNT = """async ({ state, buffers }) => {
  const bytes = (texts) => texts.map((text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0)));
  state._opening.buffers = bytes(buffers);
  let receive;
  const model = {
    get: (name) => state[name],
    on: (name, listener) => name === "msg:custom" && (receive = listener),
    async send(request) {
      for (const [reply, buffers] of await answer(request)) receive(reply, bytes(buffers));
    },
  };
  const text = new Blob([state._esm], { type: "text/javascript" });
  const loader = await import(URL.createObjectURL(text));
  document.querySelector("style").textContent = state._css;
  document.body.replaceChildren();
  await loader.default.render({ model, el: document.body });
}"""


def _texts(buffers):
    return [base64.b64encode(each).decode() for each in buffers]


class BarePage:
    def __init__(self, page):
        self.page, self.errors, self._workbench = page, [], None
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.expose_function("answer", self._answer)
        page.set_content("<!doctype html><style></style><body></body>")

    def show(self, workbench):
        """Return the workbench's element, once it has its answers."""
        self._workbench = workbench
        state = {name: getattr(workbench, name) for name in ("_esm", "_css", "_modules")}
        state["_opening"] = {"content": workbench._opening["content"]}
        self.page.evaluate(
            _MOUNT, {"state": state, "buffers": _texts(workbench._opening["buffers"])}
        )
        shown = self.page.locator(".dsl-workbench")
        expect(shown).to_have_attribute("aria-busy", "false")
        return shown

    def _answer(self, request):
        sent = []
        self._workbench.send = lambda reply, buffers=(): sent.append([reply, _texts(buffers)])
        self._workbench._handle_custom_msg(request, [])
        return sent
