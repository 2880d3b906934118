// The API reference, drawn from the gateway's own OpenAPI description.

import { fill, h, table } from "./dom.js";
import { applyTheme } from "./settings.js";

applyTheme();
const api = await (await fetch("/openapi.json")).json();

/** Text in which `backticks` mark code. */
const prose = (text = "") => text.split("`").map((part, place) => (place % 2 ? h("code", part) : part));
const between = (items, separator) => items.flatMap((item, place) => (place ? [separator, item] : [item]));

function type(schema = {}) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return h("a", { href: `#${name}` }, name);
  }
  if (schema.anyOf) return between(schema.anyOf.map(type), " or ");
  if (schema.enum)
    return between(
      schema.enum.map((value) => h("code", value)),
      " ",
    );
  if (schema.prefixItems) return ["[", between(schema.prefixItems.map(type), ", "), "]"];
  if (schema.type === "array") return ["list of ", type(schema.items)];
  if (typeof schema.additionalProperties === "object") return ["names to ", type(schema.additionalProperties)];
  const bounded = schema.minimum != null && schema.maximum < 2 ** 53;
  return `${schema.format ?? schema.type ?? "any"}${bounded ? `, ${schema.minimum} to ${schema.maximum}` : ""}`;
}

function fields(heading, entries) {
  const row = ([name, schema]) =>
    h(
      "tr",
      h("td", h("code", name)),
      h("td", type(schema)),
      h("td", prose(schema.description), schema.default != null && ` Default: ${schema.default}.`),
    );
  return entries.length > 0 && table([heading, "Type", "Meaning"], entries.map(row));
}

function operation({ method, path, description, parameters = [], requestBody, responses, security, operationId }) {
  const schemaOf = (part) => part?.content?.["application/json"]?.schema;
  const [body, reply] = [schemaOf(requestBody), schemaOf(responses[200])];
  return h(
    "section.panel",
    { id: operationId },
    h("header", h("h3", h("span.method", method.toUpperCase()), path), !security && h("span.quiet.small", "No token")),
    h("p", prose(description)),
    fields(
      "Query",
      parameters.filter((item) => item.in === "query").map((item) => [item.name, item.schema]),
    ),
    body && (body.properties ? fields("Body", Object.entries(body.properties)) : h("p.quiet", "Body: ", type(body))),
    reply && h("p.quiet", "Reply: ", type(reply)),
  );
}

function shape([name, schema]) {
  const content = schema.properties ? fields("Field", Object.entries(schema.properties)) : h("p", type(schema));
  return h("section.panel", { id: name }, h("header", h("h3", name)), content);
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
    groups.map(([tag, members]) => [h("h2", tag), members.map(operation)]),
    h("h2", "Shapes"),
    Object.entries(api.components.schemas).map(shape),
  ),
);
