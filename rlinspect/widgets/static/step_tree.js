// The values of one step, as a tree. They are exact on hover, and when copied. See step_values.py for what arrives.

import { unpack } from "./arrays.js";
import { count, h } from "./dom.js";
import { refill } from "./keyboard.js";

const MEANINGS = {
  model: "What the policy gave out when it acted",
  batch: "What the train batch said of this step",
  now: "What today's policy says of this step",
};
// A longer array would push the action and the reward out of view.
const MOST_UNFOLDED_LETTERS = 300;

// The fewest digits that give the same single-precision number back.
function single(value) {
  for (let digits = 1; Number.isFinite(value) && digits < 10; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}

// Six digits, as Python's format "g" gives them in the tables.
function rounded(value) {
  if (!Number.isFinite(value)) return String(value);
  const [digits, power] = value.toExponential(5).split("e").map(Number);
  if (power >= -4 && power < 6) return String(Number(value.toPrecision(6)));
  return `${digits}e${power < 0 ? "-" : "+"}${String(Math.abs(power)).padStart(2, "0")}`;
}

/** @param {Cells} cells */
function reader(cells) {
  if (cells.texts) return (row) => (cells.texts[row] === null ? null : { text: cells.texts[row], exact: cells.texts[row] });
  const values = unpack(cells);
  const present = cells.present && unpack(cells.present);
  const format = cells.is_bool ? (v) => (v ? "True" : "False") : cells.dtype === "f4" ? single : String;
  const short = cells.dtype.startsWith("f") && !cells.is_whole ? rounded : format;
  return (row) => (present && !present[row] ? null : { text: short(values[row]), exact: format(values[row]) });
}

/** @param {StepValues} payload */
export function readValues(payload) {
  return {
    ...payload,
    time: unpack(payload.time),
    t: unpack(payload.t),
    agent: unpack(payload.agent),
    columns: payload.columns.map(([name, cells]) => ({
      path: name.match(/\[[^\]]*\]|[^.[]+/g),
      read: reader(cells),
      narrow: cells.dtype === "u1",
    })),
  };
}

/**
 * `narrow` marks a small whole number.
 * @type {(node: any, path: string[], value: {text: string, exact: string}, narrow: boolean) => void}
 */
function insert(node, [key, ...rest], value, narrow) {
  if (!node.children.has(key)) node.children.set(key, { children: new Map() });
  const child = node.children.get(key);
  if (rest.length) insert(child, rest, value, narrow);
  else Object.assign(child, { ...value, narrow });
}

// A row of a matrix takes one line, and so does a vector of one value or of small whole numbers, such as a mask.
function fitsOneLine(key, { children }) {
  const inner = [...children.values()];
  if (!inner.length || inner.some((each) => each.children.size)) return false;
  const isVector = [...children.keys()].every((name, index) => name === `[${index}]`);
  return key.startsWith("[") || (isVector && (inner.length === 1 || inner.every((each) => each.narrow)));
}

export function createTree() {
  const element = h(".tree", { role: "group", tabIndex: 0, "aria-label": "The values at this step" });
  element.addEventListener("copy", (event) => {
    const selection = getSelection();
    const leaves = [...element.querySelectorAll(".rli-leaf")].filter((leaf) => selection.containsNode(leaf.lastChild.firstChild ?? leaf, true));
    if (!leaves.length) return;
    const exact = (leaf) => leaf.lastChild.title;
    event.clipboardData.setData("text/plain", leaves.length > 1 ? leaves.map((leaf) => `${leaf.firstChild.textContent}\t${exact(leaf)}`).join("\n") : exact(leaves[0]));
    event.preventDefault();
  });
  const folds = new Map([["next_obs", false], ["model", false]]);

  function fold(name, heading, contents, openAtFirst) {
    return h("details", {
      open: folds.get(name) ?? openAtFirst,
      ontoggle: (event) => folds.set(name, event.target.open),
    }, h("summary", { title: Object.hasOwn(MEANINGS, name) ? MEANINGS[name] : "" }, heading), ...contents);
  }

  function draw(node, path) {
    return [...node.children].flatMap(([key, child]) => {
      const name = path ? `${path}/${key}` : key;
      if (fitsOneLine(key, child)) {
        for (const form of ["text", "exact"]) child[form] = `[${[...child.children.values()].map((each) => each[form]).join(" ")}]`;
        child.children.clear();
      }
      const leaf = child.text !== undefined && h(".leaf", {}, h("span.key", {}, key), h("span.value", { title: child.exact }, child.text));
      if (leaf && !child.children.size && child.text.startsWith("[") && child.text.length > MOST_UNFOLDED_LETTERS) {
        return fold(name, `${key}, a large array`, [leaf], false);
      }
      return [leaf, child.children.size > 0 && fold(name, key, draw(child, name), true)].filter(Boolean);
    });
  }

  /** @type {(values: ReturnType<typeof readValues>, time: number, episode: OpenEpisode) => void} */
  function show(values, time, episode) {
    const over = time === episode.last;
    const at = over ? values.time.at(-1) : time;
    const parts = [];
    values.time.forEach((rowTime, row) => {
      if (rowTime !== at) return;
      const root = { children: new Map() };
      for (const { path, read, narrow } of values.columns) {
        const value = read(row);
        if (value === null) continue;
        if (!over) insert(root, path, value, narrow);
        else if (path[0] === "next_obs") insert(root, ["obs", ...path.slice(1)], value, narrow);
      }
      const agent = episode.agents[values.agent[row]];
      if (agent) {
        parts.push(h("b.agent", {}, over ? agent.name : `${agent.name}, decision ${values.t[row]}`));
        parts.at(-1).style.borderColor = agent.color;
      }
      parts.push(...draw(root, ""));
    });
    if (over) parts.unshift(h(".muted", {}, "After the last action:"));
    if (!parts.length) parts.push(h(".muted", {}, "No agent decides at this step."));
    if (values.hidden) parts.push(h(".muted", {}, `${count(values.hidden, "more value")} in the export.`));
    refill(element, parts);
  }

  return { element, show };
}
