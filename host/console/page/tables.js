// Progress and time left for each table.

import { byId, html, setList, setText } from "./dom.js";
import { count, counted, duration, percent } from "./format.js";

const MOST_SHOWN = 100;

/** Copies under way come first, then tables that get changes, then those that wait, and last the quiet ones. */
function rank({ state, active, rows_read }) {
  if (state === "dropped") return 5;
  if (state !== "copying") return active ? 2 : 4;
  if (active) return 0;
  return rows_read > 0 ? 1 : 3;
}

function progressCell({ name, state, progress, rows_read }) {
  if (state !== "copying") return html("td", { class: state === "copied" ? "copied" : "quiet" }, state);
  if (rows_read === 0) return html("td", { class: "quiet" }, "waiting");
  if (progress == null) return html("td", { class: "quiet" }, "reading");
  return html("td", {}, html("progress", { value: progress, "aria-label": name }), html("span", { class: "share" }, percent(progress)));
}

function writtenCell({ rows_written, rows_written_by_sink }, sinks) {
  if (sinks.length < 2) return html("td", {}, count(rows_written));
  const written = new Map(Object.entries(rows_written_by_sink));
  const line = ({ name }) =>
    html("div", {}, html("small", { class: "quiet" }, `${name} `), count(written.get(name) ?? 0));
  return html("td", {}, ...sinks.map(line));
}

function tableRow(table, sinks) {
  const routed = table.targets.filter((target) => target !== table.name);
  return html(
    "tr",
    { "data-table": table.name },
    html(
      "th",
      { scope: "row" },
      table.name,
      table.source === null ? null : html("small", { class: "quiet" }, ` from ${table.source}`),
      routed.length ? html("small", { class: "quiet" }, ` to ${routed.join(", ")}`) : null,
      table.rows_rejected ? html("small", { class: "warn" }, ` ${count(table.rows_rejected)}\u00a0rejected`) : null,
    ),
    html("td", {}, count(table.rows_read)),
    writtenCell(table, sinks),
    progressCell(table),
    html("td", {}, table.state === "copying" ? duration(table.seconds_left) : ""),
  );
}

/** Such as "2 of 7 copied, 3 catching up". */
function copyCounts(tables) {
  const inState = (state) => tables.filter((table) => table.state === state).length;
  const copied = `${count(inState("copied"))} of ${count(tables.length - inState("dropped"))} copied`;
  const others = ["staged", "catching up"].filter(inState).map((state) => `${count(inState(state))} ${state}`);
  return [copied, ...others].join(", ");
}

export function showTables(tables, sinks) {
  const filter = byId("table-filter").value.trim().toLowerCase();
  const isMatch = ({ name, source, targets }) =>
    [name, source, ...targets].some((text) => text.toLowerCase().includes(filter));
  const matches = tables.filter(isMatch).sort((a, b) => rank(a) - rank(b));
  const hasOneSource = tables.every((table) => table.source === tables[0].source);
  const shown = matches.slice(0, MOST_SHOWN).map((table) => (hasOneSource ? { ...table, source: null } : table));
  setList(byId("table-rows"), shown, (table) => tableRow(table, sinks));

  const summary = filter ? `${count(matches.length)} of ${counted(tables.length, "table")} found` : copyCounts(tables);
  setText(byId("table-count"), shown.length < matches.length ? `${summary}, ${shown.length} shown` : summary);
}
