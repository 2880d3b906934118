// What every page shares: the top bar with stop-all, the stale banner, and the tab's title.

import { Feed, call, may, send, session } from "./api.js";
import { closeDialogs } from "./confirm.js";
import { badge, draw, fill, h, icon } from "./dom.js";
import { chime, soundIsOn, toggleSound, toggleTheme } from "./settings.js";
import { clock, count } from "./words.js";

const NOTICE_MS = 6000;
const STOP_CONFIRMED_WITHIN_MS = 3000;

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
  const stop = h("button.stop", { onclick: stopAll, disabled: !may("operator") }, icon("stop"), "Stop all");
  const bar = h(
    "header.bar",
    h("a.brand", { href: "#/" }, h("img", { src: "/console/icon.svg", alt: "" }), "plantgate"),
    h("span.site", session.site),
    counts,
    sound,
    h("button.plain", { onclick: toggleTheme }, "Theme"),
    h("span.who", h("b", session.name), session.role),
    h("button.plain", { onclick: logOut }, "Log out"),
    stop,
  );
  sound.addEventListener("click", showSound);
  showSound();

  let heardAt = null;
  let announced = null;
  let noticeTimer = 0;

  /** A refusal stays until it is dismissed. */
  function say(text, refused = false) {
    clearTimeout(noticeTimer);
    const dismiss = () => (notice.hidden = true);
    notice.classList.toggle("refused", refused);
    fill(notice, refused && icon("warning"), h("span", text), h("button.plain", { onclick: dismiss }, "Dismiss"));
    notice.hidden = false;
    if (!refused) noticeTimer = setTimeout(dismiss, NOTICE_MS);
  }

  /** Resolves with the reply, or with nothing once the refusal has been shown. */
  async function command(method, path, body) {
    notice.hidden = true;
    return call(method, path, body).catch((error) => say(error.message, true));
  }

  /** A dead network takes long to give an error, and whoever presses this cannot wait for it. */
  async function stopAll() {
    const unconfirmed = (why) => say(`Stop all is not confirmed. ${why} Switch the permits off in the DCS.`, true);
    const slow = setTimeout(unconfirmed, STOP_CONFIRMED_WITHIN_MS, "The gateway has not answered yet.");
    closeDialogs();
    say("Stopping…");
    // Sent even if an earlier one is still under way, since that may be stuck on a dead connection.
    await send("POST", "/stop").then(
      () => say("Stopped. No loop is in advisory or auto."),
      (error) => unconfirmed(error.status ? error.message : "The gateway did not answer."),
    );
    clearTimeout(slow);
  }

  async function logOut() {
    await call("DELETE", "/session").then(
      () => location.reload(),
      (error) => say(error.message, true),
    );
  }

  function showSummary({ trips, interrupted, recommendations, waiting }, title) {
    const link = (show, ...content) => h("a", { href: `#/?show=${show}` }, ...content);
    const words = [
      trips && count(trips, "trip"),
      recommendations && count(recommendations, "recommendation"),
      interrupted > trips && `${interrupted.toLocaleString("en")} to resume`,
    ];
    draw(counts, words, () => [
      trips > 0 && link("trips", badge("trip", words[0])),
      recommendations > 0 && link("recommendations", badge("recommendation", words[1])),
      interrupted > trips && link("interrupted", badge("warning", words[2])),
    ]);
    const news = words.filter(Boolean).join(", ");
    document.title = `${news && `(${news}) `}${title} · ${product}`;
    if (announced && waiting.some((id) => !announced.includes(id))) chime();
    announced = waiting;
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

  return { node: h("div.top", bar, rehearsal, staleBanner, notice), say, command, follow };
}
