// The REST API, drawn from its OpenAPI document.

import { get } from "../api.js";
import { card, el, fill, heading, quiet, table } from "../dom.js";

export async function reference(page) {
  const { paths, components } = await get("openapi.json");
  const calls = Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map(([method, call]) => ({ path, method, ...call })));
  const takes = ({ parameters = [], requestBody }) => {
    const body = requestBody && components.schemas[requestBody.content["application/json"].schema.$ref.split("/").at(-1)];
    const query = parameters.filter((one) => one.in === "query").map((one) => `?${one.name}`);
    return [...query, ...Object.keys(body?.properties ?? {})].join(", ") || null;
  };
  const row = (call) => [el("code", {}, `${call.method.toUpperCase()} ${call.path}`), el("span.prose", {}, call.description.split("`").map((part, at) => (at % 2 ? el("code", {}, part) : part))), takes(call)?.length && el("small.prose", {}, takes(call))];
  const tags = [...new Set(calls.map((call) => call.tags[0]))];
  fill(
    page,
    heading("REST API", el("a.button", { href: "api/openapi.json", download: "openapi.json" }, "OpenAPI document")),
    card(null, el("p", {}, "These pages do everything through it. A script sends a token, which an admin makes under Access:"),
      el("pre", {}, `curl -H "Authorization: Bearer $TOKEN" ${new URL("api/status", location.href)}`),
      quiet("Bodies are JSON. An error has a detail in words, and for a bad setting the fields at fault.")),
    tags.map((tag) => card(tag, table(["Call", "What it does", "Takes"], calls.filter((call) => call.tags[0] === tag).map(row)))),
  );
}
