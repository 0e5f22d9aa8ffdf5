// Visits to the fleet page and to Apps: node visits.mjs VISIT URL
// Any error that a script throws, and any dialog that was not expected, fails the visit.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { launch } from "./chromium.mjs";

const [visit, url] = process.argv.slice(2);
const { BINARY, TOKEN, MARKUP, SPACE } = process.env;
const [wiki, shop] = ["wiki", "shop"].map((name) => `${name}.apps.example.test`);
const { browser, page } = await launch([wiki, shop]);
const errors = [];
page.on("pageerror", (error) => errors.push(error.message));
page.on("dialog", (dialog) => {
  if (!dialog.message().startsWith("Approve prod-shell for ann@")) errors.push(dialog.message());
  return dialog.accept();
});

const shows = (text) => page.getByText(text).locator("visible=true").first().waitFor();
const rows = page.locator("section:not([hidden]) tbody tr");
const rowOf = (...texts) => texts.reduce((all, hasText) => all.filter({ hasText }), rows).first();
const open = (name) => page.getByRole("link", { name, exact: true }).click();

async function signIn(login, at = url) {
  await page.goto(at);
  await page.getByRole("button", { name: "Log in with sso" }).click();
  await page.locator("[name=login]").fill(login);
  await page.locator("[name=password]").fill("any");
  await page.getByRole("button", { name: "Sign-in" }).click();
  await page.getByRole("button", { name: "Continue" }).click();
}

/** Runs in a page. It returns what the page can read of an address, in each way that there is. */
async function readable(target) {
  const fetched = (options) =>
    fetch(target, { credentials: "include", ...options }).then(
      (response) => response.text(),
      () => "",
    );
  const socket = new WebSocket(target.replace("https", "wss"));
  const heard = new Promise((resolve) => {
    socket.onmessage = ({ data }) => resolve(data);
    socket.onclose = () => resolve("");
  });
  const frame = Object.assign(document.createElement("iframe"), { src: target });
  await new Promise((resolve) => {
    frame.onload = resolve;
    document.body.append(frame);
  });
  const texts = [
    await fetched({}),
    await fetched({ headers: { "Towline-Page": "1" } }),
    await fetched({ method: "POST", mode: "no-cors" }),
    await heard,
    frame.contentDocument?.body.textContent ?? "",
  ];
  return texts.join("");
}

const visits = {
  async approve() {
    await signIn("bo+leads");
    await open("Access");
    await rowOf("ann@example.com", "prod-shell", MARKUP, "pending").waitFor();
    assert.equal(await page.locator("main img").count(), 0);
    assert(await page.getByRole("link", { name: "Sessions" }).isHidden());
    await page.getByRole("button", { name: /^Approve/ }).click();
    await rowOf("approved by bo@example.com").waitFor();
  },

  async replay() {
    await signIn("cy+auditors");
    await open("Sessions");
    await rowOf("ann@example.com", "access ended").getByRole("link").click();
    const screen = page.locator("#player-screen");
    await screen.getByText("Password:").first().waitFor();
    await page.getByLabel("Position").press("End");
    await shows("its grant has ended");
    const lines = (await screen.locator("div").allTextContents()).map((line) => line.trimEnd());
    assert.equal(lines.length, 40);
    for (const line of ["it has 14 letters", MARKUP, "right", "a\ufffdb"]) {
      assert(lines.includes(line), `${line} is not in ${lines.join("\n")}`);
    }
    assert.equal(await page.locator("main img").count(), 0);
    assert.equal(await page.title(), "Recorded sessions · towline");
    await page.getByLabel("Position").press("Home");
    await screen.getByText("it has 14 letters").waitFor({ state: "detached" });
  },

  async ask() {
    await signIn("ann+developers");
    await open("Access");
    await page.getByLabel("Reason").fill("a slow query");
    await page.getByLabel("For", { exact: true }).fill("9h");
    await page.getByRole("button", { name: "Ask" }).click();
    await shows("is given for 1s to 4h");
    await page.getByLabel("For", { exact: true }).fill("20m");
    await page.getByRole("button", { name: "Ask" }).click();
    await rowOf("a slow query", "20m", "pending").waitFor();
    assert.equal(await page.getByRole("button", { name: /^Approve/ }).count(), 0);
  },

  async look() {
    await page.goto(url);
    await page.getByLabel("Hub token").fill(TOKEN);
    await page.keyboard.press("Enter");
    await open("one");
    await page.locator("#cluster").getByLabel("Namespace").fill(SPACE);
    await page.getByRole("button", { name: "Check" }).click();
    await rowOf("deployment/stuck", "absent:local").waitFor();
    await page.getByRole("table", { name: "Nodes" }).getByText("ready").waitFor();
    await open("Search");
    await page.getByLabel("Kind").fill("pods");
    const filter = page.locator("#search").getByLabel("Filter");
    await filter.fill('spec.containers.exists(c, c.image == "absent:local")');
    await page.keyboard.press("Enter");
    await rowOf("one", SPACE, "stuck-").waitFor();
    await shows("Incomplete: 1 of 2 clusters did not answer");
    await filter.fill("spec.(");
    await page.keyboard.press("Enter");
    await page.getByRole("alert").getByText(/./).waitFor();
    assert.equal(await rows.count(), 0);
  },

  async apps() {
    const { port } = new URL(url);
    const [wikiUrl, shopUrl] = [wiki, shop].map((host) => `https://${host}:${port}`);
    await signIn("ann+developers", `${wikiUrl}/deep?a=1&b=%2F#part`);
    await shows("ann@example.com at /deep?a=1&b=%2F, with the cookies []");
    assert.equal(new URL(page.url()).hash, "#part");
    await page.getByRole("button", { name: "Log in to the app" }).click();
    await shows("with the cookies [login=wiki]");
    await shows("the socket says: hello ann@example.com, with login=wiki");
    assert.equal(await page.evaluate(() => document.cookie), "");

    await page.goto(`${url}/towline/#apps`);
    await open(shopUrl);
    await shows("ann@example.com at /, with the cookies []");
    assert.match(await page.evaluate(readable, `${shopUrl}/secret`), /the secret of shop/);
    for (const target of [`${wikiUrl}/secret`, `${url}/towline/page/session`, `${url}/towline/`]) {
      assert.equal(await page.evaluate(readable, target), "", target);
    }
    // The hub's own paths do not exist at an App's host.
    assert.match(await page.evaluate(readable, `${shopUrl}/towline/page/session`), /at \/towline/);

    await page.goto(wikiUrl);
    await shows("the secret was asked for 0 times");
    await shows("the socket says: hello");
    execFileSync(BINARY, ["delete", "grant", "dashboards"]);
    await shows("the socket has closed");
    assert.equal((await page.reload()).status(), 403);
  },
};

try {
  await visits[visit]();
  assert.deepEqual(errors, []);
} catch (error) {
  console.error(errors, page.url(), await page.locator("body").innerText());
  throw error;
}
await browser.close();
console.log("done");
