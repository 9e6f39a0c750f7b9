// Requests to the kernel.

const ARRAYS = { float64: Float64Array, float32: Float32Array, uint8: Uint8Array };

/** Put the arrays back. A matrix becomes a list of its rows. */
export function unpack(value, buffers) {
  if (Array.isArray(value)) return value.map((each) => unpack(each, buffers));
  if (value === null || typeof value !== "object") return value;
  if (!("$buffer" in value)) {
    return Object.fromEntries(Object.entries(value).map(([k, each]) => [k, unpack(each, buffers)]));
  }
  const view = buffers[value.$buffer];
  const start = view.byteOffset ?? 0;
  const flat = new ARRAYS[value.type]((view.buffer ?? view).slice(start, start + view.byteLength));
  const [rows, width] = value.shape;
  if (width === undefined) return flat;
  return Array.from({ length: rows }, (_, row) => flat.subarray(row * width, (row + 1) * width));
}

export class Channel extends EventTarget {
  #model;
  #waiting = new Map();
  #changes = null;
  #prefix = Math.random().toString(36).slice(2);
  #count = 0;

  constructor(model) {
    super();
    this.#model = model;
    model.on("msg:custom", this.#receive);
  }

  close() {
    this.#model.off("msg:custom", this.#receive);
  }

  /** Changes to the settings gather here, and go with the next request. */
  change({ inputs, ...rest }) {
    const earlier = rest.reset ? null : this.#changes?.inputs;
    this.#changes = { ...this.#changes, ...rest, inputs: { ...earlier, ...inputs } };
  }

  ask(view, args = {}) {
    const id = `${this.#prefix}${this.#count++}`;
    const changes = this.#changes;
    this.#changes = null;
    return new Promise((resolve, reject) => {
      this.#model.send({ id, view, args, changes });
      this.#waiting.set(id, { resolve, reject });
      this.#announce("busy", true);
    });
  }

  /**
   * Return a function that runs `task`. Calls made while it runs become one more run, with the
   * last arguments: so a dragged slider never queues up stale solves.
   */
  latest(task) {
    let [running, next] = [false, null];
    return async (...args) => {
      next = args;
      if (running) return;
      for (running = true; next;) {
        const now = next;
        next = null;
        await task(...now).then(
          () => this.#announce("problem", ""),
          (error) => this.#announce("problem", error.message),
        );
      }
      running = false;
    };
  }

  #announce(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  #receive = (message, buffers) => {
    if ("progress" in message) return this.#announce("progress", message.progress);
    if (message.changed) return this.#announce("changed");
    const request = this.#waiting.get(message.id);
    if (!request) return;
    this.#waiting.delete(message.id);
    this.#announce("busy", this.#waiting.size > 0);
    if ("error" in message) request.reject(new Error(message.error));
    else request.resolve(unpack(message.content, buffers));
  };
}
