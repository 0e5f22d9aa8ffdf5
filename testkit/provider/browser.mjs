// A person at Chromium: node browser.mjs LOGIN URL
// It logs in and consents, or with the login "cancel" refuses, and prints the text of the last page.

import { chromium } from "playwright-core";

const [login, url] = process.argv.slice(2);
const onlyLoopback = "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost";
const browser = await chromium.launch({
  executablePath: "/usr/bin/chromium",
  args: ["--no-proxy-server", `--host-resolver-rules=${onlyLoopback}`],
});
const page = await browser.newPage({ ignoreHTTPSErrors: true });
page.setDefaultTimeout(100_000);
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
