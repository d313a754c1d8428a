// The recent rejected rows and log lines, newest first.

import { currentToken, requestWithToken } from "./api.js";
import { byId, html, setList, setText } from "./dom.js";
import { clock } from "./format.js";

/** The token and rejects that the list stands for. The rows are fetched again only when these change. */
let shownFor = null;
let isFetching = false;

const timeOf = ({ time }) => html("time", { datetime: time, title: time }, clock(time));

function rejectItem(reject) {
  const { stage, table, column, cause, position, row } = reject;
  const place = [column == null ? null : `column ${column}`, `stage ${stage}`].filter(Boolean).join(", ");
  return html(
    "li",
    {},
    html("p", {}, timeOf(reject), " ", html("b", {}, table), " ", html("span", { class: "quiet" }, place)),
    html("p", { class: "cause" }, cause),
    position ? html("p", { class: "position quiet" }, position) : null,
    // Parsing the row to indent it would round its large numbers.
    row == null ? null : html("pre", {}, row),
  );
}

function listRejects(rejects, note, isError = false) {
  setList(byId("reject-list"), rejects.toReversed(), rejectItem);
  setText(byId("reject-note"), note);
  byId("reject-note").classList.toggle("error", isError);
}

export async function showRejects(rejects) {
  const token = currentToken();
  const wanted = JSON.stringify([token, rejects]);
  if (wanted === shownFor || (token && isFetching)) return;
  shownFor = wanted;
  if (!token) return listRejects(rejects, rejects.length ? "A token shows their content" : "None");
  isFetching = true;
  try {
    const withRows = await requestWithToken("GET", "api/rejects");
    if (token === currentToken()) listRejects(withRows, withRows.length ? "Newest first" : "None");
  } catch (error) {
    if (token === currentToken()) listRejects(rejects, error.message, true);
    // A refusal stands, but any other fault may pass.
    if (![401, 403].includes(error.status)) shownFor = null;
  } finally {
    isFetching = false;
  }
}

function logItem(line) {
  return html("li", { "data-level": line.level }, timeOf(line), html("b", {}, line.level), html("span", {}, line.message));
}

export function showLog(lines) {
  setList(byId("log-lines"), lines.toReversed(), logItem);
}
