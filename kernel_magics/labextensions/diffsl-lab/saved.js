// A workbench whose kernel is gone shows the picture that was saved with it. Left to itself,
// JupyterLab would prefer the widget, and show an error.

const WIDGET = "application/vnd.jupyter.widget-view+json";
const SAVED = "application/vnd.diffsl-lab.saved-workbench";
/** The first line of the text, with `Session.summary`, as every release has written it. */
const SUMMARY = /^.+: [\d,]+ (?:states?, [\d,]+ inputs?, [\d,]+ outputs?|tensors?, and no )/;
const HINT = "Saved when the cell last ran. Run it again for the sliders and tabs.";
const QUIET =
  "color: var(--jp-ui-font-color2); font: var(--jp-ui-font-size1) var(--jp-ui-font-family)";

const isWorkbench = (data) => WIDGET in data && SUMMARY.test([data["text/plain"]].flat().join(""));

/** After a reload of the page, the kernel may still have the widget. */
async function kernelHas(session, id) {
  await session.ready;
  const asked = session.session?.kernel?.requestCommInfo({ target_name: "jupyter.widget" });
  const reply = await asked?.catch(() => null); // The kernel went while we waited.
  return id in (reply?.content.comms ?? {});
}

function rendererClass({ Panel, Widget }) {
  return class SavedWorkbench extends Panel {
    constructor(rendermime, session) {
      super();
      Object.assign(this, { rendermime, session });
      this.addClass("dsl-saved");
    }

    async renderModel(output) {
      const { [WIDGET]: view, ...still } = output.data;
      const safety = output.trusted ? "any" : "ensure";
      const hint = new Widget();
      hint.node.textContent = HINT;
      hint.node.style.cssText = QUIET;
      await this.#show(this.rendermime.preferredMimeType(still, safety), output, hint);
      if (!output.trusted || !this.rendermime.getFactory(WIDGET)) return;
      kernelHas(this.session, view.model_id).then((has) => has && this.#show(WIDGET, output));
    }

    async #show(type, output, ...beneath) {
      if (this.isDisposed) return;
      const renderer = this.rendermime.createRenderer(type);
      for (const old of [...this.widgets]) old.dispose();
      for (const each of [renderer, ...beneath]) this.addWidget(each);
      await renderer.renderModel(output);
    }
  };
}

export async function plugin(shared) {
  const SavedWorkbench = rendererClass(await shared("@lumino/widgets"));

  function createNew({ content: { rendermime } }, { sessionContext: session }) {
    const live = new Set();
    session.iopubMessage.connect((_, { header, content }) => {
      if (header.msg_type === "comm_open") live.add(content.comm_id);
      if (header.msg_type === "comm_close") live.delete(content.comm_id);
    });
    session.statusChanged.connect((_, status) => /restarting|dead/.test(status) && live.clear());
    session.kernelChanged.connect(() => live.clear());

    const createRenderer = () => new SavedWorkbench(rendermime, session);
    rendermime.addFactory({ safe: true, mimeTypes: [SAVED], createRenderer });
    // Each notebook has a registry of its own. Its ranks go by type, and we must go by content.
    const usual = rendermime.preferredMimeType.bind(rendermime);
    rendermime.preferredMimeType = (data, safety) =>
      isWorkbench(data) && !live.has(data[WIDGET].model_id) ? SAVED : usual(data, safety);
  }

  return {
    id: "diffsl-lab:saved",
    description: "Shows the saved picture of a workbench that has no kernel.",
    autoStart: true,
    activate: (app) => void app.docRegistry.addWidgetExtension("Notebook", { createNew }),
  };
}
