// Building blocks. Children are nodes or text, and text is never parsed as markup.

export function el(description, properties = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  made.classList.add(...classes);
  fill(made, ...children);
  return made;
}

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

// Like `fill`, but leaves the parent alone while `data` is as it was.
export function refill(parent, data, children) {
  const text = JSON.stringify(data);
  if (parent.drawnFrom !== text) fill(parent, children());
  parent.drawnFrom = text;
}

export const quiet = (...children) => el("p.quiet", {}, children);
export const link = (href, ...children) => el("a", { href }, children);
export const pill = (kind, text = kind) => el(`span.pill.${kind}`, {}, text);
export const card = (title, ...children) => el("section.card", {}, title && el("h2", {}, title), children);
export const heading = (title, ...actions) => el("div.heading", {}, el("h1", {}, title), el("div.actions", {}, actions));
export const field = (label, input) => el("label.field", {}, label, input);
export const select = (properties, options) => {
  const made = el("select", {}, Object.entries(options).map(([value, text]) => new Option(text, value)));
  return Object.assign(made, properties);
};

// A heading that starts with "#" is that of a column of numbers.
export function table(headings, rows, empty) {
  if (!rows.length) return quiet(empty);
  const cell = (tag, at, content) => el(headings[at].startsWith("#") ? `${tag}.number` : tag, {}, content ?? "–");
  const head = el("tr", {}, headings.map((text, at) => cell("th", at, text.replace("#", ""))));
  const body = rows.map((row) => el("tr", {}, row.map((content, at) => cell("td", at, content))));
  return el("div.scroll", {}, el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
}

function dialog(...children) {
  const made = el("dialog", { onclose: () => made.remove() }, el("form.stack", { method: "dialog" }, children));
  document.body.append(made);
  made.showModal();
  return new Promise((resolve) => made.addEventListener("close", () => resolve(made.returnValue === "yes")));
}

export function showSecret(title, advice, secret) {
  const box = el("textarea.secret", { value: secret, readOnly: true, rows: secret.length > 99 ? 8 : 2, ariaLabel: title });
  const copy = el("button", { type: "button" }, "Copy");
  copy.onclick = () => navigator.clipboard.writeText(secret).then(() => (copy.textContent = "Copied"), () => box.select());
  return dialog(el("h2", {}, title), el("p", {}, advice), box, el("div.actions", {}, copy, el("button.primary", {}, "Done")));
}

export const redraw = () => dispatchEvent(new Event("redraw"));

// A button that changes something. With `warning`, it asks first.
export function action(label, work, warning) {
  const onclick = async () => {
    const choices = el("div.actions", {}, el("button", {}, "Go back"), el("button.danger", { value: "yes" }, label));
    if (warning && !(await dialog(el("p", {}, warning), choices))) return;
    await work().catch((error) => dialog(el("p", {}, error.message), el("button", {}, "Close")));
    redraw();
  };
  return el("button", { type: "button", onclick }, label);
}

// A one-line form. `work` gets its values by name, and an error shows beneath it.
export function inlineForm(label, fields, work) {
  const fault = el("p.fault", { role: "alert" });
  const form = el("form.inline", {}, fields, el("button.primary", {}, label), fault);
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      fault.textContent = "";
      await work(Object.fromEntries(new FormData(form)));
      form.reset();
      redraw();
    } catch (error) {
      fault.textContent = error.message;
    }
  };
  return form;
}
