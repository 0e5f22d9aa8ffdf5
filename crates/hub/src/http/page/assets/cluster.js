// The view of one cluster: whatever is not ready there, and its nodes.

import { advice, badge, make, row, table } from "./dom.js";
import { ask } from "./hub.js";

/**
 * @typedef {Record<"name" | "state" | "reason" | "version" | "cpu" | "memory", string>} ClusterNode
 *
 * @typedef {object} Unready
 * @property {string | null} namespace
 * @property {string} title
 * @property {string} state
 * @property {string} reason
 * @property {string[]} causes
 *
 * @typedef {object} Overview
 * @property {ClusterNode[]} nodes
 * @property {number} nodeCount
 * @property {Unready[]} unready
 * @property {number} unreadyCount
 * @property {string[]} gaps
 */

/**
 * @param {Unready} object
 * @returns {Element}
 */
function unreadyRow({ namespace, title, state, reason, causes }) {
  return row(`${namespace} ${title}`, [
    [title, make("small", {}, namespace)],
    [badge(state)],
    [make("div", { class: "prose" }, reason), ...causes.map((cause) => make("small", {}, cause))],
  ]);
}

/**
 * @param {ClusterNode} node
 * @returns {Element}
 */
function nodeRow({ name, state, reason, version, cpu, memory }) {
  const why = state !== "ready" && make("small", {}, reason);
  return row(name, [[name], [badge(state), why], [version], [cpu], [memory]]);
}

/**
 * @param {string} title
 * @param {number} shown
 * @param {number} all
 * @returns {Element}
 */
function heading(title, shown, all) {
  const count = shown < all ? `the first ${shown} of ${all.toLocaleString()}` : all;
  return make("h2", { "data-key": title }, `${title} (${count})`);
}

/** @type {import("./hub.js").View} */
export async function cluster(query) {
  if (!query.has("name")) return [advice("Name a cluster", "Or choose one under Clusters.")];
  /** @type {Overview} */
  const { nodes, nodeCount, unready, unreadyCount, gaps } = await ask("GET", `cluster?${query}`);
  const calm = gaps.length ? "Whatever could be checked is ready." : "Everything is ready.";
  const ofNodes = [
    heading("Nodes", nodes.length, nodeCount),
    table("Nodes", ["Node", "State", "Kubelet", "CPU", "Memory"], nodes.map(nodeRow)),
  ];
  return [
    ...(gaps.length ? [advice("Not checked", ...gaps.map((gap) => make("div", {}, gap)))] : []),
    heading("Not ready", unready.length, unreadyCount),
    unready.length
      ? table("Not ready", ["Object", "State", "Cause"], unready.map(unreadyRow))
      : make("p", { class: "quiet" }, calm),
    ...(nodeCount > 0 || gaps.length === 0 ? ofNodes : []),
  ];
}
