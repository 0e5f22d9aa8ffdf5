// The player of recorded sessions.

import { find, make } from "./dom.js";
import { moment } from "./format.js";
import { ask } from "./hub.js";
import { Terminal } from "./terminal.js";

/**
 * @typedef {object} Recording
 * @property {string} id
 * @property {string | null} user
 * @property {string | null} alias
 * @property {string | null} as
 * @property {string} cluster
 * @property {string} namespace
 * @property {string} pod
 * @property {string | null} container
 * @property {string | null} program
 * @property {string} began
 * @property {string} updated
 * @property {string | null} ending
 * @property {number | null} exitCode
 *
 * @typedef {object} CastEvent
 * @property {number} at The seconds of playing time, in which pauses are shortened.
 * @property {number} time The seconds since the session began.
 * @property {string} code
 * @property {string} data
 *
 * @typedef {object} Playback
 * @property {string} id
 * @property {CastEvent[]} events
 * @property {Terminal} terminal
 * @property {number} applied How many of the events the terminal has had.
 * @property {number} position
 * @property {boolean} isPlaying
 */

const LONGEST_PAUSE_SECONDS = 2;
/** A longer recording would take too much of the browser's memory. */
const MAX_CHARACTERS = 32 << 20;
const FRAME_MILLIS = 40;

/** @type {Record<string, string>} */
const ENDINGS = {
  accessEnded: "access ended",
  malformed: "malformed frame",
  tooLarge: "size limit",
  storeFailed: "store failed",
};

const panel = find("#player", HTMLElement);
const screen = find("#player-screen", HTMLElement);
const toggle = find("#player-toggle", HTMLButtonElement);
const slider = find("#player-position", HTMLInputElement);
const speed = find("#player-speed", HTMLSelectElement);
const clock = find("#player-time", HTMLElement);

/** @type {Playback | undefined} */
let playback;
let timer = 0;

/**
 * @param {Recording} recording
 * @returns {string}
 */
export function ending({ ending: how, exitCode }) {
  if (!how) return "still open";
  return how === "closed" && exitCode !== null ? `exit code ${exitCode}` : (ENDINGS[how] ?? how);
}

/**
 * @param {number} seconds
 * @returns {string}
 */
function minutes(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

/** @param {Terminal} terminal */
function draw(terminal) {
  const lines = terminal.runs().map((runs) => {
    const spans = runs.map(({ text, pen }) => {
      const span = document.createElement("span");
      span.textContent = text;
      const colors = [pen.color ?? "var(--ink)", pen.background ?? "var(--glass)"];
      [span.style.color, span.style.backgroundColor] = pen.isInverse ? colors.reverse() : colors;
      span.style.fontWeight = pen.isBold ? "bold" : "";
      span.style.textDecoration = pen.isUnderlined ? "underline" : "";
      return span;
    });
    return make("div", {}, ...spans);
  });
  screen.replaceChildren(...lines);
}

/**
 * Plays one frame. It stops early at a flood of output, so that the page stays usable.
 * @param {number} seconds The playing time that has passed since the frame before.
 */
function advance(seconds) {
  clearTimeout(timer);
  if (!playback) return;
  const { events, terminal, applied } = playback;
  const last = events.at(-1);
  playback.position = Math.min(playback.position + seconds, last?.at ?? 0);
  const began = performance.now();
  let next = events[playback.applied];
  while (next && next.at <= playback.position && performance.now() - began < FRAME_MILLIS) {
    if (next.code === "o") terminal.write(next.data);
    if (next.code === "r") terminal.resize(...next.data.split("x").map(Number));
    next = events[++playback.applied];
  }
  if (applied === 0 || applied !== playback.applied) draw(terminal);
  playback.isPlaying &&= Boolean(next);
  toggle.textContent = playback.isPlaying ? "Pause" : "Play";
  slider.value = String(playback.position);
  const time = events[playback.applied - 1]?.time ?? 0;
  clock.textContent = `${minutes(time)} of ${minutes(last?.time ?? 0)}`;
  const step = playback.isPlaying ? (FRAME_MILLIS / 1000) * Number(speed.value) : 0;
  if (next && next.at <= playback.position) timer = window.setTimeout(advance, 0, 0);
  else if (step) timer = window.setTimeout(advance, FRAME_MILLIS, step);
}

/** @param {number} position */
function seek(position) {
  if (!playback) return;
  if (position < playback.position)
    Object.assign(playback, { terminal: new Terminal(), applied: 0 });
  playback.position = position;
  advance(0);
}

/**
 * @param {string} id
 * @returns {Promise<{recording: Recording, events: CastEvent[], isWhole: boolean}>}
 */
async function load(id) {
  /** @type {CastEvent[]} */
  const events = [];
  let characters = 0;
  for (let from = 0; ; ) {
    /** @type {{recording: Recording, text: string, next: number | null}} */
    const { recording, text, next } = await ask("POST", `replay?${new URLSearchParams({ id })}`, {
      from,
    });
    for (const line of text.split("\n").filter((it) => it.startsWith("["))) {
      const [time, code, data] = JSON.parse(line);
      const before = events.at(-1) ?? { at: 0, time: 0 };
      const at = before.at + Math.min(time - before.time, LONGEST_PAUSE_SECONDS);
      events.push({ at, time, code, data });
    }
    characters += text.length;
    if (next === null || characters > MAX_CHARACTERS)
      return { recording, events, isWhole: next === null };
    from = next;
  }
}

/** Stops the player, and forgets its recording. */
export function closePlayer() {
  playback = undefined;
  panel.hidden = true;
  screen.replaceChildren();
}

/**
 * Plays a recording from its start, unless it is the one in the player.
 * @param {string} id
 * @returns {Promise<void>}
 */
export async function openPlayer(id) {
  if (playback?.id === id) return;
  closePlayer();
  /** @type {Playback} */
  const own = {
    id,
    events: [],
    terminal: new Terminal(),
    applied: 0,
    position: 0,
    isPlaying: true,
  };
  playback = own;
  const { recording, events, isWhole } = await load(id).catch((error) => {
    if (playback === own) closePlayer();
    throw error;
  });
  if (playback !== own) return;
  const { alias, user, namespace, pod, cluster, began } = recording;
  const title = `${alias ?? user} in ${namespace}/${pod} of ${cluster}, ${moment(began)}`;
  const markers = events.filter(({ code }) => code === "m");
  const notes = [
    ...markers.map(({ time, data }) => `At ${minutes(time)}: ${data}.`),
    `Ending: ${ending(recording)}.`,
    !isWhole && `Only the start is loaded. For all of it, run: towline session play ${id}`,
  ];
  find("#player-title", HTMLElement).textContent = title;
  find("#player-notes", HTMLElement).textContent = notes.filter(Boolean).join(" ");
  const time = (Date.parse(recording.updated) - Date.parse(began)) / 1000;
  const last = events.at(-1);
  if (isWhole && last && time > last.time) events.push({ at: last.at, time, code: "", data: "" });
  own.events = events;
  slider.max = String(events.at(-1)?.at ?? 0);
  panel.hidden = false;
  panel.scrollIntoView({ block: "nearest" });
  advance(0);
}

toggle.addEventListener("click", () => {
  if (!playback) return;
  playback.isPlaying = !playback.isPlaying;
  seek(playback.applied === playback.events.length ? 0 : playback.position);
});

slider.addEventListener("input", () => {
  // A slider rounds its value, and its end must still show the last event.
  const isAtEnd = slider.valueAsNumber > Number(slider.max) - 0.001;
  seek(isAtEnd ? Number.POSITIVE_INFINITY : slider.valueAsNumber);
});
