// A person at Chromium: node browser.mjs LOGIN URL
// It logs in and consents, or with the login "cancel" refuses, and prints the text of the last page.

import { launch } from "./chromium.mjs";

const [login, url] = process.argv.slice(2);
const { browser, page } = await launch();
await page.goto(url, { waitUntil: "commit" });

if (url.includes("user_code=")) {
  await page.getByRole("heading", { name: "Confirm Device" }).waitFor();
  await page.getByRole("button", { name: "Continue" }).click();
}
if (login === "cancel") {
  await page.getByRole("link", { name: "Cancel" }).click();
} else {
  await page.locator("[name=login]").fill(login);
  await page.locator("[name=password]").fill("any");
  await page.getByRole("button", { name: "Sign-in" }).click();
  await page.getByRole("button", { name: "Continue" }).click();
}
const last = page.getByText(/towline has|Sign-in Success|interrupted|aborted/).first();
console.log(await last.innerText());
await browser.close();
