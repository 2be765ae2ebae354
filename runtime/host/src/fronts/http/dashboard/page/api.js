// The runtime's answers, and the calls that fetch them.

/**
 * @typedef {object} Status
 * @property {{version: string, real_time_priority: number | null, guarded: boolean}} process
 * @property {number | null} ceiling_ms
 * @property {boolean} estop
 * @property {boolean} paused
 * @property {boolean} clock_set
 * @property {{run_id: string, skill_name: string, source: string, state: string, age_ms: number, lap?: number,
 *   due_in_ms?: number, suspended_by?: string}[]} runs
 * @property {Connector[]} connectors
 * @property {import("./interlocks.js").Interlock[]} interlocks
 * @property {string[]} faults
 * @property {number} not_stored
 *
 * @typedef {object} Connector
 * @property {string} name
 * @property {string} class
 * @property {{state: string, reason?: string}} link
 * @property {{state: string, owner: string | null, confirms: boolean, skips_idle_stop?: boolean}} [actuator]
 *
 * @typedef {{source: string, name: string, fired_at_ms: number}} Trigger
 *
 * @typedef {object} RunSummary
 * @property {string} run_id
 * @property {string} skill_name
 * @property {Trigger} trigger
 * @property {number} fired_at_ms
 * @property {number} duration_ms
 * @property {"clean" | "errored" | "deadline-exceeded" | "uncertain-effects"} outcome
 * @property {string | null} error
 * @property {string[]} uncertain
 * @property {boolean} reconciled
 *
 * @typedef {object} SkillSummary
 * @property {string} name
 * @property {string | null} description
 * @property {string[]} tags
 * @property {"approved" | "draft" | "unsigned" | "broken" | "disabled" | "unreadable"} state
 * @property {string | null} problem
 * @property {string} version
 * @property {string | null} author
 * @property {number} updated_at_ms
 * @property {Record<"fireCount" | "errorCount" | "deadlineExceededCount" | "uncertainEffectCount", number> | null} health
 */

/**
 * @template T
 * @typedef {object} Page
 * @property {string} source The path of its data.
 * @property {(data: T) => import("./dom.js").Child[]} draw
 * @property {boolean} [holdsStill] Whether it must not change while it is being read.
 */

/** The runtime said no. */
export class Refusal extends Error {
  /** @param {Response} response @param {string} text */
  constructor(response, text) {
    const body = response.headers.get("content-type") === "application/json" ? JSON.parse(text) : {};
    super(body.reason ?? body.error ?? (text || response.statusText));
    /** @type {boolean} */
    this.needsPasscode = body.needs_passcode === true;
  }
}

/**
 * Returns the text of the answer. Paths are relative, so that the page works behind a proxy's prefix.
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function request(path, options) {
  const response = await fetch(path, options);
  const text = await response.text();
  if (!response.ok) throw new Refusal(response, text);
  return text;
}

/** @param {string} path @param {object} body */
export async function post(path, body = {}) {
  return request(path, { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(10_000) });
}

/** @param {...string} segments */
export function api(...segments) {
  return `api/v1/${segments.map(encodeURIComponent).join("/")}`;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : "The runtime did not answer.";
}
