// Pause, resume, the throttle and the token.

import { isRefusal, requestWithToken } from "./api.js";
import { byId, html, setList, setText } from "./dom.js";
import { bytes, counted, exactBytes, upcoming } from "./format.js";
import { currentToken, setToken, tokenInAddress } from "./token.js";

const LIVE_STATES = ["starting", "running", "paused", "retrying"];
const ORIGINS = { "job-file": "as in the job file", schedule: "by its schedule", request: "set on request" };

const rowsField = byId("throttle-rows");
const bytesField = byId("throttle-bytes");

/** The fields follow the job's throttle, except while they hold an edit that has not been sent. */
let isEdited = false;

/** Tells from a status whether the message is still true. */
let messageHolds = () => true;
let shownProcess = null;

function say(text, { isError = false, holds = () => true } = {}) {
  messageHolds = holds;
  setText(byId("control-message"), text);
  byId("control-message").classList.toggle("error", isError);
}

/** The server judges all that is not a plain number. */
function entered(field) {
  const text = field.value.trim();
  return /^\d{1,15}$/.test(text) ? Number(text) : text || null;
}

function describeLimit({ source, origin, paused, rows_per_second, bytes_per_second, until }) {
  const rates = [];
  if (rows_per_second != null) rates.push(counted(rows_per_second, "row"));
  if (bytes_per_second != null) rates.push(bytes(bytes_per_second));
  let limit = rates.length ? `at most ${rates.join(" and ")} a second` : "no limit";
  if (paused) limit = "paused";
  let end = until ? `, until ${upcoming(until)}` : "";
  if (origin === "request") end = ", until this process ends";
  return `${source == null ? "The job" : `Source ${source}`}: ${limit}, ${ORIGINS[origin]}${end}.`;
}

function describeLimits(limits, workers) {
  const hasRate = (limit) => limit.rows_per_second != null || limit.bytes_per_second != null;
  const applies = (limit) => hasRate(limit) || limit.origin !== "job-file";
  // That the job has no limit would mislead where a source has one.
  const lines = (limits.some(applies) ? limits.filter(applies) : limits).map(describeLimit);
  if (workers > 1 && limits.some(hasRate)) lines.push("Workers that share the job divide a limit among them.");
  return lines;
}

export function startControls({ onJobChange, onTokenChange }) {
  function useToken(token) {
    setToken(token);
    byId("token-form").hidden = Boolean(currentToken());
    byId("token-held").hidden = !currentToken();
    onTokenChange();
  }

  function showFault(error) {
    say(error.message, { isError: true });
    if (!isRefusal(error)) return;
    useToken("");
    byId("token").focus();
  }

  /** `holdsAfter` gets the server's answer, and gives the test of whether `done` is still true. */
  async function change(method, path, done, holdsAfter, body) {
    say("");
    try {
      const answer = await requestWithToken(method, path, body);
      say(done, { holds: holdsAfter(answer) });
    } catch (error) {
      return showFault(error);
    }
    if (path === "api/throttle") isEdited = false;
    await onJobChange();
  }

  /** A token that the server refuses stays in its field, to be corrected. */
  async function offerToken(token) {
    say("");
    try {
      await requestWithToken("GET", "api/rejects", undefined, token.trim());
    } catch (error) {
      if (isRefusal(error)) return showFault(error);
    }
    byId("token").value = "";
    useToken(token);
  }

  function readAddress() {
    const given = tokenInAddress();
    if (given !== null) history.replaceState(null, "", location.pathname + location.search);
    const token = given ?? currentToken();
    if (token) offerToken(token);
  }

  const isPausedAs = ({ paused }) => (status) => status.paused_on_request === paused;
  const isThrottledAs = (answer) => ({ throttle }) =>
    answer.changed ? JSON.stringify(throttle) === JSON.stringify(answer) : !throttle.changed;
  byId("pause").addEventListener("click", () => change("POST", "api/pause", "Paused.", isPausedAs));
  byId("resume").addEventListener("click", () => change("POST", "api/resume", "Resumed.", isPausedAs));
  byId("throttle-reset").addEventListener("click", () =>
    change("DELETE", "api/throttle", "The job file's throttle applies.", isThrottledAs),
  );
  byId("throttle-form").addEventListener("input", () => (isEdited = true));
  byId("throttle-form").addEventListener("submit", (event) => {
    event.preventDefault();
    const rates = { rows_per_second: entered(rowsField), bytes_per_second: entered(bytesField) };
    change("PUT", "api/throttle", "The throttle is set.", isThrottledAs, rates);
  });
  byId("token-form").addEventListener("submit", (event) => {
    event.preventDefault();
    offerToken(byId("token").value);
  });
  byId("token-forget").addEventListener("click", () => {
    say("");
    useToken("");
    byId("token").focus();
  });
  addEventListener("hashchange", readAddress);
  readAddress();
}

export function showControls(status, isOnline) {
  const { state, throttle, process, paused_on_request } = status;
  const isLive = isOnline && LIVE_STATES.includes(state);
  const isOtherProcess = shownProcess !== null && shownProcess !== process;
  shownProcess = process;
  if (!isLive || isOtherProcess || !messageHolds(status)) say("");
  byId("pause").disabled = !isLive || paused_on_request;
  byId("resume").disabled = !isLive || !paused_on_request;
  byId("throttle-apply").disabled = !isLive;
  byId("throttle-reset").disabled = !isLive || !throttle.changed;
  setList(byId("throttle-now"), describeLimits(status.limits, status.workers), (line) => html("li", {}, line));
  if (isEdited) return;
  rowsField.value = throttle.rows_per_second ?? "";
  bytesField.value = throttle.bytes_per_second == null ? "" : exactBytes(throttle.bytes_per_second);
}
