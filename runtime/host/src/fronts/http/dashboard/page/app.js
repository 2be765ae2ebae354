// Shows the page that the address names, and keeps it up to date.

import { api, explain, request } from "./api.js";
import { approvalsPage } from "./approval.js";
import { find, h, notice } from "./dom.js";
import { showContactLost, showStatus } from "./header.js";
import { livePage, showLiveStatus } from "./live.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { skillPage } from "./skill.js";
import { skillsPage } from "./skills.js";

/** The runtime reports every second, so a longer silence means that what is shown cannot be trusted. */
const SILENCE_MS = 3500;
/** Lists are fetched again this long after a change, by when its trace has been stored. */
const REFRESH_DELAY_MS = 500;

const main = find("main");
/** What `main` was last drawn from. */
let shown = { address: "", text: "" };
/** @type {EventSource | undefined} */
let reports;
let silenceTimer = 0;
let refreshTimer = 0;
/** How many pages are on their way. A slow runtime is not asked again meanwhile. */
let fetching = 0;

/** @returns {[string, import("./api.js").Page<any>]} The name of its tab, and the page. */
function currentPage() {
  const address = new URL(location.hash.slice(1) || "/", location.origin);
  const [, tab, item] = address.pathname.split("/").map(decodeURIComponent);
  if (tab === "skills") return [tab, item ? skillPage(item) : skillsPage(address.searchParams)];
  if (tab === "runs") return [tab, item ? runPage(item) : runsPage(address.searchParams)];
  if (tab === "approvals") return [tab, item ? skillPage(item) : approvalsPage];
  return ["live", livePage];
}

async function draw() {
  const [address, [tab, page]] = [location.href, currentPage()];
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${tab}` ? "page" : null;
  }
  fetching += 1;
  const answer = await request(page.source).catch((error) => ({ failure: explain(error) }));
  fetching -= 1;
  const text = typeof answer === "string" ? answer : "";
  const isSamePage = address === shown.address;
  if (address !== location.href || (isSamePage && (!text || text === shown.text))) return;
  const content =
    typeof answer === "string" ? page.draw(JSON.parse(answer)) : [notice("bad", answer.failure)];
  main.replaceChildren(h("div", { class: "page" }, ...content));
  if (!isSamePage) scrollTo(0, 0);
  shown = { address, text };
}

function refreshSoon() {
  refreshTimer ||= setTimeout(() => {
    refreshTimer = 0;
    if (fetching) refreshSoon();
    else if (!shown.text || !currentPage()[1].holdsStill) draw();
  }, REFRESH_DELAY_MS);
}

/** A hidden tab lets go of its connection: a browser has only six for a host, and the e-stop needs one. */
function follow() {
  reports?.close();
  clearTimeout(silenceTimer);
  if (document.hidden) return;
  expectReport();
  reports = new EventSource(api("live"));
  reports.onmessage = (message) => {
    /** @type {{status: import("./api.js").Status, changed: boolean}} */
    const { status, changed } = JSON.parse(message.data);
    expectReport();
    showStatus(status);
    showLiveStatus(status);
    if (changed) refreshSoon();
  };
}

function expectReport() {
  clearTimeout(silenceTimer);
  silenceTimer = setTimeout(() => {
    showContactLost();
    follow();
  }, SILENCE_MS);
}

// The token has become a cookie by now, and need not stay in the address bar or the history.
history.replaceState(null, "", location.pathname + location.hash);
addEventListener("hashchange", draw);
addEventListener("edited", draw);
document.addEventListener("visibilitychange", follow);
follow();
draw();
