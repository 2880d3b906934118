// What every page shares: the top bar with stop-all, the stale banner, messages, sounds and the tab's title.

import { Feed, call, may, read, send, session } from "./api.js";
import { closeDialogs } from "./confirm.js";
import { badge, draw, fill, h, icon } from "./dom.js";
import { chime, soundIsOn, toggleSound, toggleTheme } from "./settings.js";
import { loopLinks } from "./unit.js";
import { clock, controller, count } from "./words.js";

const NOTICE_MS = 6000;
const STOP_CONFIRMED_WITHIN_MS = 3000;
const DOUBT_CHECKED_EVERY_MS = 1000;
const STOP_KEY = "F2";

export function makeShell() {
  const counts = h("nav.counts", { "aria-label": "Needs attention" });
  const staleBanner = h("div.stale-banner", { role: "alert", hidden: true });
  const rehearsal =
    session.rehearsal && h("div.rehearsal", h("b", "Rehearsal."), " This plant is simulated. Nothing here is real.");
  const product = session.rehearsal ? "plantgate rehearsal" : "plantgate";
  const notice = h("div.toast", { role: "status", hidden: true });
  const sound = h("button.plain", { onclick: toggleSound });
  const showSound = () => fill(sound, soundIsOn() ? "Sound on" : "Sound off");
  // Never disabled on a stale page: the feed may be all that is broken.
  const stop = h(
    "button.stop",
    { onclick: stopAll, disabled: !may("operator"), title: `${STOP_KEY}, then Enter` },
    icon("stop"),
    "Stop all",
    h("kbd", { "aria-hidden": "true" }, STOP_KEY),
  );
  const bar = h(
    "div.bar",
    h("a.brand", { href: "#/", "aria-label": "plantgate" }, h("img", { src: "/console/icon.svg", alt: "" }), h("span", "plantgate")),
    h("span.site", session.site),
    counts,
    h(
      "div.account",
      sound,
      h("button.plain", { onclick: toggleTheme }, "Theme"),
      h("span.who", h("b", session.name), session.role),
      h("button.plain", { onclick: logOut }, "Log out"),
    ),
    stop,
  );
  const top = h("header.top", bar, rehearsal, staleBanner);
  publishHeight(top, "--top");
  publishHeight(notice, "--toast");
  // The key only takes the focus there, so that one slip of a finger does not stop the site.
  addEventListener("keydown", (event) => event.key === STOP_KEY && stop.focus(), true);
  sound.addEventListener("click", showSound);
  showSound();

  let heardAt = null;
  let announced = null;
  let noticeTimer = 0;

  /** At the foot of the screen, clear of who is in control. A refusal stays until it is dismissed. */
  function say(content, { refused = false, stays = refused } = {}) {
    clearTimeout(noticeTimer);
    const dismiss = () => (notice.hidden = true);
    notice.classList.toggle("refused", refused);
    fill(notice, refused && icon("warning"), h("div", { tabindex: 0 }, content), h("button.plain", { onclick: dismiss }, "Dismiss"));
    notice.hidden = false;
    if (!stays) noticeTimer = setTimeout(dismiss, NOTICE_MS);
  }

  const refuse = (text) => say(text, { refused: true });

  /** Resolves with the reply, or with nothing once the refusal has been shown. */
  async function command(method, path, body) {
    notice.hidden = true;
    return call(method, path, body).catch((error) => refuse(error.message));
  }

  /** A dead network takes long to give an error, and whoever presses this cannot wait for it. */
  async function stopAll() {
    const unconfirmed = (why) => refuse(`Stop all is not confirmed. ${why} Switch the permits off in the DCS.`);
    const slow = setTimeout(unconfirmed, STOP_CONFIRMED_WITHIN_MS, "The gateway has not answered yet.");
    closeDialogs();
    say("Stopping…");
    // Sent even if an earlier one is still under way, since that may be stuck on a dead connection.
    await send("POST", "/stop").then(stopped, (error) =>
      unconfirmed(error.status ? error.message : "The gateway did not answer."),
    );
    clearTimeout(slow);
  }

  /** That the gateway has let go does not show that the DCS has taken over. */
  function stopped(loops) {
    const doubted = loops.filter((loop) => loop.left_in_remote || controller(loop) === "Unknown").map((loop) => loop.name);
    const doubt = doubted.length > 0 && h("span", " The DCS may not have taken over, so check there: ", loopLinks(doubted));
    say(["Stopped. No loop is in advisory or auto.", doubt], { refused: Boolean(doubt) });
    if (doubt) settle(doubt, doubted);
  }

  /** For as long as the warning is on show, look for the DCS to have every loop that it names. */
  async function settle(doubt, names) {
    const seen = new Set(await read("/console/with-dcs"));
    if (!doubt.isConnected || notice.hidden) return;
    if (names.every((name) => seen.has(name))) say(["Stopped. The DCS has now taken over: ", loopLinks(names)]);
    else setTimeout(settle, DOUBT_CHECKED_EVERY_MS, doubt, names);
  }

  async function logOut() {
    await call("DELETE", "/session").then(
      () => location.reload(),
      (error) => refuse(error.message),
    );
  }

  function showSummary(summary, title) {
    const news = [
      [summary.left_in_remote, "remote", "#/?show=attention&sort=urgency", `${summary.left_in_remote} left in remote`],
      [summary.trips, "trip", "#/?show=trips", count(summary.trips, "trip")],
      [summary.recommendations, "recommendation", "#/queue", count(summary.recommendations, "recommendation")],
      [summary.acknowledged, "warning", "#/?show=interrupted", `${summary.acknowledged.toLocaleString("en")} to resume`],
    ].filter(([number]) => number > 0);
    draw(counts, news, () =>
      news.map(([, kind, href, text]) => {
        const [number, ...words] = text.split(" ");
        return h("a", { href, title: text, "aria-label": text }, badge(kind, h("span", number, h("span.words", ` ${words.join(" ")}`))));
      }),
    );
    const words = news.map(([, , , text]) => text).join(", ");
    document.title = `${words && `(${words}) `}${title} · ${product}`;
    const isNew = (kind) => summary[kind] > announced[kind] || summary.newest[kind] > announced.newest[kind];
    const tune = announced && (isNew("left_in_remote") ? "trips" : ["trips", "recommendations"].find(isNew));
    if (tune) chime(tune);
    if (tune === "trips" && !notice.matches(".refused")) notice.hidden = true; // its good news may no longer be true
    announced = summary;
  }

  function setStale(stale) {
    document.body.classList.toggle("stale", stale);
    staleBanner.hidden = !stale;
    for (const commands of document.querySelectorAll("fieldset.commands")) commands.disabled = stale;
  }

  function follow(path, title, onFrame) {
    const frame = (content) => {
      heardAt = content.now * 1000;
      showSummary(content.summary, title);
      onFrame(content);
      setStale(false);
    };
    return new Feed(path, frame, () => {
      const since = heardAt ? ` since ${clock(heardAt)}` : "";
      draw(staleBanner, since, () => [
        icon("warning"),
        h("b", `No contact with the gateway${since}.`),
        "These values are old: use the DCS. This page will recover by itself.",
      ]);
      document.title = `(No contact) ${title} · ${product}`;
      setStale(true);
    });
  }

  if (soundIsOn() && navigator.userActivation?.hasBeenActive === false) {
    say("Sound is on, but the browser may keep it silent until you click in this page.", { stays: true });
  }
  return { top, toast: notice, say, command, follow };
}

/** For the style sheets, which keep other things clear of it. */
function publishHeight(node, variable) {
  new ResizeObserver(() => document.documentElement.style.setProperty(variable, `${node.offsetHeight}px`)).observe(node);
}
