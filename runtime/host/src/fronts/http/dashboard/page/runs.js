// The list of runs, and the triggers that started none.

import { api } from "./api.js";
import { badge, card, chip, h, message, route, table } from "./dom.js";
import { duration, moment } from "./format.js";

/** @typedef {import("./api.js").RunSummary} RunSummary */
/** @typedef {{skill_name: string, trigger: import("./api.js").Trigger, state: string, reason: string}} Refused */

/** @param {RunSummary} run */
export function outcomeBadge({ outcome, reconciled }) {
  if (outcome === "uncertain-effects")
    return reconciled ? badge("plain", "Reconciled") : badge("loud", "Uncertain effect");
  if (outcome === "deadline-exceeded") return badge("warn", "Cut at deadline");
  return outcome === "errored" ? badge("bad", "Errored") : badge("good", "Clean");
}

/** @param {import("./api.js").Trigger} trigger */
export function triggerText({ source, name }) {
  return name ? `${source}: ${name}` : source;
}

/** @param {RunSummary[]} runs */
export function runsTable(runs) {
  const rows = runs.map((run) => [
    h("a", { href: route(["runs", run.run_id]) }, run.skill_name),
    outcomeBadge(run),
    moment(run.fired_at_ms),
    triggerText(run.trigger),
    duration(run.duration_ms),
    run.uncertain.join(", ") || (run.outcome === "errored" && run.error),
  ]);
  return table(["Skill", "Outcome", "Fired", "Trigger", "Took", "Cause"], rows, "No runs.");
}

/** @param {Refused[]} refused */
function refusedTable(refused) {
  const rows = refused.map(({ skill_name, trigger, state, reason }) => [
    [triggerText(trigger), h("small", {}, skill_name)],
    badge(state === "skipped" ? "plain" : "warn", state),
    message(reason),
    moment(trigger.fired_at_ms),
  ]);
  return table(["Trigger", "Fate", "Reason", "Fired"], rows, "");
}

/**
 * @param {URLSearchParams} query
 * @returns {import("./api.js").Page<{runs: RunSummary[], older: string | null, refused: Refused[]}>}
 */
export function runsPage(query) {
  const [skill, show] = [query.get("skill"), query.get("show")];
  /** @type {[string | null, string][]} */
  const filters = [
    [null, "All"],
    ["failed", "Not clean"],
    ["open", "To reconcile"],
  ];
  return {
    source: `${api("runs")}?${query}`,
    draw: ({ runs, older, refused }) => [
      h("h1", {}, skill ? `Runs of ${skill}` : "Runs"),
      h(
        "div",
        { class: "chips" },
        filters.map(([value, text]) => chip(route(["runs"], { skill, show: value }), text, show === value)),
      ),
      h("section", { class: "card" }, runsTable(runs)),
      older &&
        h(
          "div",
          { class: "chips" },
          chip(route(["runs"], { skill, show, before: older }), "Older runs", false),
        ),
      refused.length > 0 && card("Triggers that started no run", refusedTable(refused)),
    ],
  };
}
