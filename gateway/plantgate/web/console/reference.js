// The API reference, drawn from the gateway's own OpenAPI description.

import { fill, h, table } from "./dom.js";
import { applyTheme } from "./settings.js";

applyTheme();
const api = await (await fetch("/openapi.json")).json();
const examples = await fetch("/docs/examples").then((reply) => reply.ok && reply.json());
const whoseNames = examples
  ? "The examples name a loop of this site, and their commands act on it."
  : ["The names in the examples are made up. ", h("a", { href: "/" }, "Log in"), " to see those of this site."];

/** Text in which `backticks` mark code. */
const prose = (text = "") => text.split("`").map((part, place) => (place % 2 ? h("code", part) : part));
const between = (items, separator) => items.flatMap((item, place) => (place ? [separator, item] : [item]));
const nameOf = (schema) => schema.$ref.split("/").at(-1);

/** Through a reference, and past an "or null". */
function resolved(schema) {
  const [first] = schema.anyOf ?? [schema];
  return first.$ref ? api.components.schemas[nameOf(first)] : first;
}

function type(schema) {
  if (schema.$ref) return h("a", { href: `#${nameOf(schema)}` }, nameOf(schema));
  if (schema.anyOf) return between(schema.anyOf.map(type), " or ");
  if (schema.enum || "const" in schema) {
    const values = (schema.enum ?? [schema.const]).map((value) => h("code", JSON.stringify(value)));
    return between(values, " or ");
  }
  if (schema.prefixItems) return ["[", between(schema.prefixItems.map(type), ", "), "]"];
  if (schema.type === "array") return ["list of ", inner(schema.items)];
  if (typeof schema.additionalProperties === "object") return ["object: names to ", inner(schema.additionalProperties)];
  return [schema.format ?? schema.type, ...bounds(schema)].join(", ");
}

const inner = (schema) => (schema.anyOf ? ["(", type(schema), ")"] : type(schema));

function bounds({ minimum, exclusiveMinimum, maximum, exclusiveMaximum, maxLength }) {
  const words = [
    [minimum, `at least ${minimum}`],
    [exclusiveMinimum, `above ${exclusiveMinimum}`],
    [maximum < 2 ** 53 ? maximum : null, `at most ${maximum}`],
    [exclusiveMaximum, `below ${exclusiveMaximum}`],
    [maxLength, `at most ${maxLength} characters`],
  ];
  return words.filter(([bound]) => bound != null).map(([, text]) => text);
}

/** `entries` are [name, schema, a note on whether it must be there]. */
function fields(heading, entries) {
  const row = ([name, schema, note]) =>
    h(
      "tr",
      h("td", h("code", name), h("small", note)),
      h("td", type(schema)),
      h("td", prose(schema.description), schema.default != null && ` Default: ${JSON.stringify(schema.default)}.`),
    );
  return entries.length > 0 && table([heading, "Type", "Meaning"], entries.map(row));
}

function properties({ properties, required = [] }, ifRequired) {
  return Object.entries(properties).map(([name, field]) => [name, field, required.includes(name) ? ifRequired : "optional"]);
}

function statuses(responses) {
  const row = ([status, { description, content = {} }]) =>
    h(
      "tr",
      h("td", h("code", status)),
      h("td", Object.entries(content).map(([media, { schema }]) => (media.endsWith("json") ? type(schema) : media))),
      h("td", prose(description)),
    );
  return table(["Status", "Reply", "Meaning"], Object.entries(responses).map(row));
}

function operation({ method, path, description, parameters = [], requestBody, responses, security, ...rest }) {
  const given = (place) =>
    parameters
      .filter((item) => item.in === place)
      .map((item) => [item.name, item.schema, item.required ? "required" : "optional"]);
  const role = security ? `Role: ${security[0].token[0]}` : "No token";
  const example = examples ? examples[rest.operationId] : rest["x-codeSamples"][0].source;
  return h(
    "section.panel",
    { id: rest.operationId },
    h("header", h("h3", h("span.method", method.toUpperCase()), path), h("span.quiet.small", role)),
    h("p", prose(description)),
    h("pre", h("code", example.replace("$GATEWAY", location.origin))),
    fields("Path", given("path")),
    fields("Query", given("query")),
    requestBody && fields("Body", properties(resolved(requestBody.content["application/json"].schema), "required")),
    statuses(responses),
  );
}

function shape([name, schema]) {
  const content = schema.properties ? fields("Field", properties(schema, "")) : h("p", type(schema));
  return h("section.panel", { id: name }, h("header", h("h3", name)), schema.description && h("p", prose(schema.description)), content);
}

const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, details]) => ({ method, path, ...details })),
);
const groups = [...new Set(operations.map(({ tags }) => tags[0]))].map((tag) => [
  tag,
  operations.filter(({ tags }) => tags[0] === tag),
]);
const link = ({ method, path, operationId }) =>
  h("a", { href: `#${operationId}` }, h("span.method", method.toUpperCase()), path.replace("/api/v1", ""));

fill(
  document.body,
  h(
    "nav",
    h("a.brand", { href: "/" }, h("img", { src: "/console/icon.svg", alt: "" }), "plantgate"),
    groups.map(([tag, members]) => [h("h2", tag), members.map(link)]),
  ),
  h(
    "main",
    h("h1", `REST API ${api.info.version}`),
    h("p", prose(api.info.description), " For tools: ", h("a", { href: "/openapi.json" }, "openapi.json"), "."),
    h("p", whoseNames),
    groups.map(([tag, members]) => [h("h2", tag), members.map(operation)]),
    h("h2", "Shapes"),
    Object.entries(api.components.schemas).map(shape),
  ),
);
document.getElementById(location.hash.slice(1))?.scrollIntoView(); // it was not there when the browser looked
