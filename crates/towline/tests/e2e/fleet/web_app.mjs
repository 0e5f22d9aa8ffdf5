// A web app that has a login cookie and a WebSocket: node web_app.mjs HOST PORT KEYS
// It answers 401 unless the hub's assertion verifies against the key set KEYS. It is careless on
// purpose: it lets any origin read it, and sets its cookie for its whole domain.

import { createHash, createPublicKey, verify } from "node:crypto";
import { createServer } from "node:http";

const [host, port, keys] = process.argv.slice(2);
const secretReads = new Map();

function userOf({ headers }) {
  const [head, body, signature] = (headers["towline-assertion"] ?? "..").split(".");
  if (!signature) return undefined;
  const [{ kid }, claims] = [head, body].map((part) => JSON.parse(Buffer.from(part, "base64url")));
  const jwk = JSON.parse(keys).keys.find((key) => key.kid === kid);
  const key = { key: createPublicKey({ key: jwk, format: "jwk" }), dsaEncoding: "ieee-p1363" };
  const signed = Buffer.from(`${head}.${body}`);
  const isSigned = verify("sha256", signed, key, Buffer.from(signature, "base64url"));
  const isCurrent = claims.aud === `https://${headers.host}` && claims.exp > Date.now() / 1000;
  return isSigned && isCurrent ? (claims.email ?? claims.sub) : undefined;
}

const SCRIPT = `
  const say = (text) => document.body.append(Object.assign(document.createElement("p"), { textContent: text }));
  const socket = new WebSocket("wss://" + location.host + "/socket");
  socket.onmessage = ({ data }) => say("the socket says: " + data);
  socket.onclose = () => say("the socket has closed");`;

const server = createServer((request, response) => {
  const { headers, url } = request;
  const [user, name] = [userOf(request), headers.host.split(".")[0]];
  response.setHeader("Access-Control-Allow-Origin", headers.origin ?? "*");
  response.setHeader("Access-Control-Allow-Credentials", "true");
  if (!user) return response.writeHead(401).end();
  if (url === "/headers") return response.end(JSON.stringify(headers));
  if (url === "/secret") {
    secretReads.set(name, (secretReads.get(name) ?? 0) + 1);
    return response.end(`the secret of ${name}`);
  }
  if (url === "/login") {
    const cookie = `login=${name}; Domain=apps.example.test; HttpOnly; Secure; Path=/`;
    return response.writeHead(303, { "Set-Cookie": cookie, Location: "/" }).end();
  }
  response.writeHead(200, { "Content-Type": "text/html" }).end(`<!doctype html><body>
    <p>${user} at ${url.replaceAll("&", "&amp;")}, with the cookies [${headers.cookie ?? ""}]</p>
    <p>the secret was asked for ${secretReads.get(name) ?? 0} times</p>
    <form method="post" action="/login"><button>Log in to the app</button></form>
    <script>${SCRIPT}</script>`);
});

server.on("upgrade", (request, socket) => {
  const key = `${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  const accept = createHash("sha1").update(key).digest("base64");
  const head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
  const text = `hello ${userOf(request)}, with ${request.headers.cookie}`;
  socket.on("error", () => {});
  socket.write(`${head}\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.write(Buffer.concat([Buffer.from([0x81, text.length]), Buffer.from(text)]));
});

server.listen(Number(port), host);
