// A cell that starts with `%%diffsl` is in DiffSL, for the editor's colours and comment keys.

const MAGIC = /^\s*%%diffsl(?!\S)/;
const LONGEST_LEAD = 1000; // Blank characters before the magic.
const NUMBER = /^(?:\d+(?:\.(?!\.)\d*)?|\.\d+)(?:[eE][+-]?\d+)?/;
const NAME = /^(?:[A-Za-z][A-Za-z0-9]*|`[^`]*`)/;
const TENSORS = new Set("in u dudt M F out stop reset".split(" "));
const VALUES = new Set("t N pi inf".split(" "));
const OPERAND = /^\s*(?:[\w`(.]|\{\{|$)/;

function magicLine(stream, state) {
  const style = stream.match(/^#.*/) ? "comment" : stream.match(/^(?:%%|--)[\w-]+/) && "meta";
  if (!style) stream.match(/^\S+/);
  state.inBody = stream.match(/^\s*$/, false) !== null;
  return style || null;
}

function blockComment(stream, state) {
  state.inComment = !stream.match(/^.*?\*\//);
  if (state.inComment) stream.skipToEnd();
  return "comment";
}

/** `and`, `or` and `not` are also names, and only their place tells which. */
function word(stream, state) {
  const text = stream.current();
  const isOperator = state.afterValue
    ? text === "and" || text === "or"
    : text === "not" && stream.match(OPERAND, false);
  if (isOperator) return "keyword";
  state.isValue = true;
  if (stream.match(/^\(/, false)) return "variableName.standard";
  if (TENSORS.has(text) && state.depth === 0) return "keyword";
  if (VALUES.has(text)) return "atom";
  return state.depth === 0 ? "variableName.definition" : "variableName";
}

function code(stream, state) {
  if (stream.match(NAME)) return word(stream, state);
  state.isValue = true;
  if (stream.match(NUMBER)) return "number";
  if (stream.match(/^_[A-Za-z]\w*/)) return "propertyName";
  if (stream.match(/^\{\{[^{}]*\}\}/)) return "meta";
  if (stream.match(/^'[^']*'/)) return "string";
  const sign = stream.next();
  state.isValue = ")]".includes(sign);
  if (sign === "{") state.depth++;
  if (sign === "}") state.depth = Math.max(0, state.depth - 1);
  return "+-*/^%<>=!".includes(sign) ? "operator" : null;
}

/** A stream parser, as CodeMirror defines one. */
const DIFFSL = {
  name: "diffsl",
  languageData: { commentTokens: { line: "//", block: { open: "/*", close: "*/" } } },
  startState: () => ({ inBody: false, inComment: false, depth: 0, isValue: false }),
  token(stream, state) {
    if (state.inComment) return blockComment(stream, state);
    if (stream.eatSpace()) return null;
    if (!state.inBody) return magicLine(stream, state);
    if (stream.match(/^(?:\/\/|#).*/)) return "comment";
    if (stream.match("/*")) return blockComment(stream, state);
    [state.afterValue, state.isValue] = [state.isValue, false];
    return code(stream, state);
  },
  indent: ({ depth }, after, { unit }) => unit * Math.max(0, depth - after.startsWith("}")),
};

export async function plugin(shared) {
  const [jupyter, { StreamLanguage }, { Compartment, EditorState, Prec }] = await Promise.all(
    ["@jupyterlab/codemirror", "@codemirror/language", "@codemirror/state"].map(shared),
  );
  // An editor uses the first language that it is offered. Ours is on offer while the magic is there.
  const [offer, diffsl, none] = [
    new Compartment(),
    Prec.highest(StreamLanguage.define(DIFFSL)),
    [],
  ];
  const suiting = (text) => (MAGIC.test(text) ? diffsl : none);
  const follow = EditorState.transactionExtender.of(({ startState, newDoc }) => {
    const wanted = suiting(newDoc.sliceString(0, LONGEST_LEAD));
    return wanted === offer.get(startState) ? null : { effects: offer.reconfigure(wanted) };
  });
  const factory = ({ model }) =>
    jupyter.EditorExtensionRegistry.createImmutableExtension([
      offer.of(suiting(model.sharedModel.getSource())),
      follow,
    ]);
  return {
    id: "diffsl-lab:colours",
    description: "Colours %%diffsl cells as DiffSL.",
    autoStart: true,
    requires: [jupyter.IEditorExtensionRegistry],
    activate: (_, extensions) => extensions.addExtension({ name: "diffsl-lab:colours", factory }),
  };
}
