// One actuator's recent stops against its budget, on a logarithmic scale.

import { h, quiet, route, svg } from "./dom.js";
import { counted, duration } from "./format.js";

/** @typedef {{run_id: string, skill_name: string, reason: string, confirmed: boolean | null, latency_ms: number | null}} Stop */
/** @typedef {{connector: string, budget_ms: number, stops: Stop[]}} Stops */

const FLOOR_MS = 0.1;

/** @param {Stops} actuator */
export function latencyPlot({ connector, budget_ms, stops }) {
  if (!stops.length) return quiet(`${connector} has not been stopped in the latest runs.`);
  const times = stops
    .filter((stop) => stop.confirmed !== false)
    .map((stop) => stop.latency_ms ?? 0)
    .sort((a, b) => a - b);
  const ceiling = Math.max(budget_ms, ...times) * 3;
  const y = (/** @type {number} */ ms) =>
    `${100 - (100 * Math.log(Math.max(ms, FLOOR_MS) / FLOOR_MS)) / Math.log(ceiling / FLOOR_MS)}%`;

  const marks = [];
  for (let ms = FLOOR_MS; ms < ceiling; ms *= 10) {
    marks.push(svg("line", { class: "grid", x1: 0, x2: "100%", y1: y(ms), y2: y(ms) }));
    marks.push(svg("text", { x: -8, y: y(ms), dy: 4, "text-anchor": "end" }, duration(ms)));
  }
  marks.push(svg("line", { class: "budget", x1: 0, x2: "100%", y1: y(budget_ms), y2: y(budget_ms) }));
  marks.push(
    svg("text", { class: "budget", x: 4, y: y(budget_ms), dy: 14 }, `budget ${duration(budget_ms)}`),
  );

  const points = stops.map((stop, index) => {
    const isMissed = stop.confirmed === false;
    const [cx, cy] = [
      `${(100 * (index + 0.5)) / stops.length}%`,
      y(isMissed ? ceiling : (stop.latency_ms ?? 0)),
    ];
    const result = isMissed ? "not confirmed" : duration(stop.latency_ms ?? 0);
    const point = svg("circle", { class: isMissed && "missed", cx, cy, r: isMissed ? 6 : 4 });
    return svg(
      "a",
      { href: route(["runs", stop.run_id]) },
      svg("title", {}, `${stop.skill_name}, ${stop.reason}: ${result}`),
      point,
    );
  });

  const missed = stops.length - times.length;
  const spread =
    times.length > 0 &&
    `, median ${duration(times[times.length >> 1])}, slowest ${duration(times[times.length - 1])}`;
  const caption = h(
    "figcaption",
    {},
    h("strong", {}, connector),
    ` ${counted(stops.length, "stop")}, oldest first`,
    spread,
    missed > 0 && h("strong", { class: "missed" }, ` · ${missed} not confirmed`),
  );
  return h(
    "figure",
    { class: "latency" },
    caption,
    svg("svg", { "aria-label": caption.textContent }, marks, points),
  );
}
