// One skill: its health, what it can move, what starts it, and its source.

import { api } from "./api.js";
import { approvalCard, awaitsApproval } from "./approval.js";
import { badge, card, code, facts, h, notice, quiet, route, table } from "./dom.js";
import { duration, moment } from "./format.js";
import { interlocksOfSkill } from "./interlocks.js";
import { runsTable } from "./runs.js";
import { stateBadge, tagChips } from "./skills.js";

/**
 * @typedef {object} Review
 * @property {{connector: string, op: string, skill: string, hold_ms: number}[]} commands
 * @property {import("./interlocks.js").Rule[]} interlocks
 * @property {string[]} without_interlock
 * @property {boolean} runs_any_skill
 * @property {number | null} longest_run_ms
 * @property {boolean} bound_by_ceiling
 * @property {number | null} repeat_ms
 * @property {string[]} retries
 * @property {string[]} state_written
 * @property {number} priority
 * @property {string[]} triggers
 * @property {string[]} children
 * @property {string[]} inputs
 * @property {string[]} services
 * @property {string[]} programs
 * @property {string[]} files_written
 * @property {string[]} secrets
 *
 * @typedef {object} Skill
 * @property {import("./api.js").SkillSummary} summary
 * @property {Review} review
 * @property {{source: string, name: string, enabled: boolean, declarative: boolean}[]} triggers
 * @property {import("./api.js").RunSummary[]} runs
 * @property {boolean} can_sign
 * @property {string} source
 * @property {string} content_hash
 */

/** @param {import("./api.js").SkillSummary} summary */
function healthCounts({ health }) {
  /** @type {[string, number | undefined, string][]} */
  const counts = [
    ["Runs (24h)", health?.fireCount, ""],
    ["Errored", health?.errorCount, "bad"],
    ["Cut at deadline", health?.deadlineExceededCount, "warn"],
    ["Uncertain effect", health?.uncertainEffectCount, "loud"],
  ];
  return h(
    "div",
    { class: "counts" },
    counts.map(([label, count = 0, tone]) =>
      h("div", { class: count > 0 && tone }, h("strong", {}, count), label),
    ),
  );
}

/** @param {Skill} skill */
function reach({ summary, review }) {
  const commands = review.commands.map(({ connector, op, skill, hold_ms }) =>
    h(
      "li",
      {},
      code(`${connector}.${op}`),
      skill !== summary.name && ` in ${skill}`,
      hold_ms > 0 && `, and for ${duration(hold_ms)} after the run`,
    ),
  );
  const longest = review.longest_run_ms;
  const names = (/** @type {string[]} */ list) => list.join(", ");
  return [
    review.runs_any_skill &&
      notice("warn", "It picks a child skill while it runs, so it can do whatever any approved skill can."),
    commands.length ? h("ul", {}, commands) : quiet("It commands no actuator."),
    facts([
      [
        "Longest run",
        longest === null ? "No limit" : duration(longest) + (review.bound_by_ceiling ? " (the ceiling)" : ""),
      ],
      ["Repeats", review.repeat_ms !== null && `${duration(review.repeat_ms)} after each clean run, until stopped`],
      ["Priority", review.priority !== 0 && review.priority],
      ["Inputs", names(review.inputs)],
      ["Runs skills", names(review.children)],
      ["Retries", names(review.retries)],
      ["Calls", names(review.services)],
      ["Starts programs", names(review.programs)],
      ["Writes files", names(review.files_written)],
      ["Writes state", names(review.state_written)],
      ["Uses secrets", names(review.secrets)],
    ]),
  ];
}

/** @param {Skill} skill A draft's own triggers are not in force, yet its approval would start them. */
function triggersTable({ summary, review, triggers }) {
  const pending = awaitsApproval(summary) ? review.triggers : [];
  const rows = [
    ...pending.map((text) => [code(text), badge("info", "Once approved")]),
    ...triggers
      .filter((it) => !(pending.length && it.declarative))
      .map((it) => [
        code(`${it.source}: ${it.name}`),
        it.enabled ? badge("good", "On") : badge("plain", "Off"),
      ]),
  ];
  return table(["Trigger", "State"], rows, "Nothing starts it by itself.");
}

/** @param {string} source */
function listing(source) {
  return h(
    "pre",
    { class: "source" },
    source
      .trimEnd()
      .split(/\r?\n/)
      .map((line) => h("span", {}, `${line}\n`)),
  );
}

/** @param {string} name @returns {import("./api.js").Page<Skill>} */
export function skillPage(name) {
  return {
    source: api("skills", name),
    holdsStill: true,
    draw: (skill) => {
      const { description, tags, version, author, updated_at_ms } = skill.summary;
      return [
        h("h1", {}, name, stateBadge(skill.summary)),
        description && h("p", {}, description),
        tags.length > 0 && h("div", { class: "chips" }, tagChips(tags)),
        healthCounts(skill.summary),
        h(
          "div",
          { class: "columns" },
          card("What it can move", reach(skill)),
          card("Triggers", triggersTable(skill)),
        ),
        interlocksOfSkill(skill.review),
        card(
          "Source",
          listing(skill.source),
          quiet(`Version ${version}, changed ${moment(updated_at_ms)}`, author && `, written by ${author}`),
        ),
        awaitsApproval(skill.summary) && approvalCard(skill),
        skill.runs.length > 0 &&
          card(
            "Latest runs",
            runsTable(skill.runs),
            h("p", {}, h("a", { href: route(["runs"], { skill: name }) }, "All its runs")),
          ),
      ];
    },
  };
}
