// The chosen route: why it is as it is, its figures, and the message at which it stands.

import { run, session } from "./api.js";
import { address, arrange, between, byId, causeOf, count, duration, element, kept, setText, show } from "./dom.js";
import { messageOf } from "./message.js";
import { nameOf, toneOf } from "./routes.js";
import { aimTap } from "./tap.js";

/** @import { Report, Route } from "./api.js" */

/** @type {Route | undefined} */
let current;
/** Changes whenever the route may have come to stand at another message. */
let standing = "";
/** @type {Map<string, HTMLAnchorElement>} */
const queueLinks = new Map();

/** @param {Route} route */
function figuresOf(route) {
  const always = ["received", "delivered"];
  const figures = [["in flight", count(route.in_flight)]];
  if (route.waiting_seconds >= 1) figures.push(["oldest in flight", duration(route.waiting_seconds)]);
  if (route.lag !== undefined) figures.push(["lag", count(route.lag)]);
  if (route.stores || route.queued) figures.push(["on disk", count(route.queued)]);
  for (const [name, n] of Object.entries(route.counts)) {
    if (n > 0 || always.includes(name)) figures.push([name.replaceAll("_", " "), count(n)]);
  }
  return figures.map(([name = "", value = ""]) => element("div", "", element("dt", "", name), element("dd", "", value)));
}

/** @param {string} queue */
const linkTo = (queue) => kept(queueLinks, queue, () => Object.assign(element("a", "clip", `Browse ${queue}`), { href: address("queues", queue) }));

/**
 * @param {Route} route
 * @param {Report} report
 */
function queuesOf(route, report) {
  const names = [...(route.queues ?? []), route.dead_letter?.match(/^local:(.*)/)?.[1]];
  const links = (report.queues ?? []).filter((q) => q.messages > 0 && names.includes(q.name)).map((q) => linkTo(q.name));
  const onBroker = route.dead_letter && !route.dead_letter.startsWith("local:");
  return onBroker ? [...links, element("span", "muted clip", `Dead letters go to ${route.dead_letter}`)] : links;
}

async function showStuck() {
  const asked = standing;
  if (!current?.stuck) return;
  let content;
  try {
    const [line = "{}"] = await run({ Name: "stuck", Subject: current.name, View: true });
    content = messageOf(JSON.parse(line));
  } catch (error) {
    content = element("p", "muted", causeOf(error));
  }
  if (asked === standing) byId("stuck-message").replaceChildren(content);
}

/**
 * @param {Report} report
 * @param {string} chosen
 */
export function drawRoute(report, chosen) {
  const route = report.routes.find((r) => r.name === chosen);
  if (route?.name !== current?.name) {
    aimTap(route?.name ?? "");
    show(byId("route-error"), "");
  }
  current = route;
  byId("route").hidden = !route;
  if (!route) return;
  const tone = toneOf(route.state);
  setText(byId("route-name"), route.name);
  show(byId("route-state"), nameOf(route.state), `pill ${tone}`);
  setText(byId("route-since"), `for ${between(route.since, report.time)}`);
  byId("route-since").title = `since ${new Date(route.since).toLocaleString()}`;
  show(byId("route-cause"), route.cause, `notice ${tone}`);
  setText(byId("pause"), route.state === "paused" ? "Resume" : "Pause");
  byId("route-figures").replaceChildren(...figuresOf(route));
  arrange(byId("route-links"), queuesOf(route, report));
  byId("stuck").hidden = !route.stuck;
  const now = [route.name, route.stuck, route.since, route.counts.delivered, route.counts.dead_letters].join();
  if (now !== standing) {
    standing = now;
    byId("stuck-message").replaceChildren();
    void showStuck();
  }
}

byId("stuck-again").addEventListener("click", () => void showStuck());

byId("pause").addEventListener("click", async () => {
  if (!current) return;
  try {
    await run({ Name: current.state === "paused" ? "resume" : "pause", Subject: current.name });
    show(byId("route-error"), "");
  } catch (error) {
    show(byId("route-error"), causeOf(error));
  }
  session.dispatchEvent(new Event("changed"));
});
