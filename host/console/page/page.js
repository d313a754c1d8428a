// Polls the job's status and hands it to each part of the page.

import { getStatus } from "./api.js";
import { showCharts } from "./charts.js";
import { showControls, startControls } from "./controls.js";
import { showPipeline } from "./diagram.js";
import { byId, setText } from "./dom.js";
import { showLog, showRejects } from "./events.js";
import { clock, count, duration, percent } from "./format.js";
import { showLatency } from "./latency.js";
import { showTables } from "./tables.js";

const POLL_MS = 1000;

let status = null;
let answeredAt = null;
let isOnline = false;
let latestRequest = 0;

function showBanner(id, text) {
  byId(id).hidden = !text;
  setText(byId(id), text ?? "");
}

function showHeader() {
  const total = (field) => count(status.tables.reduce((sum, table) => sum + table[field], 0));
  const texts = {
    job: status.job,
    state: isOnline ? status.state : `last seen ${status.state}`,
    worker: status.workers > 1 ? `Worker ${status.worker}/${status.workers}` : "",
    version: `Weir ${status.version}`,
    "rows-read": total("rows_read"),
    "rows-written": total("rows_written"),
    "rows-rejected": total("rows_rejected"),
    retries: count(status.retries),
    elapsed: duration(status.seconds),
    progress: percent(status.progress),
    "time-left": duration(status.seconds_left),
    "checkpoint-age": duration(status.checkpoint_age_seconds),
  };
  for (const [id, text] of Object.entries(texts)) setText(byId(id), text);
  byId("state").dataset.state = isOnline ? status.state : "offline";
  document.title = `${status.job}: ${texts.state} · Weir`;
  showBanner("error", status.error);
}

function show() {
  if (!status) return;
  showHeader();
  showControls(status, isOnline);
  showPipeline(status);
  showLatency(status.latency);
  showCharts(status.history);
  showTables(status.tables);
  showRejects(status.rejects);
  showLog(status.log);
}

async function refresh() {
  const request = ++latestRequest;
  const answer = await getStatus().catch(() => null);
  // A control asks out of turn, and an earlier answer must not undo what it shows.
  if (request !== latestRequest) return;
  isOnline = answer !== null;
  if (isOnline) [status, answeredAt] = [answer, Date.now()];
  const notice = status
    ? `The server no longer answers, so the job may have ended. These figures are from ${clock(answeredAt)}. Still trying.`
    : "The server does not answer. Still trying.";
  showBanner("offline", isOnline ? null : notice);
  show();
}

async function poll() {
  const startedAt = performance.now();
  try {
    await refresh();
  } finally {
    setTimeout(poll, startedAt + POLL_MS - performance.now());
  }
}

startControls({ onJobChange: refresh, onTokenChange: show });
byId("table-filter").addEventListener("input", () => status && showTables(status.tables));
addEventListener("resize", () => status && showCharts(status.history));
poll();
