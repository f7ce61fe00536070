// One message, decoded by the bridge into sections.

import { element } from "./dom.js";

/** @import { Section, Shown } from "./api.js" */

/** @param {Section} section */
function sectionOf({ title, rows, text, derived }) {
  const content = rows
    ? element("dl", "fields mono", ...rows.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]))
    : element("pre", "", text ?? "");
  const note = derived ? [element("span", "muted", " as an mq envelope would have it")] : [];
  const details = element("details", "", element("summary", "", title, ...note), content);
  details.open = !derived;
  return details;
}

/** @param {Shown} shown */
export function messageOf({ fault, target, view = [] }) {
  const message = element("div", "message", ...view.slice(-1).map(sectionOf), ...view.slice(0, -1).map(sectionOf));
  if (target) message.prepend(element("p", "muted mono clip", `for ${target}`));
  if (fault) message.prepend(element("p", "notice bad", `Reason ${fault.reason}: ${fault.text}`));
  return message;
}

/**
 * Returns one line that opens into the whole message, which is drawn only then.
 * @param {Shown} shown
 * @param {string} time
 * @param {string} label
 */
export function entryOf(shown, time, label) {
  const body = shown.view?.at(-1);
  const preview = (body?.text || body?.title || "").slice(0, 200);
  const summary = element(
    "summary",
    "",
    element("span", "muted mono", `${time} #${shown.id}`),
    element("span", `pill clip ${shown.fault ? "bad" : "idle"}`, label),
    ...(shown.fault ? [element("span", "grow clip", shown.fault.text)] : []),
    element("span", "grow clip mono", preview),
  );
  const entry = element("details", "entry", summary);
  entry.addEventListener("toggle", () => entry.append(messageOf(shown)), { once: true });
  return entry;
}
