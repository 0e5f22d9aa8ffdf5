// Visits to the fleet page: node page.mjs VISIT URL
// BINARY is towline, and TOKEN the administrator's. Any error that the page logs fails the visit.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { launch } from "./chromium.mjs";

const [visit, url] = process.argv.slice(2);
const { BINARY, TOKEN, MARKUP, AGENT, VIEWER } = process.env;
const { browser, page } = await launch();
const errors = [];
page.on("pageerror", (error) => errors.push(error.message));
page.on("dialog", (dialog) => errors.push(dialog.message()));
page.on("console", (line) => {
  if (line.type() === "error" && !line.text().includes("status of 401")) errors.push(line.text());
});

const towline = (words) => execFileSync(BINARY, words.split(" "), { encoding: "utf8" }).trim();
const shows = (text) => page.getByText(text).locator("visible=true").first().waitFor();
const rows = page.locator("section:not([hidden]) table").last().locator("tbody tr");
const rowOf = (...texts) => texts.reduce((all, hasText) => all.filter({ hasText }), rows).first();
const focus = () =>
  page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

async function tabTo(name) {
  for (let presses = 0; (await focus()) !== name; presses++) {
    assert(presses < 100, `Tab does not reach ${name}`);
    await page.keyboard.press("Tab");
  }
}

async function enter(token) {
  await page.getByLabel("Hub token").fill(token);
  await page.keyboard.press("Enter");
}

async function signIn(tab, login) {
  await tab.getByRole("button", { name: "Log in with sso" }).click();
  await tab.locator("[name=login]").fill(login);
  await tab.locator("[name=password]").fill("any");
  await tab.getByRole("button", { name: "Sign-in" }).click();
  await tab.getByRole("button", { name: "Continue" }).click();
}

/** The least contrast of any text on show, as WCAG measures it, and whether the page is dark. */
function colours() {
  const light = (colour) =>
    colour
      .match(/[\d.]+/g)
      .slice(0, 3)
      .map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4)
      .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = (element) => {
    const own = getComputedStyle(element).backgroundColor;
    return own.startsWith("rgba") ? behind(element.parentElement) : light(own);
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeValue?.trim());
  const ratios = [...document.querySelectorAll("body *")]
    .filter((element) => element.checkVisibility() && hasText(element))
    .map((element) => light(getComputedStyle(element).color) / behind(element))
    .map((ratio) => Math.max(ratio, 1 / ratio));
  return { least: Math.min(...ratios), isDark: behind(document.body) < 0.2 };
}

