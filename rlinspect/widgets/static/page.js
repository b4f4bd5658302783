// Stands in for the kernel in the file that `to_html` writes, with the answers that page.py put there.

import { mount } from "./dashboard.js";

const bytes = (id) => Uint8Array.from(atob(document.getElementById(id).textContent), (char) => char.charCodeAt(0));
const unpacked = (id) => new Response(new Blob([bytes(id)]).stream().pipeThrough(new DecompressionStream("gzip"))).json();

function createModel(state, answer) {
  const listeners = new Map();
  const emit = (event, message) => listeners.get(event)?.forEach((listener) => listener(message));
  return {
    get: (name) => state[name] ?? null,
    on: (event, listener) => listeners.set(event, [...listeners.get(event) ?? [], listener]),
    off: () => {},
    async send({ id, view, action, arguments: args }) {
      const changes = { failure: null, ...await answer(view ? `${view}.${action}` : action, args) };
      Object.assign(state, changes);
      for (const name of Object.keys(changes)) emit(`change:${name}`);
      emit("msg:custom", { answered: id });
    },
  };
}

/**
 * @param {TablePage} whole
 * @param {number} pageRows
 */
function createListing(whole, pageRows) {
  const place = { sort: null, descending: false, page: 0, chosen: null };
  const table = () => {
    const index = whole.columns.findIndex(({ name }) => name === place.sort);
    const valueOf = (row) => (whole.columns[index].numeric ? Number(row.exact[place.sort] ?? row.cells[index]) || 0 : row.cells[index]);
    const order = (a, b) => (Number(valueOf(a) > valueOf(b)) - Number(valueOf(a) < valueOf(b))) * (place.descending ? -1 : 1);
    const rows = index < 0 ? whole.rows : [...whole.rows].sort(order);
    const start = place.page * pageRows;
    const shown = rows.slice(start, start + pageRows).map((row) => ({ ...row, selected: row.key === place.chosen }));
    return { episodes_table: { ...whole, ...place, start, rows: shown } };
  };
  return (change) => {
    Object.assign(place, typeof change === "function" ? change(place) : change);
    place.page = Math.max(Math.min(place.page, whole.pages - 1), 0);
    return table();
  };
}

function createAnswers(run) {
  const list = createListing(run.table, run.page_rows);
  const keys = run.table.rows.map(({ key }) => key);
  const views = [["header", null], ["episodes", "Episodes"], ["training", "Training"], ["findings", "Findings"]];
  let open = null;

  const show = ({ tab }) => ({ shell: { views, tab, lags: false, pending: [] } });
  const values = ({ time }) => ({ episodes_panel_values: open.values.find(({ last }) => time <= (last ?? Infinity)) ?? null });
  const picture = ({ time, source }) => {
    const { opening, first } = open.parts.episodes_panel_episode ?? {};
    const name = Object.hasOwn(open.pictures, source) ? source : Object.keys(open.pictures)[0];
    const [url, note] = open.pictures[name]?.[time - first] ?? [];
    return { episodes_panel_picture: name ? { opening, time, source: name, url, note } : null };
  };
  const pick = async ({ key, cursor = null }) => {
    if (!keys.includes(key)) return { failure: "This page has only the steps of the episodes in its table, which are circled." };
    open = await unpacked(`episode-${key}`);
    const episode = open.parts.episodes_panel_episode;
    if (episode && cursor !== null) episode.cursor = cursor;
    const at = { time: episode?.cursor, source: null };
    return { ...open.parts, ...values(at), ...picture(at), ...list({ chosen: key }) };
  };
  const metric = ({ name }) => ({
    episodes_overview: { ...run.overviews[name], metrics: Object.keys(run.overviews) },
    episodes_marks: run.marks[name],
  });
  const finding = ({ index }) => ({
    findings_evidence: run.findings[index]?.evidence ?? null,
    findings_findings: run.parts.findings_findings.map((each, place) =>
      ({ ...each, open: place === index, row: false, step: keys.includes(run.findings[place].step?.key) })),
  });
  return {
    show,
    "header.findings": () => show({ tab: "findings" }),
    "episodes.metric": metric,
    "episodes.pick": pick,
    "episodes.page": list,
    "episodes.sort": ({ column }) => list(({ sort, descending }) => ({ sort: column, descending: sort !== column || !descending, page: 0 })),
    "episodes.panel.values": values,
    "episodes.panel.picture": picture,
    "findings.open": finding,
    "findings.step": async ({ index }) => ({ ...await pick(run.findings[index].step), ...show({ tab: "episodes" }) }),
    start: async () => ({
      ...show({ tab: "episodes" }), ...list({}), ...metric({ name: "episode_return" }), ...finding({ index: 0 }),
      ...(keys.length ? await pick({ key: keys[0] }) : {}),
    }),
  };
}

export async function start(load) {
  const run = await unpacked("run");
  const answers = createAnswers(run);
  const { header_counts: counts, header_problems: problems } = run.parts;
  const state = {
    ...run.parts,
    ...await answers.start(),
    plotly: bytes("plotly"),
    header_counts: { ...counts, live: false, state: "shared copy", facts: counts.facts.filter(([name]) => name !== "memory") },
    header_problems: [...(run.omitted ? [["notice", run.omitted]] : []), ...problems],
  };
  await mount(createModel(state, (request, args) => answers[request]?.(args)), document.body, load);
}
