// The form for a new job, or for a clone of one.

import { get, getExactly, isAdmin, send } from "../api.js";
import { card, el, fill, heading, link, quiet } from "../dom.js";
import { jobName } from "../format.js";
import { SchemaForm } from "../schema-form.js";

function startChoice(form, jobs, values) {
  const options = jobs.filter((job) => job.round).toReversed().map((job) => new Option(jobName(job), job.id));
  const input = el("select", {}, new Option("Nothing", ""), values.start_from && new Option("The model that the original began with", "same", true, true), options);
  return [input, form.wrap("start_from", "Start from", input, "Begin with an earlier job's best model, and its network.")];
}

export async function jobForm(page, clonedId) {
  if (!isAdmin()) return fill(page, card("Only an admin can create a job"));
  const [schema, { jobs, sites }, cloned] = await Promise.all([get("job-schema"), get("status"), clonedId && getExactly(`jobs/${clonedId}`)]);
  const values = cloned?.settings ?? {};
  const form = new SchemaForm(schema, sites.map((site) => site.name));
  const [start, startField] = startChoice(form, jobs, values);
  const { fields, groups, read } = form.object(schema, values, "", { start_from: startField });
  const [fault, submit] = [el("p.notice.error", { role: "alert", hidden: true }), el("button.primary", {}, "Submit job")];
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    const job = { ...read(), start_from: start.value === "same" ? values.start_from : undefined };
    try {
      const { id } = await send("POST", ["", "same"].includes(start.value) ? "jobs" : `jobs?start_from_job=${start.value}`, job);
      location.hash = `#/job/${id}`;
    } catch (error) {
      const unplaced = form.showFaults(error.fields ?? { "": error.message });
      Object.assign(fault, { textContent: unplaced.join(" "), hidden: !unplaced.length });
    }
    submit.disabled = false;
  };
  const actions = el("div.actions", {}, submit, link(clonedId ? `#/job/${clonedId}` : "#/jobs", "Go back"));
  fill(
    page,
    heading(cloned ? `Clone of ${jobName(cloned.job)}` : "New job"),
    el("form.stack", { onsubmit, noValidate: true }, card(null, quiet("An empty field takes its default."), el("div.fields", {}, fields)), groups, fault, actions),
  );
}
