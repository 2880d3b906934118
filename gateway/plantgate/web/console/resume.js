// The notice on the page of a loop that a trip or a restart took out of its mode.

import { may } from "./api.js";
import { h, icon } from "./dom.js";

export { resume } from "./unit.js";

export function resumeNotice(title, text, action, onclick) {
  return h(
    "div.notice.warning",
    icon("warning"),
    h("div", h("b", title), h("p", text)),
    h("button.primary", { onclick, disabled: !may("operator") }, action),
  );
}
