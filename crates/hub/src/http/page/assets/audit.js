// The audit view: the log's events, the latest first.

import { advice, badge, make, row, table, timePager } from "./dom.js";
import { duration, moment } from "./format.js";
import { ask } from "./hub.js";

/**
 * @typedef {object} AuditEvent
 * @property {string} time
 * @property {string} id
 * @property {string | null} user
 * @property {string | null} alias
 * @property {string | null} as
 * @property {string | null} from
 * @property {string | null} cluster
 * @property {string} verb
 * @property {string} path
 * @property {string | null} resource
 * @property {string | null} namespace
 * @property {string | null} name
 * @property {boolean | null} dryRun
 * @property {string | null} container
 * @property {string | null} program
 * @property {number | null} exitCode
 * @property {number | null} code
 * @property {string} outcome
 * @property {number} durationMs
 * @property {string | null} detail
 */

const FIELDS = ["user", "cluster", "namespace", "resource", "name", "outcome", "since", "until"];

/**
 * @param {AuditEvent} event
 * @returns {Element}
 */
function eventRow(event) {
  const { time, user, alias, resource, namespace, name, code, outcome } = event;
  const who = [alias && user, event.as && `as ${event.as}`, event.from && `from ${event.from}`];
  const object = resource ? [resource, name].filter(Boolean).join(" ") : event.path;
  const details = [
    event.detail,
    event.program && `ran ${event.program}`,
    event.container && `in container ${event.container}`,
    event.exitCode !== null && `exit code ${event.exitCode}`,
  ];
  return row(`${event.id} ${outcome} ${event.path}`, [
    [make("time", { datetime: time, title: `request ${event.id}` }, moment(time))],
    [alias ?? user ?? "nobody", make("small", {}, who.filter(Boolean).join(", "))],
    [event.cluster ?? "the hub"],
    [event.verb, event.dryRun && make("small", {}, "dry run")],
    [
      make("div", { class: "prose" }, object, namespace && ` in ${namespace}`),
      make("small", {}, details.filter(Boolean).join(", ")),
    ],
    [badge(outcome, code ? `${outcome} ${code}` : outcome)],
    [make("span", { class: "short" }, duration(event.durationMs))],
  ]);
}

/**
 * Turns the chosen span into a fixed start, so that a shared address shows the same events later.
 * @param {URLSearchParams} query
 * @param {URLSearchParams} before
 */
export function fixStart(query, before) {
  const hours = query.get("hours");
  if (!hours) return;
  const start = new Date(Date.now() - Number(hours) * 3_600_000).toISOString();
  query.set("since", (hours === before.get("hours") && before.get("since")) || start);
}

/** @type {import("./hub.js").View} */
export async function audit(query) {
  const given = FIELDS.map((field) => [field, query.get(field)?.trim() || undefined]);
  const verbs = query.getAll("verb");
  const wanted = { ...Object.fromEntries(given), verbs, writes: query.has("writes") };
  const since = query.get("since");
  /** @type {{events: AuditEvent[], older: string | null, isUnfinished: boolean, isOff: boolean}} */
  const { events, older, isUnfinished, isOff } = await ask("POST", "audit", wanted);
  if (isOff && events.length === 0) {
    return [advice("Nothing is recorded", "The hub runs with --no-audit.")];
  }
  const titles = ["Time", "User", "Cluster", "Verb", "Object", "Outcome", "Took"];
  const note = isUnfinished
    ? "The search has not reached the end of the log."
    : events.length === 0 && "Nothing matches the filter.";
  return [
    table("Audit events", titles, events.map(eventRow)),
    timePager(
      query,
      older,
      since && make("span", { class: "quiet" }, `Since ${moment(since)}.`),
      make("span", { class: "quiet" }, note),
    ),
  ];
}
