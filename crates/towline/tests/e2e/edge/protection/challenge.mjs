// Passes the bot challenge in Chromium: node challenge.mjs URL...
// For each URL it prints the statuses of the documents that it loaded, and the backend's target.

import { launch } from "./chromium.mjs";

const { browser, page } = await launch(["*.test"]);
let statuses = [];
page.on("response", (response) => {
  if (response.request().isNavigationRequest()) {
    statuses.push(response.status());
  }
});
for (const url of process.argv.slice(2)) {
  statuses = [];
  await page.goto(url, { waitUntil: "commit" });
  const seen = JSON.parse(await page.locator("pre").textContent());
  console.log(`${statuses.join(" ")} ${seen.target}`);
}
await browser.close();
