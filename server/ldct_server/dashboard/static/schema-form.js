// Inputs made from a JSON Schema. Values go to the server as typed, and it alone judges them.

import { el } from "./dom.js";
import { sentence } from "./format.js";

const ACRONYMS = { slmd: "SLMD-Net", cyclegan: "CycleGAN", artifact_gan: "Artifact GAN", sdn_gmm: "SDN-GMM", vgg: "VGG", bias_hu: "Bias, HU", uniformity_hu: "Uniformity, HU" };

function labelOf(key) {
  const words = ACRONYMS[key] ?? key.replace(/_s$/, ", seconds").replaceAll("_", " ");
  return words[0].toUpperCase() + words.slice(1);
}

export class SchemaForm {
  #definitions;
  #keys;
  #places = new Map();

  // `keys` are offered for an object whose keys are free.
  constructor(schema, keys) {
    [this.#definitions, this.#keys] = [schema.$defs, keys];
  }

  // `custom` holds ready-made fields by key, which `read` leaves out.
  object(schema, values, prefix, custom = {}) {
    const [fields, groups, readers] = [[], [], []];
    for (const [key, property] of Object.entries(schema.properties)) {
      const resolved = this.#resolve(property);
      const isGroup = resolved.type === "object";
      const make = isGroup ? this.#group : this.#input;
      const [element, read] = custom[key] ? [custom[key], () => {}] : make.call(this, prefix + key, labelOf(key), resolved, values?.[key]);
      (isGroup ? groups : fields).push(element);
      readers.push([key, read]);
    }
    const read = () => Object.fromEntries(readers.map(([key, read]) => [key, read()]).filter(([, value]) => value !== undefined));
    return { fields, groups, read };
  }

  wrap(path, label, input, description) {
    const [fault, id] = [el("small.fault", { role: "alert" }), `field-${this.#places.size}`];
    Object.assign(input, { id, name: path });
    this.#places.set(path, { input, fault });
    const named = el("label", { htmlFor: id }, label);
    const parts = input.type === "checkbox" ? el("span.switch", {}, input, named) : [named, input];
    return el("div.field", {}, parts, fault, description && el("small", {}, description));
  }

  // Puts each message by its field, and returns those that have none.
  showFaults(faults) {
    const unplaced = [];
    for (const { input, fault } of this.#places.values()) [input.ariaInvalid, fault.textContent] = [null, ""];
    for (const [path, message] of Object.entries(faults).reverse()) {
      const place = this.#places.get(path) ?? this.#places.get(path.replace(/\.\d+$/, ""));
      if (!place) {
        unplaced.push(path ? `${path}: ${sentence(message)}` : sentence(message));
        continue;
      }
      [place.input.ariaInvalid, place.fault.textContent] = ["true", sentence(message)];
      for (let group = place.input; (group = group.parentElement?.closest("details")); ) group.open = true;
      place.input.focus();
    }
    return unplaced;
  }

  #resolve(property) {
    const { $ref, anyOf, ...rest } = property;
    if ($ref) return { ...this.#definitions[$ref.split("/").at(-1)], ...rest };
    return anyOf ? { ...this.#resolve(anyOf.find((one) => one.type !== "null")), ...rest } : property;
  }

  #group(path, label, schema, values) {
    const entry = !schema.properties && this.#resolve(schema.additionalProperties);
    const members = entry ? [...new Set([...this.#keys, ...Object.keys(values ?? {})])] : [];
    const parts = members.map((key) => [key, ...this.#group(`${path}.${key}`, key, { ...entry, description: null }, values?.[key])]);
    const readMembers = () => Object.fromEntries(parts.map(([key, , read]) => [key, read()]).filter(([, value]) => value));
    const { fields, groups, read } = entry ? { groups: parts.map((part) => part[1]), read: readMembers } : this.object(schema, values, `${path}.`);
    const description = (entry || schema).description;
    const content = [description && el("p.quiet", {}, description), fields && el("div.fields", {}, fields), groups];
    const element = el(path.includes(".") ? "details" : "details.card", {}, el("summary", {}, label), content);
    return [element, () => (Object.keys(read()).length ? read() : undefined)];
  }

  #input(path, label, schema, value) {
    const varies = schema["x-default-varies"];
    const isUsual = value == null || (!varies && String(value) === String(schema.default));
    let input;
    if (schema.type === "boolean") {
      input = el("input", { type: "checkbox", checked: value ?? schema.default });
    } else if (schema.enum) {
      const fallback = schema.default === null || varies ? "Default" : `Default (${schema.default})`;
      input = el("select", {}, new Option(fallback, ""), schema.enum.filter(Boolean).map((name) => new Option(name)));
      input.value = isUsual ? "" : value;
    } else {
      const inputMode = { integer: "numeric", number: "decimal" }[schema.type] ?? "text";
      const placeholder = schema.type === "array" ? "Separate with commas" : varies ? "" : (schema.default ?? "");
      input = el("input", { value: isUsual ? "" : String(value), placeholder, inputMode, autocomplete: "off" });
    }
    const read = () => {
      if (schema.type === "boolean") return input.checked === schema.default ? undefined : input.checked;
      const text = input.value.trim();
      if (!text) return undefined;
      return schema.type === "array" ? text.split(",").map((item) => item.trim()).filter(Boolean) : text;
    };
    return [this.wrap(path, label, input, schema.description), read];
  }
}
