// Progress and time left for each table.

import { byId, html, setList, setText } from "./dom.js";
import { count, counted, duration, percent } from "./format.js";

const MOST_SHOWN = 100;

/** Tables under way come first, then those that wait, then the copied ones. */
const rank = (table) => (table.copied ? 2 : table.rows_read > 0 ? 0 : 1);

function progressCell({ name, copied, progress, rows_read }) {
  if (copied) return html("td", { class: "copied" }, "copied");
  if (progress == null) return html("td", { class: "quiet" }, rows_read > 0 ? "reading" : "waiting");
  return html("td", {}, html("progress", { value: progress, "aria-label": name }), html("span", { class: "share" }, percent(progress)));
}

function tableRow(table) {
  return html(
    "tr",
    { "data-table": table.name },
    html(
      "th",
      { scope: "row" },
      table.name,
      table.source === null ? null : html("small", { class: "quiet" }, ` from ${table.source}`),
      table.rows_rejected ? html("small", { class: "warn" }, ` ${count(table.rows_rejected)}\u00a0rejected`) : null,
    ),
    html("td", {}, count(table.rows_read)),
    html("td", {}, count(table.rows_written)),
    progressCell(table),
    html("td", {}, table.copied ? "" : duration(table.seconds_left)),
  );
}

export function showTables(tables) {
  const filter = byId("table-filter").value.trim().toLowerCase();
  const matches = tables.filter((table) => table.name.toLowerCase().includes(filter)).sort((a, b) => rank(a) - rank(b));
  const hasOneSource = tables.every((table) => table.source === tables[0].source);
  const shown = matches.slice(0, MOST_SHOWN).map((table) => (hasOneSource ? { ...table, source: null } : table));
  setList(byId("table-rows"), shown, tableRow);

  const copied = tables.filter((table) => table.copied).length;
  const summary = filter
    ? `${count(matches.length)} of ${counted(tables.length, "table")} found`
    : `${count(copied)} of ${count(tables.length)} copied`;
  setText(byId("table-count"), shown.length < matches.length ? `${summary}, ${shown.length} shown` : summary);
}
