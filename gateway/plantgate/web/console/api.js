// The gateway's API, and the feed that keeps a page live.

const STALE_AFTER_MS = 2500;
const RETRY_MS = 700;
const ANSWER_WITHIN_MS = 20000;

export const session = { name: "", role: "", csrf_token: "", site: "", demo: false, rehearsal: false };
export const may = (role) => session.role === "engineer" || session.role === role;
export const loopPath = (name) => `/loops/${encodeURIComponent(name)}`;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status; // 0: no answer
  }
}

const underWay = new Map();

/** A command that is repeated before its reply has come is sent once, and both callers get that reply. */
export function call(method, path, body) {
  if (method === "GET") return send(method, path);
  const key = JSON.stringify([method, path, body]);
  if (!underWay.has(key)) underWay.set(key, send(method, path, body).finally(() => underWay.delete(key)));
  return underWay.get(key);
}

export async function send(method, path, body) {
  let response, content;
  try {
    response = await fetch(`/api/v1${path}`, {
      method,
      headers: { "Content-Type": "application/json", "X-CSRF-Token": session.csrf_token },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(ANSWER_WITHIN_MS),
    });
    content = response.status === 204 ? null : await response.json();
  } catch {
    const doubt =
      method === "GET" || path === "/session" ? "" : " The command may not have reached it: check in the DCS.";
    throw new Refusal(0, `The gateway did not answer.${doubt}`);
  }
  if (response.status === 401 && session.name) endLogin(method !== "GET" && path !== "/session");
  if (!response.ok) throw new Refusal(response.status, content.detail);
  return content;
}

/** The login page then asks the gateway why. It alone cannot know that a command was lost. */
function endLogin(commandLost) {
  sessionStorage.setItem("ended", sessionStorage.getItem("ended") || (commandLost ? "command" : ""));
  location.reload();
}

/** For what a page reads again and again: after a failure it keeps what it has, and the stale banner tells why. */
export const read = (path) => call("GET", path).catch(() => null);

/** Server-sent frames. `onStale` is called when they stop coming, and the feed keeps trying until it is closed. */
export class Feed {
  #source = null;
  #retry = 0;
  #watchdog = 0;

  constructor(path, onFrame, onStale) {
    Object.assign(this, { path, onFrame, onStale });
    this.#expect();
    this.#connect();
  }

  close() {
    this.#source?.close();
    clearTimeout(this.#retry);
    clearTimeout(this.#watchdog);
  }

  #connect() {
    this.#source?.close();
    clearTimeout(this.#retry);
    const source = (this.#source = new EventSource(`/api/v1/console${this.path}`));
    let leastDelayMs = Infinity;
    source.onmessage = (event) => {
      const frame = JSON.parse(event.data);
      const delayMs = performance.now() - frame.now * 1000;
      leastDelayMs = Math.min(leastDelayMs, delayMs);
      if (delayMs - leastDelayMs > STALE_AFTER_MS) return; // frames that trickle out of a backlog are no news
      this.#expect();
      this.onFrame(frame);
    };
    source.onerror = () => {
      if (source.readyState === EventSource.CLOSED) read("/session"); // refused: the login may have ended
      source.close();
      this.#retry = setTimeout(() => this.#connect(), RETRY_MS);
    };
  }

  #expect() {
    clearTimeout(this.#watchdog);
    this.#watchdog = setTimeout(() => {
      this.onStale();
      this.#expect();
      this.#connect(); // a pulled cable gives no error
    }, STALE_AFTER_MS);
  }
}
