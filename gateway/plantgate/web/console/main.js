// Log in, then show the page that the address names.

import { call, session } from "./api.js";
import { ignoreSecondClicks } from "./clicks.js";
import { fill, h } from "./dom.js";
import { logIn } from "./login.js";
import { loopPage } from "./loop.js";
import { overviewPage } from "./overview.js";
import { queuePage } from "./queue.js";
import { servicePage } from "./service.js";
import { applyTheme } from "./settings.js";
import { makeShell } from "./shell.js";

applyTheme();
ignoreSecondClicks();
Object.assign(session, await call("GET", "/session").catch(logIn));

// A login in another tab replaces this tab's cookie, and would leave it unable to send a command.
localStorage.setItem("login", session.csrf_token.slice(0, 8));
addEventListener("storage", (event) => event.key === "login" && location.reload());

const shell = makeShell();
const main = h("main", { tabindex: -1 });
const demo = session.demo && (await import("./demo.js")).demoPanel();
fill(document.body, shell.top, main, h("div.bottom", shell.toast, demo));

const PAGES = { "#/queue": queuePage, "#/service": servicePage };
let page = null;

function route() {
  page?.close();
  const [, loop] = location.hash.match(/^#\/loops\/([^/?]+)(\?|$)/) ?? [];
  if (loop) page = loopPage(decodeURIComponent(loop), shell);
  else page = (PAGES[location.hash] ?? overviewPage)(shell);
  fill(main, page.node);
}

addEventListener("hashchange", route);
route();
