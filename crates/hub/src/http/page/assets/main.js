// Choosing the displayed view, and refreshing it. The URL's fragment holds the user's choices.

import { access, requestAccess } from "./access.js";
import { addons } from "./addons.js";
import { apps, takeAppFromQuery } from "./apps.js";
import { audit, fixStart } from "./audit.js";
import { cluster } from "./cluster.js";
import { clusters, saveKubeconfig } from "./clusters.js";
import { find, make, show } from "./dom.js";
import { ask, Refusal } from "./hub.js";
import { planes } from "./planes.js";
import { closePlayer } from "./player.js";
import { search } from "./search.js";
import { sessions } from "./sessions.js";

/** @type {Map<string, import("./hub.js").View>} */
const VIEWS = new Map(
  Object.entries({ clusters, cluster, search, apps, access, sessions, addons, planes, audit }),
);
/**
 * The views that ask clusters are refreshed less often, or only when the user says so.
 * @type {Record<string, number>}
 */
const SLOWER_MILLIS = { cluster: 15_000, search: Number.POSITIVE_INFINITY };
const INTERVAL_MILLIS = 2000;
const TYPING_MILLIS = 150;
const SLOW_MILLIS = 1500;

const trouble = find("#trouble", HTMLElement);
const notice = find("#notice", HTMLElement);
const pace = find("#pace", HTMLElement);
const live = find("#live", HTMLInputElement);

/** @type {import("./hub.js").Session | undefined} */
let session;
/** Counts refreshes, so that a slow answer cannot replace a later one. */
let round = 0;
let timer = 0;
/** How long the refresh before this one took. */
let lastMillis = 0;
/** A button does nothing while an earlier press is under way. */
let isBusy = false;

/** @returns {{name: string, query: URLSearchParams}} */
function place() {
  const [name, query] = location.hash.slice(1).split("?");
  const isOffered = VIEWS.has(name) && session?.user?.views.includes(name);
  const shown = isOffered ? name : "clusters";
  return { name: session?.user ? shown : "login", query: new URLSearchParams(query) };
}

/**
 * @param {unknown} error
 * @returns {string}
 */
function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.startsWith("towline") ? text : text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {number} millis */
function refreshIn(millis) {
  clearTimeout(timer);
  timer = window.setTimeout(refresh, millis);
}

async function refresh() {
  clearTimeout(timer);
  const own = ++round;
  const began = performance.now();
  const slow = window.setTimeout(() => {
    if (own === round) pace.textContent = "Waiting for the hub…";
  }, SLOW_MILLIS);
  try {
    await readSession();
    if (own !== round) return;
    const { name, query } = place();
    const view = VIEWS.get(name);
    if (!view || !session) return;
    const nodes = await view(query, session);
    if (own !== round) return;
    show(find(`#${name} .content`, HTMLElement), nodes);
    trouble.textContent = "";
  } catch (error) {
    if (own !== round) return;
    if (error instanceof Refusal && error.code === 401 && session) {
      notice.textContent = "Your login has ended.";
      return start();
    }
    // A search's earlier result would look like the answer to the new question.
    const isSearch = place().name === "search";
    if (isSearch) find("#search .content", HTMLElement).replaceChildren();
    const words = `${sentence(error).replace(/(?<![.?])$/, ".")}${isSearch ? "" : " What is shown may be out of date."}`;
    if (trouble.textContent !== words) trouble.textContent = words;
  } finally {
    clearTimeout(slow);
  }
  // A search that is slow every time takes a tenth of the hub's time at most.
  const took = performance.now() - began;
  const wait = Math.max(INTERVAL_MILLIS, Math.min(10 * Math.min(took, lastMillis), 30_000));
  lastMillis = took;
  const isSlowed = live.checked && wait > 2 * INTERVAL_MILLIS && !(place().name in SLOWER_MILLIS);
  pace.textContent = isSlowed ? `every ${Math.round(wait / 1000)} s, since the hub is slow` : "";
  const pause = Math.max(wait, SLOWER_MILLIS[place().name] ?? 0);
  if (live.checked && !document.hidden && Number.isFinite(pause)) refreshIn(pause);
}

