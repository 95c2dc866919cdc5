import { follow, send, session } from "../api.js";
import { action, card, el, field, fill, heading, inlineForm, quiet, select, showSecret, table } from "../dom.js";
import { when } from "../format.js";

const nameField = (label) => field(label, el("input", { name: "name", required: true, autocomplete: "off" }));
const roleField = () => field("Role", select({ name: "role" }, { viewer: "viewer", admin: "admin" }));
const remove = (kind, name, warning) => action("Remove", () => send("DELETE", `${kind}/${encodeURIComponent(name)}`), warning);

export function access(page) {
  const [users, tokens] = [el("div"), el("div")];
  const password = el("input", { name: "password", type: "password", minLength: 12, required: true, autocomplete: "new-password" });
  const replace = el("label.switch", {}, el("input", { type: "checkbox", name: "replace" }), "Replace an existing user's password and role");
  const newUser = inlineForm("Save user", [nameField("User name"), field("Password", password), roleField(), replace], (user) =>
    send("POST", "users", { ...user, replace: Boolean(user.replace) }));
  const days = el("input.short", { name: "days", type: "number", defaultValue: 90, min: 1, required: true });
  const newToken = inlineForm("Make token", [nameField("Token name"), roleField(), field("Days", days)], async (values) => {
    const { token } = await send("POST", "tokens", values);
    showSecret(`Token ${values.name}`, "It is not shown again. Send it as the header Authorization: Bearer TOKEN.", token);
  });
  fill(
    page,
    heading("Access"),
    card("Users", quiet("An admin can do everything. A viewer can look and download, and can change nothing."), users, newUser),
    card("API tokens", quiet("For scripts and Prometheus. A token ends when the user who made it is removed or replaced."), tokens, newToken),
  );
  const userRow = ({ name, role }) => [name, role, name !== session.name && remove("users", name, `Remove ${name}, with their tokens?`)];
  const tokenRow = (one) => [one.name, one.role, one.owner, when(one.expires_at), remove("tokens", one.name, `End the token ${one.name}?`)];
  const updates = [
    follow(() => "users", (all) => fill(users, table(["User", "Role", "#"], all.map(userRow), "No users yet."))),
    follow(() => "tokens", (all) => fill(tokens, table(["Token", "Role", "Made by", "Expires", "#"], all.map(tokenRow), "No tokens yet."))),
  ];
  return (fresh) => fresh && Promise.all(updates.map((update) => update(true)));
}
