// The planes, and the steps of their flows.

import { advice, badge, make, pager, row, table } from "./dom.js";
import { duration, moment } from "./format.js";
import { ask } from "./hub.js";

/**
 * @typedef {object} Step
 * @property {string} name
 * @property {string} state
 * @property {string | null} began
 * @property {string | null} ended
 * @property {string | null} message
 * @property {string[]} details
 *
 * @typedef {{kind: string, state: string, began: string, ended: string | null, steps: Step[]}} Flow
 *
 * @typedef {object} Plane
 * @property {string} name
 * @property {string} state
 * @property {string | null} version
 * @property {string | null} host
 * @property {string | null} expires
 * @property {string | null} lastBackup
 * @property {string | null} problem
 * @property {Flow[]} flows The flows, with the latest last.
 */

/**
 * @param {Step | Flow} span
 * @param {string} now
 * @returns {Element}
 */
function took({ began, ended }, now) {
  const millis = began && Math.max(Date.parse(ended ?? now) - Date.parse(began), 0);
  return make("span", { class: "short" }, typeof millis === "number" ? duration(millis) : "–");
}

/**
 * @param {Flow} flow
 * @param {string} now
 * @returns {Element[]}
 */
function stepsOf(flow, now) {
  const title = `${flow.kind}, ${moment(flow.began)}`;
  const rows = flow.steps.map((step) =>
    row(step.name, [
      [step.name],
      [badge(step.state)],
      [took(step, now)],
      [
        make("div", { class: "prose" }, step.message),
        ...step.details.map((line) => make("small", {}, line)),
      ],
    ]),
  );
  return [
    make("h2", { "data-key": flow.began }, title),
    table(title, ["Step", "State", "Took", "Reason"], rows),
  ];
}

/** @type {import("./hub.js").View} */
export async function planes(query) {
  /** @type {{now: string, isEmpty: boolean, rows: Plane[]} & import("./dom.js").Screenful} */
  const found = await ask("GET", `planes?${query}`);
  if (found.isEmpty) {
    const how = make("pre", {}, "towline plane create dev");
    return [
      advice("No planes yet", "A plane is a cluster whose control plane this hub runs:", how),
    ];
  }
  const rows = found.rows.map(
    ({ name, state, version, host, expires, lastBackup, problem, flows }) => {
      const flow = flows.at(-1);
      const running = flow?.steps
        .filter((step) => step.state === "running")
        .map((step) => step.name);
      return row(name, [
        [
          make("a", { href: `#planes?${new URLSearchParams({ filter: name })}` }, name),
          make("small", {}, expires && `until ${moment(expires)}`),
        ],
        [badge(state), make("small", {}, problem ?? running?.join(", "))],
        [version ?? "–"],
        [host ?? "local"],
        flow ? [`${flow.kind}, `, took(flow, found.now)] : ["–"],
        [lastBackup ?? "–"],
      ]);
    },
  );
  const chosen = found.rows.find(({ name }) => found.total === 1 || name === query.get("filter"));
  return [
    table("Planes", ["Plane", "State", "Kubernetes", "Host", "Last flow", "Last backup"], rows),
    pager(found),
    ...[...(chosen?.flows ?? [])].reverse().flatMap((flow) => stepsOf(flow, found.now)),
  ];
}
