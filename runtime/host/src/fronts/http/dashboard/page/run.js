// One run: what moved, why it stopped, and what is left to check.

import { api, post } from "./api.js";
import { operatorForm } from "./approval.js";
import { badge, card, code, facts, h, message, notice, route, table } from "./dom.js";
import { duration, moment } from "./format.js";
import { tripsCard } from "./interlocks.js";
import { outcomeBadge, triggerText } from "./runs.js";
import { drawTimeline, stopResult } from "./timeline.js";

/**
 * @typedef {object} Trace
 * @property {string} skill_version
 * @property {{agent_id?: string}} identity
 * @property {{target: string, class: string, message: string, remediation?: string}[]} errors
 * @property {{op: string, reason: string}[]} [uncertain_effects]
 * @property {{target: string, reason: string}[]} [fallbacks]
 * @property {{at_ms: number, note: string}} [reconciled]
 * @property {string[]} emissions
 * @property {Record<string, unknown>} outputs
 */

/** @param {string} id @param {Trace} trace */
function uncertainEffects(id, { uncertain_effects = [], reconciled }) {
  const list = h(
    "ul",
    {},
    uncertain_effects.map(({ op, reason }) => h("li", {}, code(op), ` ${reason}`)),
  );
  if (reconciled)
    return card(
      "Uncertain effects",
      list,
      h("p", {}, `Reconciled at ${moment(reconciled.at_ms)}: `, h("q", {}, reconciled.note)),
    );
  const note = h("input", { name: "note", required: true, maxlength: 2000, autocomplete: "off" });
  const form = operatorForm(
    "Reconcile",
    () => post(api("runs", id, "reconcile"), { note: note.value }),
    h("label", {}, "Check the machine. What did you find?", note),
  );
  return h("section", { class: "card grave" }, h("h2", {}, "This may or may not have happened"), list, form);
}

/** @param {import("./timeline.js").StopSpan[]} stops */
function stopsTable(stops) {
  const rows = stops.map((stop) => [
    h("strong", {}, stop.connector),
    badge(stop.confirmed === false ? "loud" : "good", stopResult(stop)),
    stop.reason,
    stop.armed_ms !== null && `after ${duration(stop.cut_ms - stop.armed_ms)} armed`,
  ]);
  return table(["Actuator", "Stop", "Reason", "Motion"], rows, "");
}

/** @param {Trace} trace */
function output({ emissions, outputs }) {
  const emitted = emissions.join("\n");
  const texts = Object.values(outputs).map((value) =>
    typeof value === "string" ? value : JSON.stringify(value, null, 2),
  );
  const shown = [...new Set([emitted, ...texts])].filter((text) => !["", "[]", "null"].includes(text));
  return (
    shown.length > 0 &&
    card(
      "Output",
      shown.map((text) => h("pre", {}, text)),
    )
  );
}

/**
 * @param {string} id
 * @returns {import("./api.js").Page<{
 *   summary: import("./api.js").RunSummary, timeline: import("./timeline.js").Timeline, trace: Trace
 * }>}
 */
export function runPage(id) {
  return {
    source: api("runs", id),
    holdsStill: true,
    draw: ({ summary, timeline, trace }) => [
      h(
        "h1",
        {},
        h("a", { href: route(["skills", summary.skill_name]) }, summary.skill_name),
        outcomeBadge(summary),
      ),
      summary.uncertain.length > 0 && uncertainEffects(id, trace),
      trace.errors.map((error) =>
        notice(
          "bad",
          h("strong", {}, `${error.class} in ${error.target}: `),
          message(error.message),
          h("small", {}, message(error.remediation ?? "")),
        ),
      ),
      trace.fallbacks?.map(({ target, reason }) =>
        notice("warn", h("strong", {}, `Fallback in ${target}: `), message(reason)),
      ),
      timeline.ops.length + timeline.stops.length > 0 && card("Timeline", drawTimeline(timeline)),
      timeline.trips.length > 0 && tripsCard(timeline.trips),
      timeline.stops.length > 0 && card("Stops", stopsTable(timeline.stops)),
      output(trace),
      card(
        "Details",
        facts([
          ["Fired", moment(summary.fired_at_ms)],
          ["Trigger", triggerText(summary.trigger)],
          ["Waited to start", timeline.waited_ms > 0 && duration(timeline.waited_ms)],
          ["Ran for", duration(timeline.end_ms)],
          ["On behalf of", trace.identity.agent_id],
          ["Skill version", code(trace.skill_version)],
          ["Run id", code(id)],
        ]),
      ),
    ],
  };
}
