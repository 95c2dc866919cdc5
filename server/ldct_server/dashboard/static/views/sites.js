import { follow, isAdmin, send } from "../api.js";
import { action, card, el, field, fill, heading, inlineForm, pill, quiet, refill, showSecret, table } from "../dom.js";
import { holdings, when } from "../format.js";

const revoke = (label, name, warning) => isAdmin() && action(label, () => send("DELETE", `sites/${encodeURIComponent(name)}`), warning);

function siteRow(site) {
  const seen = !site.online && site.seen_at && el("div.quiet", {}, `since ${when(site.seen_at)}`);
  const warning = `Shut ${site.name} out at once? It would need a new invitation. Updates that it has sent stay in their models.`;
  return [
    el("span.name", {}, site.name),
    [pill(site.online ? "online" : "offline"), seen],
    site.device?.toUpperCase(),
    site.version,
    holdings(site.data),
    site.approval || null,
    revoke("Revoke", site.name, warning),
  ];
}

function invitationForm() {
  const fields = [
    field("Site name", el("input", { name: "site", required: true, maxLength: 63 })),
    field("Valid for, hours", el("input.short", { name: "hours", type: "number", defaultValue: 72, min: 1, required: true })),
    el("label.switch", {}, el("input", { type: "checkbox", name: "replace" }), "Replace a lost key"),
  ];
  return inlineForm("Invite", fields, async ({ site, hours, replace }) => {
    const { invitation } = await send("POST", "invitations", { site: site.trim(), hours, replace: Boolean(replace) });
    const advice = "Send this privately. It works once, and is not shown again. The site runs: fedct site join INVITATION --home H --data DIR";
    showSecret(`Invitation for ${site}`, advice, invitation);
  });
}

export function sites(page) {
  const [list, invited] = [el("div"), el("div")];
  const about = quiet("Device, version and data are from the newest job that each site joined. Counts are rounded down, and small ones are hidden.");
  fill(page, heading("Sites"), card(null, list, about), isAdmin() && card("Invite a site", invitationForm()), invited);
  return follow(() => "status", ({ sites, invitations }) => {
    const headings = ["Site", "State", "Device", "Version", "Data", "Current job", "#"];
    refill(list, sites.map((site) => ({ ...site, seen_at: site.online || site.seen_at })), () =>
      table(headings, sites.map(siteRow), "No site has joined yet."));
    const joined = new Set(sites.map((site) => site.name));
    const row = ({ site, expires_at }) => [
      el("span.name", {}, site),
      [when(expires_at), " ", expires_at * 1000 < Date.now() && pill("failed", "expired")],
      !joined.has(site) && revoke("Withdraw", site),
    ];
    refill(invited, invitations, () => invitations.length > 0 && card("Open invitations", table(["Site", "Expires", "#"], invitations.map(row))));
  });
}
