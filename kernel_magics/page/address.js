// The settings, kept after the `#` of the page's address: `#k=0.5&@end=20`.

const PAUSE = 250; // Milliseconds. Browsers refuse a page that rewrites its address too often.

/** `onchange` gets the `changes` of a request, at once and whenever the address is edited. */
export function keepInAddress({ values, settings, methods, t0, code }, onchange) {
  const names = code.inputNames;
  const accepts = {
    end: (value) => isFinite(value) && value !== t0,
    rtol: (value) => value > 0 && value < Infinity,
    method: (value) => methods.includes(value),
  };
  let [now, timer] = [];

  function read() {
    now = { ...settings, inputs: {} };
    for (const [key, text] of new URLSearchParams(location.hash.slice(1))) {
      const [position, setting] = [names.indexOf(key), key.replace(/^@/, "")];
      const value = key === "@method" ? text : Number(text.trim() || NaN);
      if (position >= 0 && Number.isFinite(value)) now.inputs[position] = value;
      else if (key[0] === "@" && Object.hasOwn(accepts, setting) && accepts[setting](value)) {
        now[setting] = value;
      }
    }
    onchange({ ...now, reset: true });
  }

  function write() {
    const inputs = Object.entries(now.inputs).filter(([at, value]) => value !== values[at]);
    const pairs = [
      ...inputs.map(([at, value]) => [encodeURIComponent(names[at]), value]),
      ...Object.keys(settings).flatMap((x) => (now[x] === settings[x] ? [] : [[`@${x}`, now[x]]])),
    ];
    const text = pairs.map(([key, value]) => `${key}=${encodeURIComponent(value)}`).join("&");
    history.replaceState(null, "", `${location.href.split("#")[0]}${text && "#"}${text}`);
  }

  read();
  addEventListener("hashchange", read);
  return ({ inputs, reset, ...rest }) => {
    now = { ...now, ...rest, inputs: { ...(reset ? {} : now.inputs), ...inputs } };
    clearTimeout(timer);
    if (location.protocol !== "about:") timer = setTimeout(write, PAUSE);
  };
}
