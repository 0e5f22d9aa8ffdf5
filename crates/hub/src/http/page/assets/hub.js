// Requests to the hub.

const TIMEOUT_MILLIS = 40_000;

/**
 * @typedef {{name: string, role: "viewer" | "administrator" | null, views: string[]}} User
 *
 * @typedef {object} Session
 * @property {string} url
 * @property {string} version
 * @property {string[]} issuers
 * @property {User | null} user
 * @property {string | null} failure Why the last login through a provider failed.
 */

/** @typedef {(query: URLSearchParams, session: Session) => Promise<Node[]>} View */

export class Refusal extends Error {
  /**
   * @param {number} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function ask(method, path, body) {
  const response = await fetch(`page/${path}`, {
    method,
    headers: { "Towline-Page": "1", "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MILLIS),
  }).catch(() => {
    throw new Refusal(0, "the hub does not answer");
  });
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer !== undefined) return answer;
  const stranger = `a proxy in front of the hub answered ${response.status}`;
  throw new Refusal(response.status, answer?.message ?? stranger);
}
