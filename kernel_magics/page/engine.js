// Running the solver's WebAssembly. `exporting/wasm.py` makes it, and `exporting/solves.py` has the
// three functions that it exports.

import { explain, remarks } from "./words.js";

const PAGE = 65536;
const SLICE = 50; // Milliseconds between looks at the clock.
const MOST_BYTES = 2 ** 28;

/** By the series whose terms are all positive (Abramowitz and Stegun, 7.1.6). */
function erf(x) {
  if (!(Math.abs(x) < 6)) return Math.sign(x);
  let [term, sum] = [x, x];
  for (let n = 1; Math.abs(term) > 1e-17 * Math.abs(sum); n++) {
    sum += term *= (2 * x * x) / (2 * n + 1);
  }
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}

/** What the code may import, where `Math` has nothing of that name. */
const FUNCTIONS = {
  erf,
  sigmoid: (x) => 1 / (1 + Math.exp(-x)),
  fmod: (x, y) => x % y,
  fmin: (x, y) => (y < x || x !== x ? y : x),
  fmax: (x, y) => (y > x || x !== x ? y : x),
  round: (x) => Math.sign(x) * Math.round(Math.abs(x)),
  exp2: (x) => 2 ** x,
};

function instantiate(code, env) {
  const module = new WebAssembly.Module(code);
  const functions = {};
  for (const { name } of WebAssembly.Module.imports(module)) {
    const plain = name.replace(/^browser_/, "").replace(/^arc/, "a");
    functions[name] = env[name] ?? FUNCTIONS[plain] ?? Math[plain];
  }
  return new WebAssembly.Instance(module, { env: functions }).exports;
}

/** Return a class for each of the solver's records. An array is seen as far as memory goes. */
function recordClasses(records, memory) {
  const classes = {};
  let kept = new DataView(memory.buffer);
  const view = () => (kept.buffer === memory.buffer ? kept : (kept = new DataView(memory.buffer)));
  const whole = (at) => view().getUint32(at, true) + 2 ** 32 * view().getInt32(at + 4, true);
  const address = (at) => view().getUint32(at, true);
  const ARRAYS = { Floats: Float64Array, Ints: BigInt64Array, Int32s: Int32Array };
  const readers = {
    float: (at) => view().getFloat64(at, true),
    embedded: (at, owner) => new classes[owner](at),
    record: (at, owner) => new classes[owner](address(at)),
    array: (at, owner) => new ARRAYS[owner](memory.buffer, address(at)),
  };
  const write = (at, form, value) =>
    form === "float"
      ? view().setFloat64(at, value, true)
      : view().setBigInt64(at, BigInt(value), true);
  for (const [name, fields] of Object.entries(records)) {
    classes[name] = class {
      constructor(at) {
        this.address = at;
      }
    };
    for (const [field, [position, form, owner]] of Object.entries(fields)) {
      const read = readers[form] ?? whole;
      Object.defineProperty(classes[name].prototype, field, {
        get() {
          return read(this.address + 8 * position, owner);
        },
        set(value) {
          write(this.address + 8 * position, form, value);
        },
      });
    }
  }
  return classes;
}

const rowsOf = ({ data, count, width }) => {
  const flat = data.slice(0, count * width);
  return Array.from({ length: count }, (_, row) => flat.subarray(row * width, (row + 1) * width));
};

/** One method, with or without sensitivities, in a memory of its own. */
export class Engine {
  #memory;
  #code;
  #kind;
  #solver;
  #programs;
  #classes;
  #heap;
  #free;

