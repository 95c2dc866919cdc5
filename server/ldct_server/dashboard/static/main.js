// Shows the view that the address names, and keeps it fresh.
// A view takes the page's element and the parts of the address, and returns its refresh function, if it has one.

import { get, isAdmin, send, session } from "./api.js";
import { card, el, fill, link } from "./dom.js";
import { access } from "./views/access.js";
import { compare } from "./views/compare.js";
import { job } from "./views/job.js";
import { jobForm } from "./views/job-form.js";
import { jobs } from "./views/jobs.js";
import { overview } from "./views/overview.js";
import { reference } from "./views/reference.js";
import { sites } from "./views/sites.js";

const REFRESH_MS = 2000;
const VIEWS = { "": overview, jobs, job, new: jobForm, compare, sites, access, api: reference };
const SECTIONS = { job: "jobs", new: "jobs", compare: "jobs" };

let refresh = async () => {};

function open() {
  const [name = "", ...parts] = location.hash.split("/").slice(1).map(encodeURIComponent);
  const page = el("div.stack");
  fill(document.querySelector("main"), page);
  document.title = "FedCT";
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.hash === `#/${SECTIONS[name] ?? name}` ? "page" : null;
  }
  let update;
  refresh = async (fresh) => {
    try {
      update ??= (await (Object.hasOwn(VIEWS, name) ? VIEWS[name] : overview)(page, ...parts)) ?? (() => {});
      await update(fresh);
    } catch (error) {
      if (!(error.status < 500)) return void (document.getElementById("outage").hidden = false);
      update = () => {};
      fill(page, card("This cannot be shown", el("p", {}, error.message), link("#/", "Go to the overview")));
    }
    document.getElementById("outage").hidden = true;
  };
  return refresh(true);
}

// One at a time, so that an old answer never draws over a new one.
let queue = Promise.resolve();
const inTurn = (work) => (queue = queue.then(work));

async function poll() {
  if (!document.hidden) await inTurn(() => refresh(false));
  setTimeout(poll, REFRESH_MS);
}

Object.assign(session, await get("session"));
document.getElementById("access").hidden = !isAdmin();
const signOut = el("button", { onclick: () => send("POST", "sign-out").then(() => location.replace("sign-in")) }, "Sign out");
fill(document.getElementById("account"), el("span.quiet", {}, `${session.name} · ${session.role}`), signOut);
addEventListener("hashchange", () => (queue = open()));
addEventListener("redraw", () => inTurn(() => refresh(true)));
await (queue = open());
setTimeout(poll, REFRESH_MS);
