// The apps view: the private web apps that the user may open, and the login to one of them.

import { advice, make, row, table } from "./dom.js";
import { ask, Refusal } from "./hub.js";

/** The hub keeps this much of the page's address through a login at a provider. */
const MAX_PLACE_LENGTH = 1000;

/** An App's host names the App in the query, and the fragment is still the App's own. */
export function takeAppFromQuery() {
  const query = new URLSearchParams(location.search);
  if (!query.has("open")) return;
  const plain = `#apps?${query}`;
  query.set("to", (query.get("to") ?? "/") + location.hash);
  const whole = `#apps?${query}`;
  const place = whole.length <= MAX_PLACE_LENGTH ? whole : plain;
  history.replaceState(null, "", location.pathname + place);
}

/**
 * Sends the browser back to the App that has sent it here, with a login.
 * @param {string} app
 * @param {URLSearchParams} query
 * @returns {Promise<Node[]>}
 */
async function open(app, query) {
  try {
    const wanted = { app, state: query.get("state"), to: query.get("to") ?? "/" };
    location.replace(await ask("POST", "apps", wanted));
    return [advice(`Opening ${app}`)];
  } catch (error) {
    if (!(error instanceof Refusal) || error.code !== 403) throw error;
    return [
      advice(
        `You cannot open ${app}`,
        error.message,
        ...(/access request/.test(error.message)
          ? [make("p", {}, make("a", { href: "#access" }, "Ask for access"))]
          : []),
      ),
    ];
  }
}

/** @type {import("./hub.js").View} */
export async function apps(query) {
  const wanted = query.get("open");
  if (wanted && query.has("state")) return open(wanted, query);
  /** @type {{name: string, url: string, cluster: string}[]} */
  const all = await ask("GET", "apps");
  if (all.length === 0) return [advice("No app is granted to you")];
  const rows = all.map(({ name, url, cluster }) =>
    row(name, [[name], [make("a", { href: url, rel: "noreferrer" }, url)], [cluster]]),
  );
  return [table("Apps", ["App", "Address", "Cluster"], rows)];
}
