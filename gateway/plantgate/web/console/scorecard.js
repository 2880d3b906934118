// What the journal shows of a policy: alone when it is about to get more authority, or beside its rivals.

import { call, loopPath } from "./api.js";
import { fill, h, table } from "./dom.js";
import { capital, duration, label, percent, short } from "./words.js";

const ROLES = { policy: "Active", challenger: "Challenger", previous: "Previous" };

/** Pairs of a term and its figure. */
export function scores(card) {
  const listed = (pairs, say) => pairs.map(say).join(", ") || "None";
  const modes = Object.entries(card.seconds_in_mode).filter(([, seconds]) => seconds > 0);
  const answered = card.approved + card.rejected + card.expired;
  return [
    ["Time in each mode", listed(modes, ([mode, seconds]) => `${capital(mode)} ${duration(seconds)}`)],
    ["Decisions", card.decisions.toLocaleString("en")],
    ["Changed by a limit", percent(card.limited_share)],
    ["Outside its training", percent(card.outside_trained_share)],
    ["Times it failed", card.policy_failures.toLocaleString("en")],
    [
      "Recommendations",
      answered ? `${card.approved} approved, ${card.rejected} rejected, ${card.expired} expired` : "None answered yet",
    ],
    [
      "Trips",
      listed(Object.entries(card.trips), ([condition, times]) => `${condition.replaceAll("_", " ")} (${times})`),
    ],
    ...card.tracking.map(({ input, mode, rms_error, unit }) => [
      `${label(input)} error in ${mode}${mode === "shadow" ? ", under the DCS" : ""}`,
      `${short(rms_error)} ${unit} rms`,
    ]),
    card.rejection_reasons.length > 0 && [
      "Rejected because",
      listed(card.rejection_reasons.slice(0, 3), (row) => `“${row.reason}” (${row.count})`),
    ],
  ].filter(Boolean);
}

/** A scorecard takes seconds of reading, so they are read when the panel is opened, and again only for a reason. */
export function comparePanel(first) {
  let [loop, readFor] = [first, ""];
  const body = h("div.scroll", { tabindex: 0, role: "group", "aria-label": "Scorecards" });
  const node = h(
    "details.panel.compare",
    { ontoggle: load },
    h("summary", h("h2", "Compare policies")),
    body,
    h("footer.pager", h("button", { onclick: load }, "Read again")),
  );

  async function load() {
    if (!node.open) return;
    const asked = readFor;
    if (!body.firstChild) fill(body, h("p.quiet", "Reading the journal…"));
    const content = await readCards(loop).then(sideBySide, (error) =>
      h("p.refusal", `No scorecards. ${error.message}`),
    );
    if (asked === readFor) fill(body, content);
  }

  function update(latest) {
    loop = latest;
    const policies = JSON.stringify([loop.policy.digest, loop.challenger?.digest]);
    if (readFor === policies) return;
    readFor = policies;
    load();
  }

  return { node, update };
}

async function readCards(loop) {
  const path = loopPath(loop.name);
  const { active, challenger, previous } = await call("GET", `${path}/policies`);
  const cards = [];
  for (const [role, name] of Object.entries({ policy: active, challenger, previous })) {
    if (!name) continue;
    const card = await call("GET", `${path}/scorecard?of=${role}`);
    if (cards.every((other) => other.policy_digest !== card.policy_digest)) cards.push({ ...card, role, name });
  }
  return cards;
}

function sideBySide(cards) {
  const columns = cards.map((card) => new Map([...scores(card), ["Basis", card.basis]]));
  const terms = new Set([...cards.flatMap(scores).map(([term]) => term), "Basis"]);
  const row = (term) =>
    h(
      "tr",
      h("th", { scope: "row" }, term),
      columns.map((column) => h("td", column.get(term) ?? "–")),
    );
  return [
    table(["Policy", ...cards.map(({ role, name }) => `${ROLES[role]}: ${name}`)], [...terms].map(row)),
    h(
      "p.quiet.small",
      cards.length > 1
        ? "A policy has an error only for times when it was active, and the plant may have differed between those."
        : "This loop has had no other policy. A challenger would stand beside this one.",
    ),
  ];
}
