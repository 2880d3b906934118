// The stretch of time that a loop's trends and log show. The address holds it, so that it can be shared.

import { loopPath } from "./api.js";
import { draw, h, segments } from "./dom.js";
import { clock } from "./words.js";

const SPANS = new Map([
  [300, "5 min"],
  [900, "15 min"],
  [3600, "1 h"],
  [28800, "8 h"],
  [86400, "24 h"],
  [604800, "7 days"],
]);
const [SHORTEST_S, USUAL_S, LONGEST_S] = [60, 300, 604800];
const AFTERMATH = 0.2; // the share of the span that follows a chosen moment
const JOURNAL_LAG_S = 5;

const iso = (seconds) => new Date(Math.round(seconds * 1000)).toISOString();
const seconds = (text) => (Date.parse(text) > 0 ? Date.parse(text) / 1000 : null);

/**
 * `view` is `{ spanS, until, at }` in Unix seconds. `until` is null while it follows the present, and `at` is a chosen
 * moment or null.
 */
export function makeTimeline(name, onChange) {
  const asked = new URLSearchParams(location.hash.split("?")[1]);
  const self = { now: 0, view: tidy(Number(asked.get("span")), seconds(asked.get("until")), seconds(asked.get("at"))) };

  function address({ spanS, until, at }) {
    const parts = [at && `at=${iso(at)}`, until && `until=${iso(until)}`, spanS !== USUAL_S && `span=${spanS}`];
    return `#${loopPath(name)}?${parts.filter(Boolean).join("&")}`.replace(/\?$/, "");
  }

  /** Only a leap is a step for the browser's Back, and not each turn of a wheel. */
  function go(view, leap = false) {
    self.view = view;
    history[leap ? "pushState" : "replaceState"](null, "", address(view));
    onChange();
  }

  const end = () => self.view.until ?? self.now;

  /** A stretch that reaches the present follows it. */
  function show(spanS, until) {
    const { at } = self.view;
    const kept = at && until - spanS <= at && at <= until ? at : null;
    go(until >= self.now && !kept ? tidy(spanS) : tidy(spanS, until, kept));
  }

  /** `around` stays where it is on the screen. */
  function zoomTo(wanted, around = self.view.at ?? end() - (self.view.until ? self.view.spanS / 2 : 0)) {
    const { spanS } = tidy(wanted);
    show(spanS, around + ((end() - around) * spanS) / self.view.spanS);
  }

  /** A time, as a link to its moment. */
  function link(time) {
    const view = tidy(USUAL_S, null, seconds(time));
    function onclick(event) {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      go(view, true);
      controls.node.scrollIntoView({ block: "center" });
    }
    return h(
      "a.moment",
      { href: address(view), title: "Show this moment in the trends and the log", onclick },
      clock(time),
    );
  }

  Object.assign(self, {
    end,
    zoomTo,
    link,
    select: (from, to) => show(to - from, to + Math.max(0, SHORTEST_S - (to - from)) / 2),
    pan: (share) => show(self.view.spanS, end() + share * self.view.spanS),
    leapTo: (at) => go(tidy(self.view.spanS, null, at), true),
    /** Whether nothing new can come into the view. */
    isPast: () => self.now > end() + JOURNAL_LAG_S,
  });
  const controls = (self.controls = makeControls(self));
  return self;
}

function tidy(span, until = null, at = null) {
  const spanS = Math.round(Math.min(LONGEST_S, Math.max(SHORTEST_S, span || USUAL_S)));
  return { spanS, until: until ?? (at && at + AFTERMATH * spanS), at };
}

function makeControls(timeline) {
  const spans = segments("Span", SPANS, timeline.zoomTo);
  const step = (text, name, onclick) => h("button", { "aria-label": name, title: name, onclick }, text);
  const later = step("›", "Later", () => timeline.pan(0.5));
  const when = h("input", { type: "datetime-local", step: 1, required: true, "aria-label": "Go to a moment" });
  const leap = (event) => {
    event.preventDefault();
    timeline.leapTo(Math.min(timeline.now, Math.max(1, new Date(when.value) / 1000)));
  };
  const [told, goTo] = [h("span"), h("button", { onclick: ask }, "Go to…")];
  const back = h("button.link", { onclick: () => timeline.leapTo(null) }, "Back to now");
  const form = h("form", { hidden: true, onsubmit: leap }, when, h("button", "Go"));
  const past = h("div.past", told, back, form);
  const steps = [
    step("‹", "Earlier", () => timeline.pan(-0.5)),
    step("−", "Zoom out", () => timeline.zoomTo(timeline.view.spanS * 2)),
    step("+", "Zoom in", () => timeline.zoomTo(timeline.view.spanS / 2)),
    later,
  ];
  const node = h("div.timeline", spans.node, h("div.segments.steps", steps, goTo));

  function ask() {
    form.hidden = !form.hidden;
    update();
    when.focus();
  }

  function update() {
    const { spanS, until } = timeline.view;
    spans.press(spanS);
    goTo.setAttribute("aria-expanded", !form.hidden);
    later.disabled = back.hidden = !until;
    past.hidden = !until && form.hidden;
    const text =
      until && `${clock((until - spanS) * 1000)} to ${clock(until * 1000)}. The figures above each chart are live.`;
    draw(told, text, () => text);
  }

  return { node, past, update };
}
