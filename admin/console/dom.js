// Everything reaches the page as text, through these. The content policy forbids making markup from a string.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const control = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * Leaves unchanged text alone, so that it stays selected and is not announced again.
 * @param {HTMLElement} target
 * @param {string} text
 */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Shows a text, or hides its element if there is none.
 * @param {HTMLElement} target
 * @param {string | undefined} text
 * @param {string} [className]
 */
export function show(target, text, className = target.className) {
  setText(target, text ?? "");
  target.hidden = !text;
  target.className = className;
}

/**
 * Makes these the children of a list. What had the focus keeps it.
 * @param {HTMLElement} list
 * @param {HTMLElement[]} items
 */
export function arrange(list, items) {
  if (items.length === list.children.length && items.every((item, i) => item === list.children[i])) return;
  const focused = document.activeElement;
  list.replaceChildren(...items);
  if (focused instanceof HTMLElement && list.contains(focused)) focused.focus({ preventScroll: true });
}

/**
 * Returns the value for a key, which it makes on first use.
 * @template T
 * @param {Map<string, T>} known
 * @param {string} key
 * @param {() => T} make
 */
export function kept(known, key, make) {
  const value = known.get(key) ?? make();
  known.set(key, value);
  return value;
}

/**
 * @param {"routes" | "queues"} page
 * @param {string} name
 */
export const address = (page, name) => `#${page}/${encodeURIComponent(name)}`;

/** @param {number} n */
export const count = (n) => n.toLocaleString("en");

/** @param {number} seconds */
export function duration(seconds) {
  const s = Math.max(0, Math.floor(seconds));
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min`;
  if (s < 172800) return `${Math.floor(s / 3600)} h ${Math.floor((s % 3600) / 60)} min`;
  return `${Math.floor(s / 86400)} days`;
}

/**
 * Both times are the bridge's, since the browser's clock may differ.
 * @param {string} from
 * @param {string} to
 */
export const between = (from, to) => duration((Date.parse(to) - Date.parse(from)) / 1000);

/** @param {unknown} error */
export const causeOf = (error) => (error instanceof Error ? error.message : String(error));
