// The sessions view: the recordings that the user may replay, the latest first.

import { advice, make, row, table, timePager } from "./dom.js";
import { age, moment } from "./format.js";
import { ask } from "./hub.js";
import { ending, openPlayer } from "./player.js";

/** @typedef {import("./player.js").Recording} Recording */

const FIELDS = ["user", "cluster", "namespace", "pod", "until"];

/**
 * @param {Recording} recording
 * @returns {Element}
 */
function recordingRow(recording) {
  const { id, began, updated, user, alias, namespace, pod, container } = recording;
  const play = { href: `#sessions?play=${id}`, "aria-label": `Play the session in ${pod}` };
  return row(id, [
    [make("time", { datetime: began, title: `request ${id}` }, moment(began))],
    [alias ?? user, make("small", {}, recording.as && `as ${recording.as}`)],
    [recording.cluster],
    [`${namespace}/${pod}`, make("small", {}, container)],
    [recording.program ?? "(attach)"],
    [make("span", { class: "short" }, age(Date.parse(updated) - Date.parse(began)))],
    [ending(recording)],
    [make("a", play, "Play")],
  ]);
}

/** @type {import("./hub.js").View} */
export async function sessions(query) {
  const wanted = query.get("play");
  if (wanted) await openPlayer(wanted);
  const given = Object.fromEntries(FIELDS.map((it) => [it, query.get(it)?.trim() || undefined]));
  /** @type {{recordings: Recording[], older: string | null}} */
  const { recordings, older } = await ask("POST", "recordings", given);
  if (recordings.length === 0 && !older) return [advice("No recording matches")];
  const titles = ["Began", "User", "Cluster", "Pod", "Program", "Took", "Ending", "Replay"];
  return [table("Sessions", titles, recordings.map(recordingRow)), timePager(query, older)];
}
