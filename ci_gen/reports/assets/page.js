// Filters the table, and opens jobs. A plot is drawn when it comes into view, and again when its width changes.

const jobs = [...document.querySelectorAll(".job")];
const chips = [...document.querySelectorAll(".chip")];
const search = document.querySelector("nav input");
const plotOf = new Map();
const drawnWidth = new Map();

const widths = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (!contentRect.width || contentRect.width === drawnWidth.get(target)) continue;
    drawnWidth.set(target, contentRect.width);
    requestAnimationFrame(() => drawPlots(target, plotOf.get(target)));
  }
});

async function unpack(job) {
  const bytes = Uint8Array.from(atob(job.dataset.plots), (character) => character.charCodeAt(0));
  delete job.dataset.plots;
  const plots = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  job.querySelectorAll(".plots").forEach((box, index) => {
    plotOf.set(box, plots[index]);
    widths.observe(box);
  });
}

function setOpen(job, open) {
  job.classList.toggle("open", open);
  job.querySelector(".summary button").setAttribute("aria-expanded", open);
  if (!open) return;
  // Failed metrics come first. Where none failed, the first one stands for all.
  job.querySelectorAll(".metric").forEach((metric, index) => {
    if (index === 0 || (index < 3 && metric.matches(".failed"))) metric.open = true;
  });
  if (job.dataset.plots) unpack(job);
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const outcomes = chips.filter((chip) => chip.getAttribute("aria-pressed") === "true").map((chip) => chip.dataset.outcome);
  for (const job of jobs) {
    const text = `${job.dataset.id} ${job.querySelector(".reason").textContent}`.toLowerCase();
    const isWanted = !outcomes.length || outcomes.includes(job.dataset.outcome);
    job.hidden = !(isWanted && words.every((word) => text.includes(word)));
  }
  const shown = jobs.filter((job) => !job.hidden).length;
  document.getElementById("shown").textContent = shown < jobs.length ? `${shown} of ${jobs.length} jobs match.` : "";
}

function fragment(job) {
  return "#" + encodeURIComponent(job.dataset.id).replaceAll("%2F", "/");
}

function openLinked() {
  const job = jobs.find((each) => fragment(each) === location.hash);
  if (job) {
    setOpen(job, true);
    job.scrollIntoView();
  }
  return job;
}

async function copy(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "copied";
  } catch {
    button.textContent = "selected"; // a page served over plain HTTP has no clipboard
  }
  setTimeout(() => (button.textContent = "copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  const chip = target.closest(".chip");
  const job = target.closest(".summary")?.parentNode;
  if (chip) {
    chip.setAttribute("aria-pressed", chip.getAttribute("aria-pressed") !== "true");
    filter();
  } else if (target.matches(".command button")) {
    copy(target);
  } else if (job) {
    setOpen(job, !job.matches(".open"));
    if (job.matches(".open")) history.replaceState(null, "", fragment(job));
  }
});
search.addEventListener("input", filter);
addEventListener("hashchange", openLinked);

document.body.classList.add("live");
if (!openLinked() && (jobs.length === 1 || jobs[0]?.matches(".red"))) setOpen(jobs[0], true);
