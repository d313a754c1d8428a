// The recent rejected rows and log lines, newest first.

import { isRefusal, requestWithToken } from "./api.js";
import { byId, html, setList, setText } from "./dom.js";
import { bytes, clock, count } from "./format.js";
import { currentToken } from "./token.js";

/** The rejected rows with their content, by ID. They stay when the job has ended. */
let contents = new Map();
/** The token and rejects for which they were fetched. */
let fetchedFor = null;
let isFetching = false;
let refusal = null;
let latest = { rejects: [], total: 0 };

const timeOf = ({ time }) => html("time", { datetime: time, title: time }, clock(time));

function rejectItem(reject) {
  const { stage, table, column, cause, position, row, row_bytes } = reject;
  const isCut = row != null && new TextEncoder().encode(row).length < row_bytes;
  const place = [column == null ? null : `column ${column}`, `stage ${stage}`].filter(Boolean).join(", ");
  return html(
    "li",
    {},
    html("p", {}, timeOf(reject), " ", html("b", {}, table), " ", html("span", { class: "quiet" }, place)),
    html("p", { class: "cause" }, cause),
    position ? html("p", { class: "position quiet" }, position) : null,
    // Parsing the row to indent it would round its large numbers.
    row == null ? null : html("pre", {}, row),
    isCut ? html("p", { class: "cut quiet" }, `The first 16 KiB of ${bytes(row_bytes)}`) : null,
  );
}

function describeRejects({ rejects, total }) {
  if (!rejects.length && !total) return "None";
  const part = `The last ${count(rejects.length)} of ${count(total)}. "host rejects list" shows all.`;
  const extent = rejects.length < total ? part : "Newest first.";
  return currentToken() ? extent : `${extent} The token in WEIR_TOKEN shows their content.`;
}

function listRejects() {
  const rejects = latest.rejects.map((reject) => contents.get(reject.id) ?? reject);
  setList(byId("reject-list"), rejects.toReversed(), rejectItem);
  setText(byId("reject-note"), refusal ?? describeRejects(latest));
  byId("reject-note").classList.toggle("error", refusal !== null);
}

async function fetchContents(token, wanted) {
  isFetching = true;
  try {
    const withRows = await requestWithToken("GET", "api/rejects");
    if (token !== currentToken()) return;
    contents = new Map(withRows.map((reject) => [reject.id, reject]));
    refusal = null;
    fetchedFor = wanted;
  } catch (error) {
    // A refusal stands, but any other fault may pass.
    if (token !== currentToken() || !isRefusal(error)) return;
    refusal = error.message;
    fetchedFor = wanted;
  } finally {
    isFetching = false;
  }
  listRejects();
}

export function showRejects({ rejects, total }, isOnline) {
  const token = currentToken();
  const wanted = JSON.stringify([token, rejects]);
  latest = { rejects, total: total.rows_rejected };
  if (!token) {
    contents.clear();
    refusal = null;
    fetchedFor = null;
  }
  listRejects();
  if (token && isOnline && rejects.length && !isFetching && wanted !== fetchedFor) fetchContents(token, wanted);
}

function logItem(line) {
  return html("li", { "data-level": line.level }, timeOf(line), html("b", {}, line.level), html("span", {}, line.message));
}

export function showLog(lines) {
  setList(byId("log-lines"), lines.toReversed(), logItem);
}
