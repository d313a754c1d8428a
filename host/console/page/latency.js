// Where a row's time goes: a stacked bar of the steps' means, and a legend with their percentiles.

import { byId, html, setList, setText } from "./dom.js";
import { counted, delay } from "./format.js";

const STEPS = {
  received: "From the commit in the source until the change has arrived",
  decoded: "Until it is a row",
  transformed: "Until it has passed the transforms and routes",
  written: "Until the sink has taken it",
  visible: "Until it can be seen in the target",
  throttled: "The wait for the throttle",
  blocked: "The wait for a full queue or a checkpoint",
};

function legendRow({ name, mean_ms, p50_ms, p99_ms }) {
  return html(
    "tr",
    { "data-step": name },
    html("th", { scope: "row", title: STEPS[name] ?? "The whole way" }, name),
    ...[mean_ms, p50_ms, p99_ms].map((milliseconds) => html("td", {}, delay(milliseconds / 1000))),
  );
}

function segment({ name, share }) {
  const element = html("span", { "data-step": name, title: name });
  element.style.width = `${share * 100}%`;
  return element;
}

export function showLatency(latency) {
  const isMeasured = latency?.rows > 0;
  const steps = Object.keys(STEPS).map((name) => ({ name, ...(isMeasured && latency.stages[name]) }));
  const taken = steps.filter((step) => step.mean_ms > 0);
  const sum = taken.reduce((total, step) => total + step.mean_ms, 0);
  setList(byId("latency-bar"), taken.map(({ name, mean_ms }) => ({ name, share: mean_ms / sum })), segment);
  setList(byId("latency-legend"), [...steps, { name: "total", ...(isMeasured && latency) }], legendRow);
  const noun = latency?.of_changes ? "change" : "copied row";
  setText(byId("latency-summary"), isMeasured ? `Of ${counted(latency.rows, noun)}` : "No rows yet");
}
