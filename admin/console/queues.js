// Disk queues, and the dead letters in them.

import { run, session, stream } from "./api.js";
import { address, arrange, between, byId, causeOf, control, count, element, kept, setText, show } from "./dom.js";
import { entryOf } from "./message.js";

/** @import { Queue, Report, Shown } from "./api.js" */

const pageSize = 25;
const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
/** @type {Map<string, {link: HTMLAnchorElement, depth: HTMLElement, note: HTMLElement}>} */
const rows = new Map();
/** @type {Queue | undefined} */
let current;
/** @type {number[]} The last id before each page that led to this one. */
let pages = [];
let lastShown = 0;
let browsing = new AbortController();

/**
 * Returns the queues that wait for an operator first.
 * @param {Report} report
 */
export function waitingFirst(report) {
  const rank = (/** @type {Queue} */ q) => (q.messages ? 0 : 2) + (q.delivering ? 1 : 0);
  return (report.queues ?? []).toSorted((a, b) => rank(a) - rank(b));
}

/** @param {string} name */
function rowOf(name) {
  const [depth, note] = [element("span", "pill"), element("p", "cause")];
  const link = element("a", "", element("div", "bar", element("strong", "grow clip", name), depth), note);
  link.href = address("queues", name);
  link.title = name;
  return { link, depth, note };
}

/**
 * @param {Queue} queue
 * @param {string} now
 */
function noteOn(queue, now) {
  const age = queue.oldest && `the oldest is ${between(queue.oldest, now)} old`;
  return queue.damage ?? [queue.orphaned && "its route is gone", queue.delivering && "a route delivers it", age].filter(Boolean).join("; ");
}

/** @param {Shown} letter */
function letterOf(letter) {
  const row = element("div", "letter", entryOf(letter, new Date(letter.time).toLocaleString("sv"), letter.route || "no route"));
  if (!current?.delivering) {
    const button = element("button", "", "Replay");
    button.ariaLabel = `Replay message ${letter.id}`;
    button.addEventListener("click", () => void replay(letter.id));
    row.append(button);
  }
  return row;
}

async function browse() {
  browsing.abort();
  browsing = new AbortController();
  const { signal } = browsing;
  if (!current) return;
  try {
    const lines = await run({ Name: "queue browse", Subject: current.name, After: pages.at(-1), Limit: pageSize + 1, View: true }, signal);
    if (lines.length === 0 && pages.pop() !== undefined) return await browse();
    const letters = lines.slice(0, pageSize).map((line) => /** @type {Shown} */ (JSON.parse(line)));
    lastShown = letters.at(-1)?.id ?? 0;
    byId("letters").replaceChildren(...letters.map(letterOf));
    setText(byId("page"), letters.length ? `Page ${pages.length + 1}, oldest first` : "The queue is empty.");
    control("earlier").disabled = pages.length === 0;
    control("later").disabled = lines.length <= pageSize;
  } catch (error) {
    if (!signal.aborted) show(byId("queue-note"), causeOf(error), "notice bad");
  }
}

/** @param {number} [only] The id of one message, or else all are replayed. */
async function replay(only) {
  let [note, tone] = ["", "good"];
  try {
    for await (const line of stream({ Name: "queue replay", Subject: current?.name, Route: control("replay-route").value, Only: only })) note = line;
  } catch (error) {
    [note, tone] = [`${note}\n${causeOf(error)}`.trim(), "bad"];
  }
  show(byId("queue-note"), note, `notice ${tone}`);
  session.dispatchEvent(new Event("changed"));
  await browse();
  if (document.activeElement === document.body) byId("queue-name").focus();
}

/** @type {Map<string, HTMLOptionElement>} */
const choices = new Map();

/** @param {Report} report */
function offerRoutes(report) {
  const optionOf = (/** @type {string} */ name) => kept(choices, name, () => new Option(name ? `to ${name}` : "each to its own route", name));
  arrange(byId("replay-route"), ["", ...report.routes.map((route) => route.name)].map(optionOf));
}

/**
 * @param {Report} report
 * @param {string} chosen
 */
export function drawQueues(report, chosen) {
  const queues = waitingFirst(report);
  const links = queues.map((queue) => {
    const { link, depth, note } = kept(rows, queue.name, () => rowOf(queue.name));
    link.className = queue.damage || (queue.messages && !queue.delivering) ? "bad" : queue.messages ? "warn" : "idle";
    link.ariaCurrent = String(queue.name === chosen);
    setText(depth, count(queue.messages));
    show(note, noteOn(queue, report.time));
    return link;
  });
  arrange(byId("queue-list"), links);
  byId("no-queues").hidden = queues.length > 0;
  const waiting = queues.reduce((sum, queue) => sum + (queue.delivering ? 0 : queue.messages), 0);
  show(byId("dead-count"), waiting ? count(waiting) : "");

  const previous = current;
  current = queues.find((queue) => queue.name === chosen);
  byId("queue").hidden = !current;
  if (!current) return;
  offerRoutes(report);
  setText(byId("queue-name"), current.name);
  byId("replay-all").hidden = byId("replay-route").hidden = Boolean(current.delivering);
  control("replay-all").disabled = current.messages === 0;
  if (current.name !== previous?.name) {
    pages = [];
    control("replay-route").value = "";
    byId("letters").replaceChildren();
    show(byId("queue-note"), "");
  }
  if (current.name !== previous?.name || (current.messages > 0 && !byId("letters").hasChildNodes())) void browse();
}

byId("browse-again").addEventListener("click", () => void browse());
byId("earlier").addEventListener("click", () => {
  pages.pop();
  void browse();
});
byId("later").addEventListener("click", () => {
  if (pages.at(-1) !== lastShown) pages.push(lastShown);
  void browse();
});
byId("replay-all").addEventListener("click", () => {
  const route = control("replay-route").value;
  setText(
    byId("question"),
    `Replay all ${count(current?.messages ?? 0)} in ${current?.name}, ${route ? `to the route ${route}` : "each to its own route"}?`,
  );
  dialog.returnValue = "";
  dialog.showModal();
});
dialog.addEventListener("close", () => {
  if (dialog.returnValue === "yes") void replay();
});
