// Debian's Chromium, which reaches only loopback and accepts any certificate there.

import { chromium } from "playwright-core";

/**
 * @param {string[]} hosts Further names that lead to loopback.
 * @returns {Promise<{browser: import("playwright-core").Browser, page: import("playwright-core").Page}>}
 */
export async function launch(hosts = []) {
  const named = hosts.map((host) => `MAP ${host} 127.0.0.1, `).join("");
  const onlyLoopback = `${named}MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost`;
  const browser = await chromium.launch({
    executablePath: "/usr/bin/chromium",
    args: ["--no-proxy-server", `--host-resolver-rules=${onlyLoopback}`],
  });
  const page = await browser.newPage({ ignoreHTTPSErrors: true, locale: "en-US" });
  page.setDefaultTimeout(100_000);
  return { browser, page };
}
