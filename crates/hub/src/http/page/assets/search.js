// The search view: the objects of one kind in every cluster that the user reaches.

import { advice, make, row, table } from "./dom.js";
import { ask } from "./hub.js";

/**
 * @typedef {{cluster: string, namespace: string, name: string, cells: [string, string][]}} Found
 * @typedef {{rows: Found[], total: number, asked: number, unanswered: Record<string, string>}} Result
 */

/** @type {import("./hub.js").View} */
export async function search(query) {
  if (!query.has("kind")) {
    const words = "Each cluster is asked as you. A filter is a CEL expression, such as:";
    const example = make("pre", {}, 'spec.containers.exists(c, c.image.contains("nginx"))');
    return [advice("Name a kind, such as pods", words, example)];
  }
  /** @type {Result} */
  const { rows, total, asked, unanswered } = await ask("GET", `search?${query}`);
  const titles = [...new Set(rows.flatMap(({ cells }) => cells.map(([title]) => title)))];
  const lines = rows.map(({ cluster, namespace, name, cells }) => {
    const texts = new Map(cells);
    const link = make("a", { href: `#cluster?${new URLSearchParams({ name: cluster })}` }, cluster);
    const rest = titles.map((title) => [texts.get(title)]);
    return row(`${cluster} ${namespace} ${name}`, [[link], [namespace], [name], ...rest]);
  });
  const causes = Object.entries(unanswered).map(([name, why]) =>
    make("div", {}, `${name}: ${why}`),
  );
  const warning = `Incomplete: ${causes.length} of ${asked} clusters did not answer`;
  const first = rows.length < total ? ` The first ${rows.length} are shown.` : "";
  const count = `${total.toLocaleString()} found in the ${asked - causes.length} of ${asked} clusters that answered.`;
  return [
    ...(causes.length ? [advice(warning, ...causes)] : []),
    make("p", { class: "quiet" }, count, first),
    ...(lines.length ? [table("Objects", ["Cluster", "Namespace", "Name", ...titles], lines)] : []),
  ];
}
