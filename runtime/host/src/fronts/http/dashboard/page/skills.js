// The list of skills, with a day's health.

import { api } from "./api.js";
import { badge, chip, h, route, table } from "./dom.js";
import { counted } from "./format.js";

/** @typedef {import("./api.js").SkillSummary} SkillSummary */

/** @type {Record<SkillSummary["state"], [import("./dom.js").Tone, string]>} */
const STATES = {
  approved: ["good", "Approved"],
  draft: ["info", "Draft"],
  broken: ["bad", "Cannot run"],
  unsigned: ["warn", "Needs a signature"],
  disabled: ["plain", "Disabled"],
  unreadable: ["bad", "Unreadable"],
};

/** @param {SkillSummary} skill */
export function stateBadge(skill) {
  return badge(...STATES[skill.state]);
}

/** @param {string[]} tags @param {string | null} chosen */
export function tagChips(tags, chosen = null) {
  return tags.map((tag) => chip(route(["skills"], { tag }), tag, tag === chosen));
}

/** @param {SkillSummary} skill The gravest flag comes first. */
function healthFlags({ health }) {
  if (!health) return h("span", { class: "quiet" }, "No runs");
  const flags = [
    health.uncertainEffectCount > 0 && badge("loud", `${health.uncertainEffectCount} uncertain`),
    health.deadlineExceededCount > 0 && badge("warn", `${health.deadlineExceededCount} deadline`),
    health.errorCount > 0 && badge("bad", `${health.errorCount} errored`),
  ].filter(Boolean);
  const total = h(
    "span",
    { class: "quiet" },
    `${flags.length ? "of " : ""}${counted(health.fireCount, "run")}`,
  );
  return h("div", { class: "chips" }, flags.length ? flags : badge("good", "Clean"), total);
}

/**
 * @param {URLSearchParams} query
 * @returns {import("./api.js").Page<{skills: SkillSummary[]}>}
 */
export function skillsPage(query) {
  const tag = query.get("tag");
  return {
    source: api("skills"),
    draw: ({ skills }) => {
      const tags = [...new Set(skills.flatMap((skill) => skill.tags))].sort();
      const rows = skills
        .filter((skill) => !tag || skill.tags.includes(tag))
        .map((skill) => [
          [
            h("a", { href: route(["skills", skill.name]) }, skill.name),
            h("small", {}, ["unreadable", "broken"].includes(skill.state) ? skill.problem : skill.description),
          ],
          stateBadge(skill),
          healthFlags(skill),
          h("span", { class: "quiet" }, skill.tags.join(", ")),
        ]);
      return [
        h("h1", {}, "Skills"),
        tags.length > 0 &&
          h("div", { class: "chips" }, chip(route(["skills"]), "All", !tag), tagChips(tags, tag)),
        h(
          "section",
          { class: "card" },
          table(["Skill", "Status", "Health (24h)", "Tags"], rows, "No skills."),
        ),
      ];
    },
  };
}
