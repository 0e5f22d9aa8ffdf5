// The addons view: each addon's rollout, and its state on each cluster.

import { advice, badge, make, pager, row, table } from "./dom.js";
import { ask } from "./hub.js";

/**
 * @typedef {{name: string, state: string, message: string, ready: number, all: number}} Addon
 *
 * @typedef {object} OnCluster
 * @property {string} name
 * @property {number} wave
 * @property {boolean} connected
 * @property {string | null} revision
 * @property {string} state
 * @property {string} message
 * @property {string[]} drifted
 *
 * @typedef {{isEmpty: boolean, addons: Addon[], rows: {addon: string, on: OnCluster}[]}} Own
 */

/** @type {import("./hub.js").View} */
export async function addons(query) {
  /** @type {Own & import("./dom.js").Screenful} */
  const found = await ask("GET", `addons?${query}`);
  if (found.isEmpty) {
    const how = make("pre", {}, "towline apply -f addon.yaml --wait");
    return [advice("No addons yet", "An Addon keeps manifests or a chart on many clusters:", how)];
  }
  const rollouts = found.addons.map(({ name, state, message, ready, all }) =>
    row(name, [
      [make("a", { href: `#addons?${new URLSearchParams({ addon: name })}` }, name)],
      [badge(state)],
      [make("span", { class: "short" }, `${ready} of ${all}`)],
      [make("div", { class: "prose" }, message)],
    ]),
  );
  const lines = found.rows.map(({ addon, on }) =>
    row(`${on.name} ${addon}`, [
      [on.name, !on.connected && make("small", {}, "no agent just now")],
      [addon],
      [on.connected || on.state !== "ready" ? badge(on.state) : badge("unknown", "was ready")],
      [on.wave],
      [on.revision ?? "–"],
      [
        ...on.message.split(" | ").map((error) => make("div", { class: "prose" }, error)),
        ...on.drifted.map((object) => make("small", {}, `drifted: ${object}`)),
      ],
    ]),
  );
  const titles = ["Addon", "Rollout", "Clusters ready", "Reason"];
  return [
    ...(rollouts.length > 0 ? [table("Rollouts", titles, rollouts)] : []),
    table("Addons by cluster", ["Cluster", "Addon", "State", "Wave", "Revision", "Reason"], lines),
    pager(found),
  ];
}
