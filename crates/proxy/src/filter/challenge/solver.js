// Solves the puzzle in the page, puts the answer in a cookie, and loads the page again.
// Browsers offer crypto.subtle only over HTTPS, so SHA-256 (FIPS 180-4) is computed here.

const ANSWER_COOKIE = "towline_answer";
const HASHES_BETWEEN_PAUSES = 50000;
const MAX_TRIES_A_MINUTE = 5;

/** @type {number[]} */
const primes = [];
for (let number = 2; primes.length < 64; number++) {
  if (primes.every((prime) => number % prime !== 0)) {
    primes.push(number);
  }
}
const INITIAL_STATE = Int32Array.from(primes.slice(0, 8), (n) => (Math.sqrt(n) % 1) * 2 ** 32);
const ROUND_CONSTANTS = Int32Array.from(primes, (n) => (Math.cbrt(n) % 1) * 2 ** 32);
const words = new Int32Array(64);

/** @type {(word: number, bits: number) => number} */
const rotate = (word, bits) => (word >>> bits) | (word << (32 - bits));

/**
 * Counts the leading zero bits, up to 32, in the digest of a text that fits in one block.
 * @param {string} text At most 55 ASCII characters.
 * @returns {number}
 */
function leadingZeros(text) {
  words.fill(0, 0, 16);
  for (let i = 0; i <= text.length; i++) {
    words[i >> 2] |= (i < text.length ? text.charCodeAt(i) : 0x80) << (24 - 8 * (i & 3));
  }
  words[15] = text.length * 8;
  for (let i = 16; i < 64; i++) {
    const early = words[i - 15];
    const late = words[i - 2];
    const earlyMix = rotate(early, 7) ^ rotate(early, 18) ^ (early >>> 3);
    const lateMix = rotate(late, 17) ^ rotate(late, 19) ^ (late >>> 10);
    words[i] = words[i - 16] + earlyMix + words[i - 7] + lateMix;
  }
  let [a, b, c, d, e, f, g, h] = INITIAL_STATE;
  for (let i = 0; i < 64; i++) {
    const choice = (e & f) ^ (~e & g);
    const majority = (a & b) ^ (a & c) ^ (b & c);
    const mix = rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25);
    const sum = (h + mix + choice + ROUND_CONSTANTS[i] + words[i]) | 0;
    h = g;
    g = f;
    f = e;
    e = (d + sum) | 0;
    d = c;
    c = b;
    b = a;
    a = (sum + (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + majority) | 0;
  }
  return Math.clz32(a + INITIAL_STATE[0]);
}

/**
 * @param {string} puzzle
 * @returns {Promise<string>}
 */
async function solve(puzzle) {
  const bits = Number.parseInt(puzzle, 10);
  for (let count = 1; ; count++) {
    const answer = `${puzzle}.${count.toString(36)}`;
    if (leadingZeros(answer) >= bits) {
      return answer;
    }
    if (count % HASHES_BETWEEN_PAUSES === 0) {
      await new Promise((resume) => setTimeout(resume));
    }
  }
}

/**
 * Counts this try. A browser whose address keeps changing would otherwise load the page for ever.
 * @returns {boolean}
 */
function mayTry() {
  try {
    /** @type {number[]} */
    const earlier = JSON.parse(sessionStorage.getItem(ANSWER_COOKIE) ?? "[]");
    const recent = earlier.filter((time) => Date.now() - time < 60000);
    sessionStorage.setItem(ANSWER_COOKIE, JSON.stringify([...recent, Date.now()]));
    return recent.length < MAX_TRIES_A_MINUTE;
  } catch {
    return true;
  }
}

/**
 * @param {HTMLElement} status
 * @returns {Promise<void>}
 */
async function run(status) {
  if (!mayTry()) {
    status.textContent = "The check keeps failing. Wait a minute, and load the page again.";
    return;
  }
  const cookie = `${ANSWER_COOKIE}=${await solve(status.dataset.puzzle ?? "")}`;
  // biome-ignore lint/suspicious/noDocumentCookie: The Cookie Store API needs HTTPS.
  document.cookie = `${cookie}; Path=/; Max-Age=60; SameSite=Lax`;
  if (document.cookie.includes(cookie)) {
    location.reload();
  } else {
    status.textContent = "This site needs cookies. Allow them, and load the page again.";
  }
}

document.querySelectorAll("p").forEach(run);
