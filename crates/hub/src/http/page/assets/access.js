// The access view: asking for a Grant, and deciding on requests.

import { advice, badge, find, make, row, show, table } from "./dom.js";
import { moment } from "./format.js";
import { ask } from "./hub.js";

/**
 * @typedef {{user: string, alias: string | null}} Person
 * @typedef {{by: Person, comment: string | null}} Review
 *
 * @typedef {object} AccessRequest
 * @property {string} id
 * @property {string} grant
 * @property {Person} by
 * @property {string} created
 * @property {string} reason
 * @property {string} duration
 * @property {string[]} clusters
 * @property {boolean} emergency
 * @property {Review[]} approvals
 * @property {Review | null} denial
 * @property {string | null} ends
 * @property {string} state
 * @property {number} requiredApprovals
 * @property {string[]} groups
 * @property {string[]} otherRights
 * @property {string | null} selector
 * @property {boolean} mayApprove
 * @property {boolean} mayDeny
 */

const form = find("#request-form", HTMLFormElement);
const grantField = find("#request-grant", HTMLSelectElement);
const emergencyField = find("#request-emergency", HTMLInputElement);

/**
 * @param {Person} person
 * @returns {string}
 */
function called({ user, alias }) {
  return alias ?? user;
}

/**
 * @param {AccessRequest} request
 * @param {string} verb
 * @returns {Element}
 */
function decision({ id, grant, by, duration, groups, otherRights }, verb) {
  const subject = `${grant} for ${called(by)}`;
  const attributes = {
    type: "button",
    "data-key": verb,
    "data-path": "access",
    "data-action": JSON.stringify({ review: { id, approve: verb === "Approve" } }),
    "data-question": `${verb} ${subject} (${duration})? It gives ${[...groups, ...otherRights].join(", ")}.`,
    "aria-label": `${verb} ${subject}`,
  };
  return make("button", attributes, verb);
}

/**
 * @param {AccessRequest} request
 * @returns {Element}
 */
function requestRow(request) {
  const { id, by, approvals, denial, ends, state } = request;
  const where = request.clusters.join(", ") || request.selector;
  const scope = [
    where && `clusters: ${where}`,
    `groups: ${request.groups.join(", ") || "none"}`,
    ...request.otherRights,
  ];
  const history = [
    request.emergency && "emergency",
    state === "pending" && `${approvals.length} of ${request.requiredApprovals} approvals`,
    ...approvals.map((review) => `approved by ${called(review.by)}`),
    denial && `${ends ? "ended" : "denied"} by ${called(denial.by)}`,
    denial?.comment,
    state === "active" && ends && `until ${moment(ends)}`,
  ];
  const buttons = [
    request.mayApprove && decision(request, "Approve"),
    request.mayDeny && decision(request, state === "active" ? "End" : "Deny"),
  ];
  return row(id, [
    [called(by), make("small", {}, moment(request.created))],
    [request.grant, make("small", {}, scope.filter(Boolean).join("; "))],
    [request.duration],
    [make("div", { class: "prose" }, request.reason)],
    [badge(state), make("small", {}, history.filter(Boolean).join(", "))],
    [make("div", { class: "actions" }, ...buttons)],
  ]);
}

/** @type {import("./hub.js").View} */
export async function access() {
  /** @type {{grants: {name: string, maxDuration: string}[], requests: AccessRequest[]}} */
  const { grants, requests } = await ask("GET", "access");
  form.hidden = grants.length === 0;
  const options = grants.map(({ name, maxDuration }) =>
    make("option", { value: name, "data-key": name }, `${name} (up to ${maxDuration})`),
  );
  show(grantField, options);
  if (requests.length === 0) return [advice("There are no requests")];
  const titles = ["Who", "Grant", "For", "Reason", "State", "Decision"];
  return [table("Requests", titles, requests.map(requestRow))];
}

/**
 * Sends the form's request, and returns a message for the user.
 * @returns {Promise<string | undefined>}
 */
export async function requestAccess() {
  const emergency = emergencyField.checked;
  if (emergency && !confirm("Take this access now, and alert its reviewers?")) return undefined;
  const duration = find("#request-duration", HTMLInputElement).value.trim() || undefined;
  const request = {
    grant: grantField.value,
    reason: find("#request-reason", HTMLInputElement).value,
    duration,
    clusters: find("#request-clusters", HTMLInputElement).value.match(/[^\s,]+/g) ?? [],
    emergency,
  };
  /** @type {string} */
  const message = await ask("POST", "access", { request });
  form.reset();
  return message;
}
