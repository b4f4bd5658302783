// The exact values of one step, as a tree. See step_values.py for what arrives.

import { count, h } from "./dom.js";

const ARRAYS = { u1: Uint8Array, i2: Int16Array, i4: Int32Array, f4: Float32Array, f8: Float64Array };

function unpack({ dtype, bdata }) {
  return new ARRAYS[dtype](Uint8Array.from(atob(bdata), (char) => char.charCodeAt(0)).buffer);
}

// The fewest digits that give the same single-precision number back.
function single(value) {
  for (let digits = 1; Number.isFinite(value) && digits < 10; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}

function reader(cells) {
  if (cells.texts) return (row) => cells.texts[row];
  const values = unpack(cells);
  const present = cells.present && unpack(cells.present);
  const format = cells.bool ? (v) => (v ? "True" : "False") : cells.dtype === "f4" ? single : String;
  return (row) => (present && !present[row] ? null : format(values[row]));
}

export function readValues(payload) {
  return {
    ...payload,
    time: unpack(payload.time),
    t: unpack(payload.t),
    agent: unpack(payload.agent),
    columns: payload.columns.map(([name, cells]) => [name.match(/\[[^\]]*\]|[^.[]+/g), reader(cells)]),
  };
}

function insert(node, [key, ...rest], text) {
  if (!node.children.has(key)) node.children.set(key, { children: new Map() });
  const child = node.children.get(key);
  if (rest.length) insert(child, rest, text);
  else child.text = text;
}

export function createTree() {
  const element = h(".tree");
  const folds = new Map([["next_obs", false], ["model", false]]);

  function draw(node, path) {
    return [...node.children].flatMap(([key, child]) => {
      const name = path ? `${path}/${key}` : key;
      const inner = [...child.children.values()];
      if (key.startsWith("[") && inner.length && inner.every((each) => !each.children.size)) {
        // A row of a matrix takes one line.
        child.text = inner.map((each) => each.text).join("  ");
        child.children.clear();
      }
      const leaf = child.text !== undefined && h(".leaf", {}, h("span.key", {}, key), h("span.value", {}, child.text));
      const branch = child.children.size > 0 && h("details", {
        open: folds.get(name) ?? true,
        ontoggle: (event) => folds.set(name, event.target.open),
      }, h("summary", {}, key), ...draw(child, name));
      return [leaf, branch].filter(Boolean);
    });
  }

  function show(values, time, episode) {
    const over = time === episode.last;
    const at = over ? values.time.at(-1) : time;
    const parts = [];
    values.time.forEach((rowTime, row) => {
      if (rowTime !== at) return;
      const root = { children: new Map() };
      for (const [path, read] of values.columns) {
        const text = read(row);
        if (text === null) continue;
        if (!over) insert(root, path, text);
        else if (path[0] === "next_obs") insert(root, ["obs", ...path.slice(1)], text);
      }
      const agent = episode.agents[values.agent[row]];
      if (agent !== null) parts.push(h("b.agent", {}, over ? agent : `${agent}, decision ${values.t[row]}`));
      parts.push(...draw(root, ""));
    });
    if (over) parts.unshift(h(".muted", {}, "After the last action:"));
    if (!parts.length) parts.push(h(".muted", {}, "No agent decides at this step."));
    if (values.hidden) parts.push(h(".muted", {}, `${count(values.hidden, "more value")} in the export.`));
    element.replaceChildren(...parts);
  }

  return { element, show };
}
