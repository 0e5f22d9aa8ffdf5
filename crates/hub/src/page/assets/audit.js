// The audit log, the latest first.

import { advice, badge, make, row, stepper, table } from "./dom.js";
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
 * @property {number | null} code
 * @property {string} outcome
 * @property {number} durationMs
 * @property {string | null} detail
 */

const FIELDS = ["user", "cluster", "namespace", "resource", "outcome", "until"];

/**
 * @param {AuditEvent} event
 * @returns {Element}
 */
function eventRow(event) {
  const { time, user, alias, resource, namespace, name, code, outcome } = event;
  const who = [alias && user, event.as && `as ${event.as}`, event.from && `from ${event.from}`];
  const object = resource ? [resource, name].filter(Boolean).join(" ") : event.path;
  return row(`${event.id} ${outcome} ${event.path}`, [
    [make("time", { datetime: time, title: `request ${event.id}` }, moment(time))],
    [alias ?? user ?? "nobody", make("small", {}, who.filter(Boolean).join(", "))],
    [event.cluster ?? "the hub"],
    [event.verb],
    [
      make("div", { class: "prose" }, object, namespace && ` in ${namespace}`),
      make("small", {}, event.detail),
    ],
    [badge(outcome, code ? `${outcome} ${code}` : outcome)],
    [make("span", { class: "short" }, duration(event.durationMs))],
  ]);
}

/** @type {import("./hub.js").View} */
export async function audit(query) {
  const given = FIELDS.map((field) => [field, query.get(field)?.trim() || undefined]);
  const hours = Number(query.get("hours") ?? 24);
  const since = hours ? new Date(Date.now() - hours * 3_600_000).toISOString() : undefined;
  const wanted = { ...Object.fromEntries(given), since, writes: query.has("writes") };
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
    make(
      "div",
      { class: "pager", "data-key": "pager" },
      stepper("Latest", "until", query.has("until") ? "" : null),
      stepper("Older", "until", older),
      make("span", { class: "quiet" }, note),
    ),
  ];
}
