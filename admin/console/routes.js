// The picture of the routes.

import { address, arrange, between, byId, control, count, element, kept, setText, show } from "./dom.js";

/** @import { Report, Route } from "./api.js" */

const samples = 60;
const tones = ["bad", "warn", "idle", "good"];

/** @param {string} state */
export function toneOf(state) {
  if (state === "running") return "good";
  if (state === "paused") return "warn";
  return ["starting", "standby"].includes(state) ? "idle" : "bad";
}

/** @param {string} state */
export const nameOf = (state) => state.replace("_", " ");

/** @param {string} port ENDPOINT:ADDRESS */
function nodeOf(port) {
  const [endpoint = ""] = port.split(":", 1);
  const node = element("span", "node mono clip", element("b", "", endpoint), port.slice(endpoint.length));
  node.title = port;
  return node;
}

class Row {
  /** @type {number[]} Messages delivered a second. */
  rates = [];
  /** @type {{time: number, delivered: number} | undefined} */
  last;
  state = element("span", "pill");
  since = element("span", "muted grow clip");
  rate = element("span", "pill");
  queued = element("span", "pill warn");
  dead = element("span", "pill bad");
  cause = element("p", "cause clip");
  line = document.createElementNS("http://www.w3.org/2000/svg", "polyline");

  /** @param {Route} route */
  constructor(route) {
    const spark = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    spark.setAttribute("class", "spark");
    spark.setAttribute("viewBox", `0 -1 ${samples} 22`);
    spark.setAttribute("preserveAspectRatio", "none");
    spark.ariaHidden = "true";
    spark.append(this.line);
    this.link = element(
      "a",
      "",
      element("div", "bar", element("strong", "clip", route.name), this.state, this.since, this.dead, spark),
      element("div", "flow", nodeOf(route.from), element("div", "wire", this.queued, this.rate), element("div", "", ...route.to.map(nodeOf))),
      this.cause,
    );
    this.link.href = address("routes", route.name);
  }

  /**
   * @param {Route} route
   * @param {string} now
   */
  sample(route, now) {
    const next = { time: Date.parse(now), delivered: route.counts.delivered ?? 0 };
    // A report that a click asked for comes too soon after the last to give a rate.
    if (this.last && Math.abs(next.time - this.last.time) < 500) return;
    if (this.last) this.rates.push(Math.max(0, ((next.delivered - this.last.delivered) * 1000) / (next.time - this.last.time)));
    this.last = next;
    this.rates = this.rates.slice(-samples);
    const top = Math.max(1, ...this.rates);
    const step = samples / Math.max(1, this.rates.length - 1);
    this.line.setAttribute("points", this.rates.map((rate, i) => `${i * step},${20 - (20 * rate) / top}`).join(" "));
  }

  /**
   * @param {Route} route
   * @param {string} now
   */
  update(route, now) {
    this.sample(route, now);
    const rate = this.rates.at(-1);
    this.link.className = toneOf(route.state);
    setText(this.state, nameOf(route.state));
    setText(this.since, `for ${between(route.since, now)}`);
    setText(this.rate, rate === undefined ? "…/s" : `${count(Math.round(rate))}/s`);
    show(this.queued, route.queued ? `${count(route.queued)} on disk` : "");
    show(this.dead, route.counts.dead_letters ? `${count(route.counts.dead_letters)} dead-lettered` : "");
    show(this.cause, route.cause);
  }
}

/** @type {Map<string, Row>} */
const rows = new Map();

/** @param {Route} route A reload may change what a name stands for. */
const keyOf = (route) => [route.name, route.from, ...route.to].join("\n");

/**
 * Returns the routes with those in trouble first.
 * @param {Report} report
 */
export const worstFirst = (report) => report.routes.toSorted((a, b) => tones.indexOf(toneOf(a.state)) - tones.indexOf(toneOf(b.state)));

/**
 * @param {Report} report
 * @param {string} chosen
 */
export function drawRoutes(report, chosen) {
  const present = new Set(report.routes.map(keyOf));
  for (const key of rows.keys()) if (!present.has(key)) rows.delete(key);
  const wanted = control("filter").value.trim().toLowerCase();
  const links = [];
  /** @type {Map<string, number>} */
  const tally = new Map();
  for (const route of worstFirst(report)) {
    const row = kept(rows, keyOf(route), () => new Row(route));
    row.update(route, report.time);
    row.link.ariaCurrent = String(route.name === chosen);
    tally.set(route.state, (tally.get(route.state) ?? 0) + 1);
    if (`${keyOf(route)}\n${nameOf(route.state)}`.toLowerCase().includes(wanted)) links.push(row.link);
  }
  arrange(byId("route-list"), links);
  byId("no-routes").hidden = links.length > 0;
  byId("tally").replaceChildren(...[...tally].map(([state, n]) => element("span", `pill ${toneOf(state)}`, `${n} ${nameOf(state)}`)));
}
