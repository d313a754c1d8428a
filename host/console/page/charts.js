// Throughput and lag over time.

import { byId, setText, svg } from "./dom.js";
import { clock, compact, delay, duration, rate } from "./format.js";

const MARGIN = { top: 10, right: 6, bottom: 20, left: 50 };
const SHORTEST_SPAN_MS = 30_000;
const TIME_STEPS_MS = [10, 15, 30, 60, 120, 300, 600].map((seconds) => seconds * 1000);
const TIME_LABEL_WIDTH = 64;

const THROUGHPUT = {
  id: "throughput-chart",
  title: "Rows a second",
  empty: "No figures yet",
  series: { read: "rows_read_per_second", written: "rows_written_per_second" },
  format: rate,
  axis: (peak) => ({ ticks: ticksUpTo(Math.max(peak, 1)), label: compact }),
};

const LAG = {
  id: "lag-chart",
  title: "Lag",
  empty: "No source reports a lag",
  series: { lag: "lag_seconds" },
  format: delay,
  axis(peak) {
    const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
    const [size, unit] = units.find(([seconds]) => peak >= 2 * seconds) ?? (peak > 0.6 ? [1, "s"] : [0.001, "ms"]);
    return {
      ticks: ticksUpTo(Math.max(peak / size, 1)).map((tick) => tick * size),
      label: (tick) => `${compact(tick / size)} ${unit}`,
    };
  },
};

/** Round numbers from zero to at least `peak`, in at most four steps. */
function ticksUpTo(peak) {
  const magnitude = 10 ** Math.floor(Math.log10(peak / 4));
  const step = [1, 2, 5, 10].map((factor) => factor * magnitude).find((size) => size * 4 >= peak);
  return Array.from({ length: Math.ceil(peak / step) + 1 }, (_, index) => index * step);
}

function timeTicks(start, end, width) {
  const step = TIME_STEPS_MS.find((size) => (size / (end - start)) * width >= TIME_LABEL_WIDTH) ?? end - start;
  const times = [];
  for (let time = Math.ceil(start / step) * step; time <= end; time += step) times.push(time);
  return times.map((time) => ({ time, label: step < 60_000 ? clock(time) : clock(time).slice(0, 5) }));
}

/** Splits the history where `field` is unknown, so that the line has a gap there. */
function knownRuns(history, field) {
  const runs = [[]];
  for (const sample of history) {
    if (sample[field] == null) runs.push([]);
    else runs.at(-1).push(sample);
  }
  return runs.filter((run) => run.length);
}

function drawChart({ id, title, empty, series, format, axis }, history) {
  const chart = byId(id);
  const { width, height } = chart.getBoundingClientRect();
  const values = Object.values(series).flatMap((field) => history.map((sample) => sample[field]).filter(Number.isFinite));
  if (!values.length) {
    chart.setAttribute("aria-label", empty);
    chart.replaceChildren(svg("text", { class: "empty", x: "50%", y: "50%" }, empty));
    return;
  }

  const peak = Math.max(...values);
  const { ticks, label } = axis(peak);
  const end = history.at(-1).time_ms;
  const start = Math.min(history[0].time_ms, end - SHORTEST_SPAN_MS);
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const x = (time) => left + ((time - start) / (end - start)) * (right - left);
  const y = (value) => bottom - (Math.max(0, value) / ticks.at(-1)) * (bottom - MARGIN.top);

  const valueAxis = ticks.flatMap((tick) => [
    svg("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
    svg("text", { class: "value", x: left - 6, y: y(tick) + 4 }, label(tick)),
  ]);
  const timeAxis = timeTicks(start, end, right - left)
    .filter(({ time }) => x(time) + TIME_LABEL_WIDTH * 0.4 <= width)
    .flatMap(({ time, label }) => [
      svg("line", { x1: x(time), x2: x(time), y1: bottom, y2: bottom + 4 }),
      svg("text", { x: x(time), y: height - 3 }, label),
    ]);
  const lines = Object.entries(series).flatMap(([name, field]) =>
    knownRuns(history, field).map((run) => {
      const points = run.map((sample) => `${x(sample.time_ms).toFixed(1)},${y(sample[field]).toFixed(1)}`).join(" ");
      return svg(
        "g",
        { class: name },
        svg("polygon", { points: `${x(run[0].time_ms)},${bottom} ${points} ${x(run.at(-1).time_ms)},${bottom}` }),
        svg("polyline", { points }),
      );
    }),
  );
  chart.setAttribute("aria-label", `${title} over the last ${duration((end - start) / 1000)}, at most ${format(peak)}`);
  chart.replaceChildren(...valueAxis, ...timeAxis, ...lines);
}

export function showCharts(history) {
  for (const chart of [THROUGHPUT, LAG]) {
    for (const [name, field] of Object.entries(chart.series)) setText(byId(`${name}-now`), chart.format(history.at(-1)?.[field]));
    drawChart(chart, history);
  }
}
