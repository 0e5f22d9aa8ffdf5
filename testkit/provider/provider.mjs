// A real OpenID provider on loopback: node provider.mjs PORT CERTIFICATE KEY [REDIRECT_URI...]
// Any login and password pass. A login such as "ann+dev+ops" is "ann", in the groups "dev" and "ops".

import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import Provider, { errors } from "oidc-provider";

const [port, certificate, key, ...pages] = process.argv.slice(2);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

/** @type {import("oidc-provider").FindAccount} */
function findAccount(_context, login) {
  const [name, ...groups] = login.split("+");
  const claims = { sub: login, email: `${name}@example.com`, email_verified: true, groups };
  return { accountId: login, claims: () => claims };
}

const provider = new Provider(`https://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "towline-cli",
      application_type: pages.length ? "web" : "native",
      token_endpoint_auth_method: "none",
      redirect_uris: ["http://127.0.0.1/callback", "http://localhost/elsewhere", ...pages],
      grant_types: [
        "authorization_code",
        "refresh_token",
        "urn:ietf:params:oauth:grant-type:device_code",
      ],
    },
  ],
  claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
  conformIdTokenClaims: false,
  cookies: { keys: ["for tests"] },
  features: { deviceFlow: { enabled: true } },
  // Like Keycloak, it demands PKCE when a device flow begins too.
  extraParams: {
    code_challenge({ oidc }, value) {
      if (value || oidc.body?.code_challenge) return;
      throw new errors.InvalidRequest("Missing parameter: code_challenge");
    },
  },
  findAccount,
  issueRefreshToken: () => true,
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  pkce: { required: () => true },
});

const tls = { cert: readFileSync(certificate), key: readFileSync(key) };
createServer(tls, provider.callback()).listen(Number(port), "127.0.0.1");
