// Pause, resume, the throttle and the token.

import { currentToken, requestWithToken, setToken, takeTokenFromAddress } from "./api.js";
import { byId, setText } from "./dom.js";
import { bytes, counted, exactBytes } from "./format.js";

const rowsField = byId("throttle-rows");
const bytesField = byId("throttle-bytes");

/** The fields follow the job's throttle, except while they hold an edit that has not been sent. */
let isEdited = false;

function say(text, isError = false) {
  setText(byId("control-message"), text);
  byId("control-message").classList.toggle("error", isError);
}

function enteredThrottle() {
  const size = bytesField.value.trim();
  return {
    rows_per_second: rowsField.value === "" ? null : rowsField.valueAsNumber,
    bytes_per_second: /^\d{1,15}$/.test(size) ? Number(size) : size || null,
  };
}

function describeThrottle({ rows_per_second, bytes_per_second, changed }) {
  const limits = [];
  if (rows_per_second != null) limits.push(counted(rows_per_second, "row"));
  if (bytes_per_second != null) limits.push(bytes(bytes_per_second));
  const limit = limits.length ? `At most ${limits.join(" and ")} a second` : "No limit";
  return `${limit}, ${changed ? "set during this run" : "as in the job file"}.`;
}

export function startControls({ onJobChange, onTokenChange }) {
  async function change(method, path, done, body) {
    say("");
    try {
      await requestWithToken(method, path, body);
    } catch (error) {
      say(error.message, true);
      if (!currentToken()) byId("token").focus();
      return;
    }
    if (path === "api/throttle") isEdited = false;
    say(done);
    await onJobChange();
  }

  function showToken() {
    byId("token-form").hidden = Boolean(currentToken());
    byId("token-held").hidden = !currentToken();
    say("");
    onTokenChange();
  }

  function readAddress() {
    takeTokenFromAddress();
    showToken();
  }

  byId("pause").addEventListener("click", () => change("POST", "api/pause", "Paused."));
  byId("resume").addEventListener("click", () => change("POST", "api/resume", "Resumed."));
  byId("throttle-reset").addEventListener("click", () => change("DELETE", "api/throttle", "The job file's throttle applies."));
  byId("throttle-form").addEventListener("input", () => (isEdited = true));
  byId("throttle-form").addEventListener("submit", (event) => {
    event.preventDefault();
    change("PUT", "api/throttle", "The throttle is set.", enteredThrottle());
  });
  byId("token-form").addEventListener("submit", (event) => {
    event.preventDefault();
    setToken(byId("token").value);
    byId("token").value = "";
    showToken();
  });
  byId("token-forget").addEventListener("click", () => {
    setToken("");
    showToken();
    byId("token").focus();
  });
  addEventListener("hashchange", readAddress);
  readAddress();
}

export function showControls({ state, throttle }, isOnline) {
  const isLive = isOnline && ["starting", "running", "paused", "retrying"].includes(state);
  byId("pause").disabled = !isLive || state === "paused";
  // A job that was paused may be starting or retrying, and its state does not tell.
  byId("resume").disabled = !isLive || state === "running";
  byId("throttle-apply").disabled = !isLive;
  byId("throttle-reset").disabled = !isLive || !throttle.changed;
  setText(byId("throttle-now"), describeThrottle(throttle));
  if (isEdited) return;
  rowsField.value = throttle.rows_per_second ?? "";
  bytesField.value = throttle.bytes_per_second == null ? "" : exactBytes(throttle.bytes_per_second);
}