  constructor(code, kind) {
    const { stackTop, constants, programs } = code;
    [this.#code, this.#kind, this.#heap] = [code, kind, stackTop + constants.length];
    const memory = new WebAssembly.Memory({ initial: Math.ceil(this.#heap / PAGE) });
    const initial = Math.max(...Object.values(programs)) + 1;
    const table = new WebAssembly.Table({ initial, element: "anyfunc" });
    const bytes = () => new Uint8Array(memory.buffer);
    const env = {
      __linear_memory: memory,
      __indirect_function_table: table,
      __stack_pointer: new WebAssembly.Global({ value: "i32", mutable: true }, stackTop),
      memset(to, byte, length) {
        bytes().fill(byte, to, to + length);
        return to;
      },
    };
    bytes().set(constants, stackTop);
    const model = instantiate(code.model, env);
    for (const [name, place] of Object.entries(programs)) table.set(place, model[name]);
    [this.#solver, this.#programs] = [instantiate(kind.code, env), table];
    [this.#memory, this.#classes] = [memory, recordClasses(code.records, memory)];
  }

  #allocate(size) {
    const start = Math.ceil(this.#free / 64) * 64;
    this.#free = start + size;
    const lacking = this.#free - this.#memory.buffer.byteLength;
    if (lacking > 0) this.#memory.grow(Math.ceil(lacking / PAGE));
    return start;
  }

  /** `asked` has fields of the solver's `Request`. In an array, NaN leaves what is there. */
  #begin({ times, params, varied = [], u0, isUnscheduled, ...asked }) {
    const [{ prepared }, rows] = [this.#kind, BigInt(times ? times.length + 1 : 64)];
    this.#free = this.#heap;
    const memory = this.#allocate(Number(this.#solver.solve_bytes(prepared, rows)));
    const run = new this.#classes.Run(this.#solver.begin(prepared, memory, rows));
    const { request } = run;
    Object.assign(request, asked);
    if (times) {
      [request.times, request.n_times] = [this.#allocate(8 * times.length), times.length];
      request.times.set(times);
    }
    request.params.set(params);
    request.varied.set(varied.map(BigInt));
    if (u0) {
      request.u0.set(u0.map((value, at) => (isNaN(value) ? request.u0[at] : value)));
      request.has_u0 = true;
    }
    if (isUnscheduled) run.agenda.width = -1; // As if its actions, none, had been planned.
    return run;
  }

  #makeRoom({ output, events }) {
    for (const table of [output, events].filter(({ count, capacity }) => count === capacity)) {
      const size = 8 * table.width * (table.capacity *= 2);
      if (size > MOST_BYTES) return false;
      const larger = this.#allocate(size);
      const rows = table.data.subarray(0, table.count * table.width);
      table.data = larger;
      table.data.set(rows);
    }
    return true;
  }

  /** Return the name of the status that the solve ends with; "paused" if `watch` ended it. */
  #drive(run, watch) {
    for (let budget = 2000; ;) {
      const began = performance.now();
      const code = this.#solver.proceed(this.#kind.prepared, run.address, BigInt(budget));
      const status = this.#code.statuses[code];
      if (status === "paused") {
        const { t0, t_end } = run.request;
        if (watch?.((run.clock.t - t0) / (t_end - t0))) return status;
        budget = Math.ceil(budget * Math.min(SLICE / (performance.now() - began), 4));
      } else if (status !== "table_full" || !this.#makeRoom(run.tables)) return status;
    }
  }

  /** `column(k)` gives the k-th of the outputs and states over time, or a derivative of it. */
  solve(asked, watch) {
    const began = performance.now();
    let run = this.#begin(asked);
    let status = this.#drive(run, watch);
    const { smoothRows, rowFields } = this.#code;
    const covered = Math.abs(run.clock.t - run.request.t0);
    const isCoarse = !asked.times && run.tables.output.count < smoothRows / 2;
    if (status === "done" && run.course.stopped && covered && isCoarse) {
      run = this.#begin({ ...asked, spacing: covered / smoothRows });
      status = this.#drive(run, watch);
    }
    const { count, width, data } = run.tables.output;
    const [flat, block] = [data.slice(0, count * width), run.sizes.block];
    const over = (at) => {
      const values = new Float64Array(count);
      for (let row = 0; row < count; row++) values[row] = flat[row * width + at];
      return values;
    };
    const rhs = this.#functions(run).at(-1);
    const { rows, count: actions, width: actionWidth } = run.agenda;
    const scene = { ...this.#code, method: this.#kind.method, run, rhs };
    scene.events = rowsOf(run.tables.events);
    return {
      t: over(0),
      column: (at, by = -1) => over(rowFields + (by + 1) * block + at),
      events: scene.events.map(([t, index]) => ({ t, index })),
      actions: rowsOf({ data: rows, count: Math.max(actions, 0), width: actionWidth }).map(
        (row) => {
          const [[kind, target], time] = [row, this.#code.actionTime];
          const value = row[time + run.sizes.columns];
          return { kind: this.#code.actions[kind], target, t: row[time], value };
        },
      ),
      steps: run.counts.steps,
      isCutShort: status === "paused",
      failure: status === "done" || status === "paused" ? null : explain(scene, status),
      notes: remarks(scene),
      seconds: (performance.now() - began) / 1e3,
    };
  }

  /** Return the model's `setup`, `init` and `rhs` over a run's frame, as functions of t and u. */
  #functions({ model, sizes }) {
    const [x, y] = [0, 1].map(() => this.#allocate(8 * sizes.longest_result));
    const floats = (at) => new Float64Array(this.#memory.buffer, at, sizes.n);
    const frame = model.frame.byteOffset;
    return this.#code.fieldEntries.map((entry) => {
      const [place, constants] = [0, 1].map((k) => Number(model.entries[entry + k]));
      const program = this.#programs.get(place);
      return (t, u = []) => {
        floats(x).set(u);
        program(constants, frame, t, x, y);
        return floats(y);
      };
    });
  }

  /** Return the first state, and a function that gives `F` at its time, until the next solve. */
  field(params) {
    const run = this.#begin({ params });
    const [[setup, init, rhs], { t0, u0 }] = [this.#functions(run), run.request];
    run.model.params.set(params);
    setup(t0);
    const start = init(t0).map((own, at) => (isNaN(u0[at]) ? own : u0[at]));
    return { start, rates: (u) => rhs(t0, u) };
  }
}
