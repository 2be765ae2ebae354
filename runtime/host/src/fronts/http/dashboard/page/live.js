// The first page: what moves now, what needs a person, and how quickly things have been stopping.

import { api, post } from "./api.js";
import { badge, card, code, facts, h, notice, quiet, route, table } from "./dom.js";
import { counted, duration, moment } from "./format.js";
import { interlocksNow } from "./interlocks.js";
import { latencyPlot } from "./latency.js";
import { runsTable } from "./runs.js";

/** @typedef {import("./api.js").Status} Status */
/** @typedef {import("./api.js").RunSummary} RunSummary */
/** @typedef {{skill: string, agent: string | null, problem: string | null, waiting: number}} Supervisor */

/** @type {Record<string, [import("./dom.js").Tone, string]>} */
const ACTUATOR_STATES = {
  stopped: ["good", "Stopped"],
  kept: ["plain", "Left as it is"],
  armed: ["info", "Moving"],
  held: ["info", "Moving, on hold"],
  stopping: ["warn", "Stopping"],
  faulted: ["loud", "Stop not confirmed"],
  unknown: ["warn", "Unknown"],
};

/** The parts that follow the status. They outlast each redrawing of the page around them. */
const [warnings, machine, runtime] = [h("div", { class: "stack" }), h("div", { class: "columns" }), h("div")];
const interlocks = h("div", { class: "stack" });
let drawnFrom = "";

/** @param {Status} status */
export function showLiveStatus(status) {
  interlocks.replaceChildren(...(status.interlocks.length ? [interlocksNow(status.interlocks)] : []));
  // A button that is replaced between press and release is not clicked, so neither a new reading nor the mere passing of
  // time redraws the rest.
  const essence = JSON.stringify(status, (key, value) =>
    ["age_ms", "uptime_seconds", "interlocks"].includes(key) ? 0 : value,
  );
  if (essence === drawnFrom) return;
  drawnFrom = essence;
  warnings.replaceChildren(...warningsOf(status));
  machine.replaceChildren(card("Connectors", connectors(status)), card("Runs under way", activeRuns(status)));
  runtime.replaceChildren(runtimeFacts(status));
}

/** @param {Status} status */
function warningsOf({ faults, not_stored, paused, clock_set }) {
  const found = faults.map((fault) => notice("bad", fault));
  if (not_stored) found.push(notice("bad", `${counted(not_stored, "record")} could not be stored.`));
  if (paused) found.push(notice("warn", "Triggers are held until ", code("skillrt resume"), " is run."));
  if (!clock_set)
    found.push(notice("warn", "The clock is not set, so cron and events with an expiry do not run."));
  return found;
}

/** @param {Status} status */
function connectors(status) {
  const rows = status.connectors.map(({ name, class: kind, link, actuator }) => {
    const owner = status.runs.find((run) => run.run_id === actuator?.owner);
    const [tone, label] = ACTUATOR_STATES[actuator?.state ?? ""] ?? ["plain", "Not an actuator"];
    const isOnlySent = actuator?.state === "stopped" && !actuator.confirms;
    const unconfirmed = actuator?.skips_idle_stop ? "Taken to be at rest" : "Stop sent";
    return [
      [h("strong", {}, name), h("small", {}, kind)],
      [badge(tone, isOnlySent ? unconfirmed : label), owner && h("small", {}, `by ${owner.skill_name}`)],
      [
        link.state === "down" ? badge("bad", "Link down") : `Link ${link.state}`,
        link.reason && h("small", {}, link.reason),
      ],
    ];
  });
  return table(["Name", "State", "Link"], rows, "Nothing is wired in connectors.json.");
}

/** @param {Status} status */
function activeRuns(status) {
  const rows = status.runs.map((run) => [
    [h("a", { href: route(["skills", run.skill_name]) }, run.skill_name), h("small", {}, run.source)],
    run.due_in_ms === undefined
      ? [
          `${run.state}${run.lap ? ` lap ${run.lap}` : ""}, since ${moment(Date.now() - run.age_ms)}`,
          run.suspended_by && h("small", {}, badge("warn", `Suspended by ${run.suspended_by}`)),
        ]
      : `repeats: lap ${run.lap} starts in ${duration(run.due_in_ms)}`,
    h("button", { type: "button", onclick: () => post(api("runs", run.run_id, "cancel")) }, "Cancel"),
  ]);
  return table(["Skill", "State", ""], rows, "Nothing is running.");
}

/** @param {Status} status */
function runtimeFacts({ process, ceiling_ms, connectors }) {
  const priority = process.real_time_priority;
  const hasActuators = connectors.some((connector) => connector.actuator);
  return facts([
    ["Ceiling on a run", ceiling_ms === null ? "None" : duration(ceiling_ms)],
    ["Safety thread", priority === null ? "Ordinary scheduling" : `Real time, priority ${priority}`],
    ["Guard", hasActuators && (process.guarded ? "Running" : badge("bad", "Not running"))],
    ["Version", process.version],
  ]);
}

/** @param {Supervisor | null} supervisor */
function supervisorFacts(supervisor) {
  if (!supervisor) {
    return [
      quiet(
        "Off: nobody hears of a failed unattended run. Set ",
        code("SKILLSCRIPT_SUPERVISOR_SKILL"),
        " and restart.",
      ),
    ];
  }
  const { skill, agent, problem, waiting } = supervisor;
  const details = facts([
    ["State", problem ? [badge("bad", "Cannot run"), h("small", {}, problem)] : badge("good", "Watching")],
    ["Handler", h("a", { href: route(["skills", skill]) }, skill)],
    ["Agent", agent],
    ["Alerts waiting", String(waiting)],
  ]);
  return [details, quiet("It is set when the runtime starts, and cannot be changed here.")];
}

/** @param {RunSummary[]} open */
function openEffects(open) {
  const href = open.length === 1 ? route(["runs", open[0].run_id]) : route(["runs"], { show: "open" });
  const headline = h("strong", {}, `${counted(open.length, "run")} left an effect uncertain. `);
  return notice("loud", headline, "Check the machine, then ", h("a", { href }, "reconcile"), ".");
}

/**
 * @type {import("./api.js").Page<{
 *   open: RunSummary[], latest: RunSummary[], stops: import("./latency.js").Stops[], supervisor: Supervisor | null
 * }>}
 */
export const livePage = {
  source: api("overview"),
  draw: ({ open, latest, stops, supervisor }) => [
    open.length > 0 && openEffects(open),
    warnings,
    machine,
    interlocks,
    card("Latest runs", runsTable(latest)),
    stops.length > 0 && card("Stop latency", stops.map(latencyPlot)),
    h("div", { class: "columns" }, card("Supervisor", supervisorFacts(supervisor)), card("Runtime", runtime)),
  ],
};
