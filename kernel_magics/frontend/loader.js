// anywidget loads one module. This one links the others, which come as text in the widget's state,
// so that there is no bundler and nothing is fetched.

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

export default {
  async render({ model, el }) {
    // A browser never unloads a module, so every widget of one version shares them.
    const loaded = (globalThis[Symbol.for("diffsl-lab")] ??= new Map());
    const sources = model.get("_modules");
    const version = Object.values(sources).join("");
    if (!loaded.has(version)) loaded.set(version, link(sources));
    return (await loaded.get(version)).mount(model, el);
  },
};
