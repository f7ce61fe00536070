// The live tap of the chosen route.

import { stream } from "./api.js";
import { byId, causeOf, control, count, setText } from "./dom.js";
import { entryOf } from "./message.js";

/** @import { Shown } from "./api.js" */

const mostShown = 200;
const list = byId("sightings");
let route = "";
/** @type {AbortController | undefined} */
let tapping;

/** @param {string} note */
function stop(note) {
  tapping?.abort();
  tapping = undefined;
  setText(byId("tap"), "Start tap");
  setText(byId("tap-note"), note);
  control("selector").disabled = false;
}

/**
 * Ends any tap, and makes the next one that of this route.
 * @param {string} name
 */
export function aimTap(name) {
  route = name;
  list.replaceChildren();
  stop("Shows live messages before and after each exit and conversion. It never slows the route.");
}

/**
 * Puts a sighting below the others of its message, with the newest message on top.
 * @param {Shown} sighting
 */
function add(sighting) {
  const entry = entryOf(sighting, new Date(sighting.time).toLocaleTimeString("en-GB"), sighting.point ?? "");
  entry.dataset.id = String(sighting.id);
  const previous = [...list.querySelectorAll(`[data-id="${Number(sighting.id)}"]`)].at(-1);
  if (previous) {
    previous.after(entry);
  } else {
    entry.classList.add("first");
    list.prepend(entry);
  }
  if (list.children.length > mostShown) list.lastElementChild?.remove();
}

async function start() {
  tapping = new AbortController();
  const { signal } = tapping;
  list.replaceChildren();
  setText(byId("tap"), "Stop tap");
  setText(byId("tap-note"), "Waiting for messages…");
  control("selector").disabled = true;
  byId("tap").focus();
  let missed = 0;
  try {
    for await (const line of stream({ Name: "tap", Subject: route, Selector: control("selector").value, View: true }, signal)) {
      /** @type {Shown} */
      const sighting = JSON.parse(line);
      if (signal.aborted) return;
      // What is being read stays where it is.
      const reading = list.querySelector(".entry[open]") !== null;
      const held = reading && !list.querySelector(`[data-id="${Number(sighting.id)}"]`);
      missed += (sighting.missed ?? 0) + Number(held && /^(received|read from disk)$/.test(sighting.point ?? ""));
      if (!held) add(sighting);
      const note = reading ? "New messages are not shown while one is open." : "Live, with the newest message on top.";
      setText(byId("tap-note"), missed ? `${note} ${count(missed)} passed over.` : note);
    }
    stop("The bridge ended the tap.");
  } catch (error) {
    if (!signal.aborted) stop(causeOf(error));
  }
}

byId("tap-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (tapping) stop("Stopped.");
  else void start();
});
