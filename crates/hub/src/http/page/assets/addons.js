// The addons view: each source, each addon's rollout, and its state on each cluster.

import { advice, badge, make, pager, row, table } from "./dom.js";
import { ask } from "./hub.js";

/**
 * @typedef {object} Origin
 * @property {string | null} reference
 * @property {string | null} commit
 * @property {string | null} digest
 * @property {string | null} author
 * @property {string | null} subject
 *
 * @typedef {object} Source
 * @property {{kind: string, name: string}} object
 * @property {string} url
 * @property {boolean} isSuspended
 * @property {Origin | null} accepted
 * @property {{origin: Origin | null, message: string} | null} problem
 *
 * @typedef {{number: number, all: number, ready: number, failed: number}} Wave
 *
 * @typedef {object} Addon
 * @property {string} name
 * @property {string} state
 * @property {string} message
 * @property {number} ready
 * @property {number} all
 * @property {string | null} revision
 * @property {Origin | null} origin
 * @property {Wave[]} waves
 * @property {number | null} awaitsApproval
 * @property {string | null} rollback
 * @property {string | null} lastGood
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
 * @typedef {object} Own
 * @property {boolean} isEmpty
 * @property {Source[]} sources
 * @property {Addon[]} addons
 * @property {{addon: string, on: OnCluster}[]} rows
 */

/**
 * @param {Origin} origin
 * @returns {string}
 */
function version({ reference, commit, digest }) {
  const id = (commit ?? digest ?? "").replace("sha256:", "").slice(0, 12);
  return [reference, id].filter(Boolean).join("@");
}

/**
 * @param {string} label
 * @param {string} question The user has to confirm this.
 * @param {object} action
 * @returns {Element}
 */
function actionButton(label, question, action) {
  const data = {
    "data-key": label,
    "data-action": JSON.stringify(action),
    "data-question": question,
  };
  return make("button", { type: "button", ...data }, label);
}

/**
 * @param {{kind: string, name: string}} object
 * @param {boolean} isSuspended
 * @returns {Element}
 */
function suspendButton(object, isSuspended) {
  const label = isSuspended ? "Resume" : "Suspend";
  const question = `${label} the ${object.kind} ${object.name}?`;
  return actionButton(label, question, { action: "suspend", object, suspend: !isSuspended });
}

/**
 * @param {Source} source
 * @param {boolean} mayAct
 * @returns {Element}
 */
function sourceRow({ object, url, isSuspended, accepted, problem }, mayAct) {
  const name = `${object.kind.toLowerCase()}/${object.name}`;
  const state = problem ? badge("failed") : accepted ? badge("ok", "current") : badge("waiting");
  const refused = problem?.origin ? `${version(problem.origin)} is refused: ` : "";
  const isOffered = mayAct && object.kind === "Repository";
  return row(name, [
    [name, make("small", {}, url)],
    [isSuspended ? badge("suspended") : state],
    [accepted ? version(accepted) : "–", accepted?.author && make("small", {}, accepted.author)],
    [make("div", { class: "prose" }, problem ? refused + problem.message : accepted?.subject)],
    ...(mayAct ? [[isOffered && suspendButton(object, isSuspended)]] : []),
  ]);
}

/**
 * @param {Addon} addon
 * @returns {Element}
 */
function actions({ name, state, revision, awaitsApproval: wave, lastGood }) {
  const approve = { action: "approve", name, revision, wave };
  const rollBack = { action: "rollBack", name, revision: lastGood };
  return make(
    "div",
    { class: "actions" },
    wave !== null &&
      actionButton(
        `Approve wave ${wave}`,
        `Give revision ${revision} of ${name} to wave ${wave}?`,
        approve,
      ),
    suspendButton({ kind: "Addon", name }, state === "suspended"),
    lastGood &&
      actionButton(
        "Roll back",
        `Return ${name} to revision ${lastGood} on all its clusters at once?`,
        rollBack,
      ),
  );
}

/**
 * @param {Wave} wave
 * @returns {Element}
 */
function waveBadge({ number, all, ready, failed }) {
  const state = failed > 0 ? "failed" : ready === all ? "ready" : "waiting";
  return make("div", { class: "short" }, badge(state, `wave ${number}: ${ready} of ${all}`));
}

/**
 * @param {Addon} addon
 * @param {boolean} mayAct
 * @returns {Element}
 */
function rolloutRow(addon, mayAct) {
  const { name, state, message, ready, all, origin, waves, rollback } = addon;
  const link = make("a", { href: `#addons?${new URLSearchParams({ addon: name })}` }, name);
  return row(name, [
    [link, origin && make("small", {}, version(origin))],
    [badge(state)],
    [make("span", { class: "short" }, `${ready} of ${all}`)],
    waves.map(waveBadge),
    [message, rollback].map((text) => text && make("div", { class: "prose" }, text)),
    ...(mayAct ? [[actions(addon)]] : []),
  ]);
}

/** @type {import("./hub.js").View} */
export async function addons(query, session) {
  /** @type {Own & import("./dom.js").Screenful} */
  const found = await ask("GET", `addons?${query}`);
  if (found.isEmpty && found.sources.length === 0) {
    const how = make("pre", {}, "towline apply -f addon.yaml --wait");
    return [advice("No addons yet", "An Addon keeps manifests or a chart on many clusters:", how)];
  }
  const mayAct = session.user?.role === "administrator";
  const last = mayAct ? ["Actions"] : [];
  const sources = found.sources.map((source) => sourceRow(source, mayAct));
  const rollouts = found.addons.map((addon) => rolloutRow(addon, mayAct));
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
  const sourceTitles = ["Source", "State", "Version", "Commit or problem", ...last];
  const titles = ["Addon", "Rollout", "Clusters ready", "Waves", "Reason", ...last];
  return [
    ...(sources.length > 0 ? [table("Sources", sourceTitles, sources)] : []),
    ...(rollouts.length > 0 ? [table("Rollouts", titles, rollouts)] : []),
    table("Addons by cluster", ["Cluster", "Addon", "State", "Wave", "Revision", "Reason"], lines),
    pager(found),
  ];
}
