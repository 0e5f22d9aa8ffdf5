// Formatting rates, durations and times for people.

/**
 * @param {number} bytes
 * @returns {string}
 */
export function rate(bytes) {
  const units = ["B/s", "kB/s", "MB/s", "GB/s"];
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), units.length - 1);
  const value = bytes / 1000 ** power;
  return `${value.toFixed(power > 0 && value < 10 ? 1 : 0)} ${units[power]}`;
}

/**
 * @param {number} millis
 * @returns {string}
 */
export function duration(millis) {
  if (millis >= 60_000) return age(millis);
  if (millis >= 1000) return `${(millis / 1000).toFixed(1)} s`;
  return `${millis.toFixed(millis < 10 ? 1 : 0)} ms`;
}

/**
 * @param {number} millis
 * @returns {string}
 */
export function age(millis) {
  const seconds = Math.max(Math.floor(millis / 1000), 0);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86_400) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} days`;
}

/**
 * @param {string} time
 * @returns {string}
 */
export function moment(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}