const visits = {
  async owner() {
    await enter(TOKEN.slice(0, -4));
    await page.locator("#notice.bad").waitFor();
    await enter(TOKEN);
    await shows("towline install agent --name prod");

    const join = towline("cluster add prod --label env=live");
    await rowOf("prod", "env=live", "no agent yet").waitFor();
    await tabTo("Kubeconfig for prod");
    const agent = spawn(BINARY, ["agent", "--data-dir", "agent"], {
      env: { ...process.env, TOWLINE_JOIN: join },
      stdio: "ignore",
    });
    process.on("exit", () => agent.kill());
    await rowOf(/connected/, /v1\.\d+/, /\d ms/)
      .getByRole("img")
      .waitFor();
    assert.equal(await focus(), "Kubeconfig for prod");
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      page.keyboard.press("Enter"),
    ]);
    await download.saveAs(download.suggestedFilename());
    await shows("Saved prod.yaml, which works until");
    agent.kill();
    await rowOf("disconnected").waitFor();

    await tabTo("Audit log");
    await page.keyboard.press("Enter");
    await rowOf("logged in to the fleet page").waitFor();
    await page.keyboard.press("/");
    await page.keyboard.type("nobody-at-all");
    await shows("Nothing matches the filter.");
    await page.reload();
    await shows("Nothing matches the filter.");
    await tabTo("Log out");
    await page.keyboard.press("Enter");
    await page.getByLabel("Hub token").waitFor();
    assert.equal(await page.locator("table").count(), 0);
  },

  async failure() {
    await enter(TOKEN);
    await page.getByRole("link", { name: "1 of 1 failed" }).click();
    await rowOf("one", "failed", MARKUP).waitFor();
    await page.getByRole("link", { name: "Audit log" }).click();
    await page.getByLabel("Resource").fill("secrets");
    await page.getByLabel("Outcome").selectOption("denied");
    await rowOf("list", "denied 403", MARKUP).waitFor();
    await rows.nth(1).waitFor({ state: "detached" });
    assert.equal(await page.locator("main img").count(), 0);

    for (const colorScheme of ["light", "dark"]) {
      await page.emulateMedia({ colorScheme });
      for (const name of ["Clusters", "Addons", "Audit log"]) {
        await page.getByRole("link", { name, exact: true }).click();
        await page.getByRole("heading", { name }).waitFor();
        await rows.first().waitFor();
        const { least, isDark } = await page.evaluate(colours);
        assert(
          least >= 4.5 && isDark === (colorScheme === "dark"),
          `${name} ${colorScheme} ${least}`,
        );
      }
    }
    assert.deepEqual(errors, []);
    await assert.rejects(page.addScriptTag({ content: "alert(2)" }), /TrustedScript/);
    errors.length = 0;
  },

  async person() {
    await page.getByRole("button", { name: "Log in with sso" }).click();
    await page.getByRole("link", { name: "Cancel" }).click();
    await page
      .getByRole("alert")
      .getByText(/access_denied|aborted/)
      .waitFor();
    await signIn(page, "ann+developers");
    await shows("ann@example.com");
    await rowOf("test").waitFor();
    assert.equal(await rows.count(), 1);
    assert(await page.getByRole("link", { name: "Audit log" }).isHidden());
    await page.getByRole("button", { name: "Kubeconfig for test" }).click();
    await shows("Saved test.yaml");

    towline("delete grant developers");
    await shows("No cluster is granted to you");
    const sessions = JSON.parse(towline("token list -o json")).filter((token) => token.issuer);
    towline(`token revoke ${sessions.find((token) => !token.clusters).id}`);
    await shows("Your login has ended.");
    // The provider's own pages ask for a font from afar.
    errors.length = 0;
  },

  async deletion() {
    await enter(TOKEN);
    await page.getByRole("link", { name: "Audit log" }).click();
    await page.locator("#audit").getByLabel("Name", { exact: true }).fill("prices");
    await page.getByLabel("Verb").selectOption("delete");
    await page.getByLabel("Within").selectOption("an hour");
    await rows.nth(2).waitFor({ state: "detached" });
    await rowOf("Bo", "dry run").waitFor();
    await page.getByLabel("Only changes").check();
    await rows.nth(1).waitFor({ state: "detached" });
    await page.locator("#audit").getByLabel("User").fill("aNN");
    await page.waitForURL(/aNN/);
    await rowOf("Ann", "delete", "configmaps prices").waitFor();
    const seen = await rows.allInnerTexts();
    assert(seen.length === 1 && !seen[0].includes("dry run"), seen.join());

    const colleague = await browser.newPage({ ignoreHTTPSErrors: true, locale: "en-US" });
    colleague.setDefaultTimeout(100_000);
    await colleague.clock.setSystemTime(Date.now() + 2 * 86_400_000);
    await colleague.goto(page.url());
    await signIn(colleague, "cy+auditors");
    const theirs = colleague.locator("section:not([hidden]) tbody tr");
    await theirs.filter({ hasText: "Ann" }).waitFor();
    assert.deepEqual(await theirs.allInnerTexts(), seen);
  },

  async addons() {
    await shows("admin.yaml");
    await enter(TOKEN);
    await page.getByRole("link", { name: "1 of 1 failed" }).click();
    await rowOf("prod-alerts", "first fault", "the second fault").waitFor();
    await page.goBack();
    await page.getByRole("link", { name: "1 of 1 ready" }).click();
    await rowOf("prod", "ready").waitFor();
    assert.equal(await page.getByText("prod-alerts").locator("visible=true").count(), 0);
    await page.goBack();

    await page.getByRole("button", { name: "Kubeconfig for dev" }).dblclick({ delay: 200 });
    await shows("Saved dev.yaml");
    await page.route("**/page/clusters*", () => {}, { times: 1 });
    await shows("Waiting for the hub");
    await page.reload();
    assert.equal(JSON.parse(towline("token list -o json")).length, 2);

    process.kill(Number(AGENT));
    await rowOf("prod", "disconnected", "1, state unknown").waitFor();
  },

  async steering() {
    const rollouts = page.getByRole("table", { name: "Rollouts" });
    const sources = page.getByRole("table", { name: "Sources" });
    const open = async (token) => {
      await enter(token);
      await page.getByRole("link", { name: "Addons", exact: true }).click();
      await sources.getByText(MARKUP).waitFor();
      await rollouts.getByText("wave 1: 0 of 1").waitFor();
    };
    await open(VIEWER);
    assert.equal(await page.getByRole("table").getByRole("button").count(), 0);
    const status = await page.evaluate(async () => {
      const action = {
        action: "suspend",
        object: { kind: "Repository", name: "fleet" },
        suspend: true,
      };
      const request = {
        method: "POST",
        headers: { "Towline-Page": "1" },
        body: JSON.stringify(action),
      };
      return (await fetch("page/actions", request)).status;
    });
    assert.equal(status, 403);
    await page.getByRole("button", { name: "Log out" }).click();
    await open(TOKEN);
    assert.match(errors.pop(), /status of 403/);

    page.removeAllListeners("dialog");
    page.on("dialog", (dialog) => dialog.accept());
    await rollouts.getByRole("button", { name: "Approve wave 1" }).click();
    await rollouts.getByText("wave 1: 1 of 1").waitFor();
    await rollouts.getByRole("button", { name: "Roll back" }).click();
    await rollouts.getByText("has rolled back from revision").waitFor();
    await rollouts.getByText("wave 1: 1 of 1").waitFor();
    await sources.getByRole("button", { name: "Suspend" }).click();
    await sources.getByRole("button", { name: "Resume" }).waitFor();
  },

  async planes() {
    await enter(TOKEN);
    await page.getByRole("link", { name: "Planes" }).click();
    await shows("No planes yet");
    towline("plane create dev --no-wait");
    await rowOf("start the API server", "done", /\d m?s/).waitFor({ timeout: 120_000 });
    towline("plane hibernate dev");
    await page.getByRole("heading", { name: /^hibernate/ }).waitFor();
    await page.getByRole("link", { name: "Clusters" }).click();
    await rowOf("dev", "hibernated").waitFor();
  },

  async crowd() {
    await enter(TOKEN);
    await shows("1 to 50 of 2,000");
    await rowOf("one", "connected").waitFor();
    assert((await page.locator("*").count()) < 3000);
    await page.getByRole("button", { name: "Next" }).click();
    await shows("51 to 100 of 2,000");
    assert.equal(await focus(), "Next");
    await page.keyboard.press("/");
    await page.keyboard.type("ZONE=z99");
    await shows("1 to 20 of 20");
    await rowOf("site-1999").waitFor();
    towline("cluster remove site-1999");
    await shows("1 to 19 of 19");
    await page.getByRole("link", { name: "1 connected" }).click();
    await shows("1 to 1 of 1");
  },
};

try {
  await page.goto(url);
  await visits[visit]();
  assert.deepEqual(errors, []);
} catch (error) {
  console.error(errors, await page.locator("body").innerText());
  throw error;
}
await browser.close();
console.log("done");
