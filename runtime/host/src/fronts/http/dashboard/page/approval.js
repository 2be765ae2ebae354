// The approval queue, and the form that asks for the passcode when the runtime wants it.

import { Refusal, api, explain, post } from "./api.js";
import { card, code, h, message, quiet, route, table } from "./dom.js";
import { moment } from "./format.js";
import { stateBadge } from "./skills.js";

/** @typedef {import("./api.js").SkillSummary} SkillSummary */

/** @param {SkillSummary} skill */
export function awaitsApproval({ state }) {
  return state === "draft" || state === "unsigned";
}

/**
 * A form for something that only an operator may do. The page is drawn again once it is done.
 * @param {string} verb
 * @param {() => Promise<unknown>} act
 * @param {...HTMLElement} fields
 */
export function operatorForm(verb, act, ...fields) {
  const passcode = h("input", { type: "password", name: "passcode", autocomplete: "current-password" });
  const asking = h("label", { hidden: true }, "Passcode", passcode);
  const failure = h("p", { class: "failure", role: "alert" });
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    try {
      if (passcode.value) await post("unlock", { passcode: passcode.value });
      await act();
      dispatchEvent(new Event("edited"));
    } catch (error) {
      const needsPasscode = error instanceof Refusal && error.needsPasscode;
      failure.textContent = needsPasscode ? "" : explain(error);
      passcode.value = "";
      if (needsPasscode) asking.hidden = false;
      passcode.focus();
    }
  };
  return h("form", { onsubmit }, fields, asking, h("button", { class: "primary" }, verb), failure);
}

/** @param {import("./skill.js").Skill} skill */
export function approvalCard({ summary: { name, state, problem }, can_sign, content_hash }) {
  const why = state === "unsigned" && h("p", {}, message(`It cannot run: ${problem}`));
  if (!can_sign) {
    return card(
      "Approval",
      why,
      h("p", {}, "Run ", code(`skillrt approve ${name}`), " on the controller."),
      quiet(
        "Signing here needs secured mode, the private key and ",
        code("SKILLSCRIPT_APPROVAL_PASSCODE"),
        ".",
      ),
    );
  }
  return card(
    "Approval",
    why,
    h("p", {}, "This signs exactly the source above, and its triggers start at once."),
    operatorForm("Approve and sign", () => post("approve", { name, content_hash })),
  );
}

/** @type {import("./api.js").Page<{skills: SkillSummary[]}>} */
export const approvalsPage = {
  source: api("skills"),
  draw: ({ skills }) => {
    const rows = skills
      .filter(awaitsApproval)
      .map((skill) => [
        [h("a", { href: route(["approvals", skill.name]) }, skill.name), h("small", {}, skill.description)],
        stateBadge(skill),
        skill.author,
        moment(skill.updated_at_ms),
      ]);
    const queue = table(["Skill", "Status", "Author", "Changed"], rows, "Nothing waits for approval.");
    return [h("h1", {}, "Approvals"), h("section", { class: "card" }, queue)];
  },
};
