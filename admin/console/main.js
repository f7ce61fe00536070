// Signing in, the two pages, and the status that feeds them once a second.

import { run, session, signedIn, signIn, signOut } from "./api.js";
import { between, byId, causeOf, control, setText, show } from "./dom.js";
import { drawQueues, waitingFirst } from "./queues.js";
import { drawRoute } from "./route.js";
import { drawRoutes, worstFirst } from "./routes.js";
import { aimTap } from "./tap.js";

/** @import { Report } from "./api.js" */

const pollEvery = 1000;
const patience = 5000;
/** @type {Report | undefined} */
let report;
let polling = false;
const chosen = { routes: "", queues: "" };

const currentPage = () => (location.hash.startsWith("#queues") ? "queues" : "routes");

/** Returns the route or queue that the address names, if any. */
function named() {
  try {
    return decodeURIComponent(location.hash.split("/")[1] ?? "");
  } catch {
    return "";
  }
}

function draw() {
  if (!report) return;
  const page = currentPage();
  const present = (page === "routes" ? worstFirst(report) : waitingFirst(report)).map((item) => item.name);
  chosen[page] = [named(), chosen[page]].find((name) => present.includes(name)) ?? present[0] ?? "";
  for (const name of ["routes", "queues"]) {
    byId(name).hidden = name !== page;
    byId(`${name}-link`).ariaCurrent = String(name === page);
  }
  const name = [report.name, report.instance].filter(Boolean).join(" / ");
  document.title = `${name} · crossmq`;
  setText(byId("name"), name);
  show(byId("ready"), report.ready ? "ready" : "not ready", `pill ${report.ready ? "good" : "bad"}`);
  const { reload, disk_error: diskError } = report;
  show(byId("reload"), reload?.error && `The reload ${between(reload.time, report.time)} ago failed: ${reload.error}`);
  show(byId("disk"), diskError && `The disk takes no messages: ${diskError}`);
  drawRoutes(report, chosen.routes);
  drawRoute(report, chosen.routes);
  drawQueues(report, page === "queues" ? chosen.queues : "");
}

async function poll() {
  if (polling || !signedIn()) return;
  polling = true;
  let failure = "";
  try {
    const [line = ""] = await run({ Name: "status", JSON: true }, AbortSignal.timeout(patience));
    report = JSON.parse(line);
  } catch (error) {
    failure = `The bridge does not answer (${causeOf(error)}).`;
  }
  polling = false;
  if (!signedIn()) return;
  if (!report) return askForToken(failure);
  byId("login").hidden = true;
  byId("app").hidden = false;
  byId("app").classList.toggle("stale", failure !== "");
  show(byId("offline"), failure && `${failure} This is how things stood at ${new Date(report.time).toLocaleTimeString()}.`);
  if (failure) show(byId("ready"), "no answer", "pill bad");
  else draw();
}

/** @param {string} why */
function askForToken(why) {
  aimTap(chosen.routes);
  byId("app").hidden = true;
  byId("login").hidden = false;
  setText(byId("login-error"), why);
  byId("token").focus();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const target = /** @type {HTMLElement} */ (event.target);
  const page = byId(currentPage());
  let next;
  if (event.key === "/" && !target.matches("input, select")) {
    next = byId("filter");
  } else if (event.key === "Escape" && page.lastElementChild?.contains(target)) {
    next = page.querySelector('.list > [aria-current="true"]');
  } else if (event.key === "ArrowDown" && target.id === "filter") {
    next = page.querySelector(".list > a");
  } else if (event.key === "ArrowDown" && target.matches(".list > a")) {
    next = target.nextElementSibling;
  } else if (event.key === "ArrowUp" && target.matches(".list > a")) {
    next = target.previousElementSibling;
  }
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
}

/** @param {MouseEvent} event */
function onChoice(event) {
  const link = /** @type {HTMLElement} */ (event.target).closest(".list > a");
  if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  location.hash = link.hash;
  draw();
  byId(currentPage()).querySelector("h2")?.focus();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(control("token").value.trim());
  control("token").value = "";
  void poll();
});
byId("logout").addEventListener("click", () => {
  signOut();
  location.reload();
});
session.addEventListener("refused", () => {
  signOut();
  askForToken("The bridge does not take that token.");
});
session.addEventListener("changed", () => void poll());
byId("filter").addEventListener("input", draw);
addEventListener("hashchange", draw);
addEventListener("keydown", onKey);
addEventListener("click", onChoice);
setInterval(() => document.hidden || void poll(), pollEvery);

if (signedIn()) void poll();
else askForToken("");
