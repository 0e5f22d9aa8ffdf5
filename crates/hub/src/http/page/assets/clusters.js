// The clusters view: each cluster, and the health of its link.

import { advice, badge, make, pager, row, table, tone } from "./dom.js";
import { age, duration, moment, rate } from "./format.js";
import { ask } from "./hub.js";

/**
 * @typedef {object} Cluster
 * @property {string} name
 * @property {Record<string, string>} labels
 * @property {boolean} connected
 * @property {string | null} plane
 * @property {number} agents
 * @property {string | null} since
 * @property {string | null} agentVersion
 * @property {string | null} lastError
 *
 * @typedef {object} Line
 * @property {Cluster} cluster
 * @property {string} state
 * @property {string | null} kubernetes
 * @property {number | null} roundTripMs
 * @property {number} resumes
 * @property {number[]} traffic The bytes per second in each sample, the earliest first.
 * @property {{all: number, ready: number, failed: number} | null} addons
 * @property {boolean} offersKubeconfig
 *
 * @typedef {{now: string, sampleSeconds: number, counts: Record<string, number>, rows: Line[]}} Own
 * @typedef {Own & import("./dom.js").Screenful} Fleet
 */

/** @type {Record<string, string>} */
const WORDS = {
  connected: "connected",
  reconnecting: "reconnecting",
  disconnected: "disconnected",
  new: "no agent yet",
  changing: "changing",
  hibernated: "hibernated",
};
/** A plane has no link in these states, which is not an outage. */
const OF_PLANES = ["changing", "hibernated"];
const WIDTH = 120;
const HEIGHT = 26;
/** The chart's smallest scale, in bytes per second. Below it, heartbeats would fill the chart. */
const LEAST_SCALE = 2000;

/**
 * @param {number[]} rates
 * @param {number} sampleSeconds
 * @returns {Element}
 */
function chart(rates, sampleSeconds) {
  const peak = Math.max(...rates);
  const points = rates.map((value, index) => {
    const height = (value / Math.max(peak, LEAST_SCALE)) * (HEIGHT - 2);
    return `${((index * WIDTH) / (rates.length - 1)).toFixed(1)},${(HEIGHT - 1 - height).toFixed(1)}`;
  });
  const label = `At most ${rate(peak)} in the last ${age(rates.length * sampleSeconds * 1000)}`;
  const drawing = make(
    "svg",
    { width: WIDTH, height: HEIGHT, role: "img", "aria-label": label },
    make("polygon", { points: `0,${HEIGHT} ${points.join(" ")} ${WIDTH},${HEIGHT}` }),
    make("polyline", { points: points.join(" ") }),
  );
  const latest = make("span", {}, rate(rates.at(-1) ?? 0));
  return make("div", { class: "chart", title: label }, drawing, latest);
}

/**
 * @param {Line} line
 * @returns {Element | string}
 */
function addonsOf({ cluster, addons }) {
  if (!addons?.all) return "–";
  const { all, ready, failed } = addons;
  const href = `#addons?${new URLSearchParams({ cluster: cluster.name })}`;
  const known = cluster.connected ? `${ready} of ${all} ready` : `${all}, state unknown`;
  const words = failed ? `${failed} of ${all} failed` : known;
  return make("a", { href, class: failed ? "short bad" : "short" }, words);
}

/**
 * @param {Line} line
 * @param {Fleet} fleet
 * @returns {Element}
 */
function clusterRow(line, fleet) {
  const { name, labels, agents, since, agentVersion, lastError } = line.cluster;
  const pairs = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  const details = [
    since && `for ${age(Date.parse(fleet.now) - Date.parse(since))}`,
    agents > 1 && `${agents} agents`,
    !OF_PLANES.includes(line.state) && lastError,
  ].filter(Boolean);
  const offer = { type: "button", "data-kubeconfig": name, "aria-label": `Kubeconfig for ${name}` };
  return row(name, [
    [
      make("a", { href: `#cluster?${new URLSearchParams({ name })}` }, name),
      make("small", {}, pairs.join(", ")),
    ],
    [
      badge(line.state, (line.state === "changing" && line.cluster.plane) || WORDS[line.state]),
      make("small", { title: since ? moment(since) : undefined }, details.join(", ")),
    ],
    [agentVersion ?? "–"],
    [line.kubernetes ?? "–"],
    [make("span", { class: "short" }, line.roundTripMs ? duration(line.roundTripMs) : "–")],
    [since ? line.resumes : "–"],
    [since ? chart(line.traffic, fleet.sampleSeconds) : "–"],
    [addonsOf(line)],
    [line.offersKubeconfig ? make("button", offer, "Kubeconfig") : "–"],
  ]);
}

/**
 * @param {import("./hub.js").Session} session
 * @returns {Element}
 */
function nextSteps({ user }) {
  if (!user?.role) {
    const why = make("pre", {}, "towline explain");
    return advice("No cluster is granted to you", "To see what your grants select, run:", why);
  }
  return advice(
    "Add your first cluster",
    "With the administrator's config, and kubectl pointing at the cluster, run:",
    make("pre", {}, "towline install agent --name prod --image IMAGE"),
    "Or run the agent on any machine that reaches both the cluster and this hub:",
    make("pre", {}, "TOWLINE_JOIN=$(towline cluster add prod) towline agent --data-dir agent"),
    "It appears here as soon as it is added. If it does not connect, run:",
    make("pre", {}, "towline doctor"),
  );
}

/** @type {import("./hub.js").View} */
export async function clusters(query, session) {
  /** @type {Fleet} */
  const fleet = await ask("GET", `clusters?${query}`);
  if (Object.values(fleet.counts).every((count) => count === 0)) return [nextSteps(session)];
  const states = Object.entries(WORDS).filter(
    ([state]) => !OF_PLANES.includes(state) || fleet.counts[state],
  );
  const tiles = states.map(([state, words]) => {
    const count = fleet.counts[state];
    const figure = make("strong", { class: count ? tone(state) : "quiet" }, count.toLocaleString());
    return make("a", { class: "tile", href: `#clusters?state=${state}` }, figure, " ", words);
  });
  const titles = ["Cluster", "Link", "Agent", "Kubernetes", "Round trip", "Resumes", "Traffic"];
  const rows = fleet.rows.map((line) => clusterRow(line, fleet));
  return [
    make("div", { class: "tiles", "data-key": "tiles" }, ...tiles),
    table("Clusters", [...titles, "Addons", "Access"], rows),
    pager(fleet),
  ];
}

/**
 * Downloads a cluster's kubeconfig, and returns a message for the user.
 * @param {string} cluster
 * @returns {Promise<string>}
 */
export async function saveKubeconfig(cluster) {
  /** @type {{text: string, expires: string | null, warnings: string[]}} */
  const { text, expires, warnings } = await ask("POST", "kubeconfig", { cluster });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/yaml" }));
  link.download = `${cluster}.yaml`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  return [
    `Saved ${link.download}, which works ${expires ? `until ${moment(expires)}` : "for good"}`,
    ...warnings,
  ].join("; ");
}
