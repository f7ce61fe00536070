// The bridge's commands, and the shapes of their answers.

/**
 * @typedef {object} Route
 * @property {string} name
 * @property {string} from
 * @property {string[]} to
 * @property {string} [dead_letter]
 * @property {string} state
 * @property {string} [cause]
 * @property {string} since
 * @property {boolean} stuck
 * @property {boolean} stores
 * @property {number} in_flight
 * @property {number} waiting_seconds
 * @property {number} [lag]
 * @property {number} queued
 * @property {string[]} [queues]
 * @property {Record<string, number>} counts
 */
/** @typedef {{name: string, messages: number, bytes: number, oldest?: string, damage?: string, orphaned?: boolean, delivering?: boolean}} Queue */
/**
 * @typedef {object} Report
 * @property {string} name
 * @property {string} [instance]
 * @property {string} time
 * @property {boolean} ready
 * @property {string} [disk_error]
 * @property {{time: string, error?: string}} [reload]
 * @property {Route[]} routes
 * @property {Queue[]} [queues]
 */
/** @typedef {{title: string, rows?: [string, string][], text?: string, derived?: boolean}} Section */
/**
 * @typedef {object} Shown A message in a tap, in a queue or at the head of a route.
 * @property {string} time
 * @property {number} [id]
 * @property {string} [point]
 * @property {string} [route]
 * @property {string} [target]
 * @property {number} [missed]
 * @property {{reason: number, text: string}} [fault]
 * @property {Section[]} [view] The body comes last.
 */
/** @typedef {{Name: string, Subject?: string, Route?: string, Selector?: string, Limit?: number, After?: number, Only?: number, JSON?: boolean, View?: boolean}} Command */

const tokenKey = "crossmq-token";

/** Sends "refused" when the bridge does not take the token, and "changed" after a command that changes the status. */
export const session = new EventTarget();

export const signedIn = () => sessionStorage.getItem(tokenKey) !== null;
export const signIn = (/** @type {string} */ token) => sessionStorage.setItem(tokenKey, token);
export const signOut = () => sessionStorage.removeItem(tokenKey);

/**
 * Runs a command, and yields each line of its output as it comes. It throws the command's error.
 * @param {Command} command
 * @param {AbortSignal} [signal]
 * @returns {AsyncGenerator<string>}
 */
export async function* stream(command, signal) {
  const response = await fetch("api/command", {
    method: "POST",
    headers: { Authorization: `Bearer ${sessionStorage.getItem(tokenKey)}`, Accept: "application/x-ndjson" },
    body: JSON.stringify(command),
    signal,
  });
  if (response.status === 401) session.dispatchEvent(new Event("refused"));
  if (!response.ok || !response.body) throw new Error((await response.text()).trim());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = piece.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith('{"error":')) throw new Error(JSON.parse(line).error);
      yield line;
    }
  }
}

/**
 * Runs a command to its end.
 * @param {Command} command
 * @param {AbortSignal} [signal]
 */
export async function run(command, signal) {
  const lines = [];
  for await (const line of stream(command, signal)) lines.push(line);
  return lines;
}