/** Shows the section that the address names, with its form filled in. */
function arrange() {
  const { name, query } = place();
  const heading = find(`#${name} h1`, HTMLElement);
  const isNew = find(`#${name}`, HTMLElement).hidden;
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== name;
  for (const link of find("#views", HTMLElement).querySelectorAll("a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    link.hidden = !session?.user?.views.includes(link.hash.slice(1));
  }
  if (name !== "sessions" || !query.has("play")) closePlayer();
  for (const field of document.querySelectorAll(`#${name} [name]`)) {
    if (field instanceof HTMLInputElement && field.type === "checkbox") {
      field.checked = query.has(field.name);
    } else if (field instanceof HTMLInputElement || field instanceof HTMLSelectElement) {
      field.value = query.get(field.name) ?? "";
    }
  }
  document.title = `${heading.textContent} · towline`;
  if (isNew) heading.focus();
}

/** Runs at each refresh, since a grant may change the role and another tab may change the login. */
async function readSession() {
  /** @type {import("./hub.js").Session} */
  const found = await ask("GET", "session");
  const { user, issuers, failure } = found;
  const before = session;
  session = found;
  if (before && JSON.stringify(before.user) === JSON.stringify(user)) return;
  if (before?.user && !user) notice.textContent = "Your login has ended.";
  for (const content of document.querySelectorAll(".content")) content.replaceChildren();
  find("#views", HTMLElement).hidden = !user;
  find("#account", HTMLElement).hidden = !user;
  find("#user", HTMLElement).textContent = [user?.name, user?.role].filter(Boolean).join(", ");
  find("#about", HTMLElement).textContent = `${found.url} · towline ${found.version}`;
  const buttons = issuers.map((name) =>
    make("button", { type: "button", "data-issuer": name }, `Log in with ${name}`),
  );
  show(find("#issuers", HTMLElement), buttons);
  trouble.textContent = failure ? sentence(failure) : "";
  arrange();
}

/** @returns {Promise<void>} */
function start() {
  session = undefined;
  for (const content of document.querySelectorAll(".content")) content.replaceChildren();
  return refresh();
}

/** @param {() => Promise<string | undefined | void>} work It may return a message for the user. */
async function attempt(work) {
  if (isBusy) return;
  isBusy = true;
  notice.textContent = "";
  try {
    notice.textContent = (await work()) ?? "";
    notice.classList.remove("bad");
  } catch (error) {
    notice.textContent = sentence(error);
    notice.classList.add("bad");
  }
  isBusy = false;
  if (notice.textContent) notice.scrollIntoView({ block: "nearest" });
}

document.addEventListener("click", ({ target, detail: clicks }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const { issuer, kubeconfig, action, path, question, set, to } = target.dataset;
  if (issuer) {
    const wanted = new URLSearchParams({ issuer, place: location.hash });
    attempt(async () => location.assign(await ask("POST", `login?${wanted}`)));
  } else if (kubeconfig) {
    if (clicks < 2) attempt(() => saveKubeconfig(kubeconfig));
  } else if (action) {
    if (!confirm(question)) return;
    attempt(() => ask("POST", path ?? "actions", JSON.parse(action)).finally(() => refreshIn(0)));
  } else if (target.id === "logout") {
    attempt(() => ask("DELETE", "session").then(start));
  } else if (set && to !== undefined) {
    const { name, query } = place();
    if (to) query.set(set, to);
    else query.delete(set);
    location.hash = `${name}?${query}`;
  }
});

/** @param {HTMLFormElement} form Its fields become the address. */
function choose(form) {
  const query = new URLSearchParams();
  new FormData(form).forEach((value, name) => {
    if (value) query.set(name, String(value));
  });
  fixStart(query, place().query);
  history.replaceState(null, "", `#${place().name}?${query}`);
}

document.addEventListener("input", ({ target }) => {
  if (target === live) return live.checked ? refreshIn(0) : clearTimeout(timer);
  const form = target instanceof Element && target.closest("form");
  if (!form || !session?.user || form.id || "onSubmit" in form.dataset) return;
  choose(form);
  closePlayer();
  refreshIn(TYPING_MILLIS);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (session?.user && form instanceof HTMLFormElement) {
    if (form.id === "request-form")
      return attempt(() => requestAccess().finally(() => refreshIn(0)));
    choose(form);
    return refreshIn(0);
  }
  const field = find("#token", HTMLInputElement);
  attempt(async () => {
    await ask("POST", "session", { token: field.value });
    field.value = "";
    await start();
  });
});

document.addEventListener("keydown", (event) => {
  const field = document.querySelector("section:not([hidden]) input");
  const isTyping = event.target instanceof HTMLInputElement && event.target.type !== "checkbox";
  if (event.key === "/" && !isTyping && field instanceof HTMLInputElement) {
    event.preventDefault();
    field.select();
  }
});

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && live.checked && place().name !== "search") refreshIn(0);
});

window.addEventListener("hashchange", () => {
  notice.textContent = "";
  if (session) arrange();
  refreshIn(0);
});

takeAppFromQuery();
start();
