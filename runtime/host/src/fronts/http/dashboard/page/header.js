// What is in view on every page: the machine's state in a few words, and the e-stop.
//
// No page may open a modal dialog, which would put the e-stop out of reach.

import { Refusal, api, post } from "./api.js";
import { code, find, h } from "./dom.js";
import { counted, moment } from "./format.js";

/** @typedef {import("./api.js").Status} Status */

const [state, alarm] = [find("#state"), find("#alarm")];
let lastContactMs = 0;
/** Why the last press of the e-stop failed. It stays in view until a press succeeds. */
let estopFailure = "";

/** @param {Status} status @param {...string} states */
function actuatorsIn(status, ...states) {
  return status.connectors
    .filter((it) => states.includes(it.actuator?.state ?? ""))
    .map((it) => it.name)
    .join(", ");
}

/** @param {Status} status @returns {[import("./dom.js").Tone, string]} The gravest thing that is true. */
function summarize(status) {
  const [faulted, unknown] = [actuatorsIn(status, "faulted"), actuatorsIn(status, "unknown")];
  const moving = actuatorsIn(status, "armed", "held", "stopping");
  if (faulted) return ["loud", `May be moving: ${faulted}`];
  if (moving) return ["info", `Moving: ${moving}`];
  if (status.estop) return ["bad", "E-stop engaged"];
  if (unknown) return ["warn", `No link: ${unknown}`];
  // A suspended run moves the machine again by itself, so this must not pass for rest.
  const suspended = status.runs.find((run) => run.suspended_by);
  if (suspended) return ["warn", `Waiting to move: ${suspended.suspended_by}`];
  const blocking = status.interlocks.filter((it) => it.state !== "clear").map((it) => it.name);
  if (blocking.length) return ["warn", `Blocked by ${blocking.join(", ")}`];
  if (status.paused) return ["warn", "Paused"];
  const kept = actuatorsIn(status, "kept");
  if (actuatorsIn(status, "stopped")) return ["good", kept ? `Stopped; left as it is: ${kept}` : "All stopped"];
  return ["plain", status.runs.length ? `${counted(status.runs.length, "run")} under way` : "Idle"];
}

/** @param {import("./dom.js").Tone} tone @param {string} summary @param {(string | Node)[]} warning */
function show(tone, summary, warning) {
  const message = h("span", {}, estopFailure || warning);
  // A screen reader announces every change, so what is unchanged is left alone.
  if (state.textContent !== summary) state.textContent = summary;
  if (alarm.textContent !== message.textContent) alarm.replaceChildren(message);
  state.className = tone;
  alarm.hidden = !message.textContent;
  document.title = `${summary} · skillrt`;
}

/** @param {Status} status */
export function showStatus(status) {
  lastContactMs = Date.now();
  document.body.classList.remove("stale");
  const latched = [
    "No skill can move the machine until ",
    code("skillrt estop --release"),
    " is run on the controller.",
  ];
  const unconfirmed = ["A stop was not confirmed. Keep clear, and use the hard-wired emergency stop."];
  show(...summarize(status), actuatorsIn(status, "faulted") ? unconfirmed : status.estop ? latched : []);
}

export function showContactLost() {
  document.body.classList.add("stale");
  const since = lastContactMs ? ` since ${moment(lastContactMs)}` : "";
  show("warn", "No contact", [`No contact with the runtime${since}. The machine may be moving.`]);
}

find("#estop").addEventListener("click", async () => {
  try {
    const status = JSON.parse(await post(api("estop")));
    estopFailure = "";
    showStatus(status);
  } catch (error) {
    const cause = error instanceof Refusal ? error.message : "the runtime did not answer";
    estopFailure = `Use the hard-wired emergency stop. This one failed at ${moment(Date.now())}: ${cause}`;
    show("loud", "E-stop failed", []);
  }
});
