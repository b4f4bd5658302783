// A paged, sortable table with a filter box. The kernel holds the rows: see table.py.

import { count, grouped, h, movingButton, onLeave, settingBox } from "./dom.js";
import { keys, refill } from "./keyboard.js";
import { needsKernel } from "./layout.js";

/**
 * @typedef {object} TableOptions
 * @property {string} noun
 * @property {string} placeholder
 * @property {(key: any, mode: "only" | "toggle" | "range") => unknown} onpick
 * @property {(edit: {key: any, column: string, text: string}) => unknown} [onedit]
 * @property {boolean} [multiple]
 * @property {boolean} [followKeys] Without it the arrow keys only move, and Enter picks.
 * @property {HTMLElement[]} [tools]
 */

/**
 * @param {Link<TableMessages>} link
 * @param {TableOptions} options
 */
export function createTable(link, { noun, placeholder, onpick, onedit, multiple = true, followKeys = true, tools = [] }) {
  /** @type {TablePage} What is drawn. */
  let state = null;
  /** @type {TablePage} The kernel's latest, which waits while a cell is being edited. */
  let latest = null;
  // The row that the keyboard is on.
  let active = 0;
  let editing = false;

  const filter = settingBox(".filter", `Filter the ${noun}s`, (query) => link.send("filter", { query }), {
    type: "search",
    placeholder,
  });
  const error = h(".problem.error", { hidden: true, role: "alert" });
  const head = h("tr");
  const body = h("tbody");
  const grid = h("table", { role: "grid", "aria-multiselectable": multiple }, h("thead", {}, head), body);
  const turn = (page) => link.send("page", { page });
  const onkeydown = keys({
    ArrowDown: (event) => step(1, event),
    ArrowUp: (event) => step(-1, event),
    PageDown: () => hasNext() && turn(state.page + 1),
    PageUp: () => turn(state.page - 1),
    Home: () => turn(0),
    End: () => turn(state.pages - 1),
    Enter: () => pick(active, "only"),
    " ": () => pick(active, "toggle"),
    F2: () => editNext(state.rows[active]?.key, -1),
  });
  const scroller = h(".scroller.fills", { role: "group", tabIndex: 0, "aria-label": `Table of ${noun}s`, onkeydown }, grid);
  const pagers = [
    movingButton("«", "First page", () => turn(0)),
    movingButton("‹", "Previous page", () => turn(state.page - 1)),
    movingButton("›", "Next page", () => turn(state.page + 1)),
    movingButton("»", "Last page", () => turn(state.pages - 1)),
  ];
  const position = h("span.muted");
  const element = h(".table.fills", {}, needsKernel(h(".row", {}, filter, ...tools)), error, scroller, h(".row.pagers", {}, ...pagers, position));

  const hasNext = () => state.start + state.rows.length < state.total;

  function pick(index, mode) {
    active = index;
    markActive();
    reveal(index);
    if (state.rows[index]) onpick(state.rows[index].key, mode);
  }

  // scrollIntoView would move the notebook too.
  function reveal(index) {
    const row = /** @type {HTMLElement} */ (body.children[index]);
    if (!row) return;
    const lowest = row.offsetTop + row.offsetHeight - scroller.clientHeight;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, lowest), row.offsetTop - head.offsetHeight);
  }

  function markActive() {
    [...body.children].forEach((row, index) => row.classList.toggle("rli-active", index === active));
  }

  async function step(by, event) {
    let index = active + by;
    if (index < 0 || index >= state.rows.length) {
      if (by < 0 ? state.start === 0 : !hasNext()) return;
      await turn(state.page + by);
      index = by < 0 ? state.rows.length - 1 : 0;
    }
    if (!followKeys || event.ctrlKey || event.metaKey) {
      active = index;
      markActive();
      reveal(index);
    } else {
      pick(index, event.shiftKey ? "range" : "only");
    }
  }

  function editNext(key, after) {
    const index = state.columns.findIndex((column, i) => column.editable && i > after);
    if (index >= 0 && state.rows.some((row) => row.key === key)) edit(key, index);
    else scroller.focus();
  }

  // Leaving the editor applies what was typed, unless it is left by Escape.
  function edit(key, index) {
    if (editing) return;
    const place = state.rows.findIndex((row) => row.key === key);
    const cell = body.children[place].children[index + Number(multiple)];
    const column = state.columns[index].name;
    const [shown, exact] = [cell.textContent, state.rows[place].exact[column]];
    const input = h("input", {
      value: exact,
      size: Math.min(Math.max(exact.length, 8), 28),
      "aria-label": `New ${column}`,
      onclick: (event) => event.stopPropagation(),
      onblur: onLeave(() => {
        if (input.value !== exact) onedit({ key, column, text: input.value });
        editing = false;
        setTimeout(() => link.whenStill(() => {
          cell.textContent = shown;
          show(latest);
        }));
      }),
      onkeydown: keys({
        Enter: () => scroller.focus(),
        Escape: () => {
          input.value = exact;
          scroller.focus();
        },
        F2: () => {
          scroller.focus();
          editNext(key, index);
        },
      }),
    });
    editing = true;
    cell.replaceChildren(input);
    input.focus();
    input.select();
  }

  /** @param {Heading} column */
  function heading(column) {
    const sorted = state.sort === column.name;
    const direction = state.descending ? "descending" : "ascending";
    return h(column.numeric ? "th.number" : "th", { "aria-sort": sorted ? direction : "none" },
      h("button.sort.repeats", { onclick: () => link.send("sort", { column: column.name }) },
        column.name, sorted && (state.descending ? " ▾" : " ▴")));
  }

  /** @type {(row: TableRow, index: number) => HTMLElement} */
  function line(row, index) {
    const cells = row.cells.map((text, i) => {
      const column = state.columns[i];
      const cell = h(column.numeric ? "td.number" : "td", { title: row.exact[column.name] ?? text },
        column.name === "episode_id" && text.length >= 32 ? text.slice(0, 8) : text);
      if (column.editable) {
        cell.classList.add("rli-editable");
        cell.title += " (double-click or press F2 to change)";
        cell.ondblclick = () => edit(row.key, i);
      }
      return cell;
    });
    const box = multiple && h("td.kernel", {}, h("input", {
      type: "checkbox",
      checked: row.selected,
      tabIndex: -1,
      "aria-label": `Select this ${noun}`,
      onclick: (event) => {
        event.stopPropagation();
        pick(index, event.shiftKey ? "range" : "toggle");
      },
    }));
    const onclick = (event) => {
      const toggles = event.ctrlKey || event.metaKey;
      // The second click of a double click is for editing.
      if (event.detail < 2) pick(index, event.shiftKey ? "range" : toggles ? "toggle" : "only");
    };
    return h(row.muted ? "tr.muted" : "tr", { "aria-selected": row.selected, onclick }, box, ...cells);
  }

  // Nodes are replaced only when their content changes, so that focus and clicks survive a refresh.
  const drawn = new Map();
  function changed(part, content) {
    const text = JSON.stringify(content);
    const differs = drawn.get(part) !== text;
    drawn.set(part, text);
    return differs;
  }

  function show(next) {
    latest = next;
    if (!latest || editing) return;
    state = latest;
    filter.show(state.query);
    error.hidden = !state.error;
    error.textContent = state.error;
    if (changed("head", [state.columns, state.sort, state.descending])) {
      refill(head, [...(multiple ? [h("th.kernel")] : []), ...state.columns.map(heading)]);
    }
    const content = [state.columns, state.rows.map((row) => [row.key, row.cells, row.muted])];
    if (changed("body", content)) body.replaceChildren(...state.rows.map(line));
    state.rows.forEach((row, index) => {
      body.children[index].setAttribute("aria-selected", String(row.selected));
      if (multiple) body.children[index].querySelector("input").checked = row.selected;
    });
    if (changed("page", [state.page, state.query, state.sort, state.descending])) scroller.scrollTop = 0;
    const selected = state.rows.filter((row) => row.selected);
    if (changed("selected", selected.map((row) => row.key)) && selected.length === 1) {
      requestAnimationFrame(() => reveal(state.rows.findIndex((row) => row.selected)));
    }
    active = Math.max(Math.min(active, state.rows.length - 1), 0);
    markActive();
    pagers[0].disabled = pagers[1].disabled = state.start === 0;
    pagers[2].disabled = pagers[3].disabled = !hasNext();
    for (const pager of pagers) pager.hidden = state.start === 0 && !hasNext();
    const range = `${grouped(state.start + 1)}–${grouped(state.start + state.rows.length)}`;
    const none = state.query ? `No ${noun} matches the filter.` : `No ${noun}s.`;
    const more = state.hidden_columns ? `; ${count(state.hidden_columns, "more column")} in Python` : "";
    position.textContent = state.total ? `${range} of ${count(state.total, noun)}${more}` : none;
  }

  link.watch("table", show);
  return { element, keyOf: (row) => state.rows[row.sectionRowIndex].key };
}

/**
 * @param {Link<FrameTable>} link
 * @param {Omit<TableOptions, "onpick">} options
 */
export function frameTable(link, options) {
  return createTable(link, { multiple: false, onpick: (key) => link.send("pick", { key }), ...options }).element;
}
