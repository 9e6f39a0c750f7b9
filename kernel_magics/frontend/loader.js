// All that the workbench knows of Jupyter. anywidget loads this one module. It links the others,
// which come as text in the widget's state, so that there is no bundler and nothing is fetched.

const IMPORT = /from "\.\/([\w-]+\.js)"/g;

function link(sources) {
  const urls = new Map();
  const url = (name) => {
    if (!urls.has(name)) {
      const text = sources[name].replace(IMPORT, (_, other) => `from "${url(other)}"`);
      urls.set(name, URL.createObjectURL(new Blob([text], { type: "text/javascript" })));
    }
    return urls.get(name);
  };
  return import(url("workbench.js")).finally(() =>
    urls.forEach((each) => URL.revokeObjectURL(each)),
  );
}

/**
 * Return the `wire` that `Channel` needs. An anywidget that took over 2 s to load drops all later
 * messages, so ours go through a plain widget, wherever the host can find one.
 */
async function connect(model) {
  const find = async () => model.widget_manager.get_model(model.get("_wire_id"));
  const end = (await find().catch(() => null)) ?? model;
  return {
    send: (request) => end.send(request),
    listen(receive, lose) {
      const check = () => end.comm_live === false && lose();
      end.on("msg:custom", receive);
      end.on("comm_live_update", check);
      check();
      return () => {
        end.off("msg:custom", receive);
        end.off("comm_live_update", check);
      };
    },
  };
}

export default {
  async render({ model, el }) {
    // A browser never unloads a module, so every widget of one version shares them.
    const loaded = (globalThis[Symbol.for("diffsl-lab")] ??= new Map());
    const sources = model.get("_modules");
    const version = Object.values(sources).join("");
    if (!loaded.has(version)) loaded.set(version, link(sources));
    const [{ mount }, wire] = await Promise.all([loaded.get(version), connect(model)]);
    return mount(el, model.get("_opening"), wire);
  },
};
