// What JupyterLab and Notebook 7 load. They expect a container of webpack's module federation,
// which is just two functions, so it is written by hand and nothing needs building.

{
  const here = document.currentScript.src;
  const PLUGINS = ["colours.js", "saved.js"];
  let scope;

  /** The application's own copy of a package: a second copy would not work with the first. */
  const shared = async (name) => {
    const versions = Object.values(scope[name]);
    const factory = await (versions.find((each) => each.loaded) ?? versions[0]).get();
    return factory();
  };

  (window._JUPYTERLAB ??= {})["diffsl-lab"] = {
    init(given) {
      scope = given;
    },
    async get() {
      const load = async (file) => (await import(new URL(file, here))).plugin(shared);
      const plugins = await Promise.all(PLUGINS.map(load));
      return () => ({ __esModule: true, default: plugins });
    },
  };
}
