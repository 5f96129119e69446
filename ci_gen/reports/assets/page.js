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

const isPressed = (chip) => chip.getAttribute("aria-pressed") === "true";

// The filter is kept with the page's entry in the history, so that Back brings it back.
function filter({ words, outcomes }) {
  search.value = words;
  for (const chip of chips) chip.setAttribute("aria-pressed", outcomes.includes(chip.dataset.outcome));
  const chipText = new Map(chips.map((chip) => [chip.dataset.outcome, chip.lastChild.textContent]));
  for (const job of jobs) {
    const { id, outcome } = job.dataset;
    const said = [".badge", ".reason"].map((part) => job.querySelector(part).textContent);
    const text = [id, outcome, chipText.get(outcome), ...said].join(" ").toLowerCase();
    const isWanted = !outcomes.length || outcomes.includes(outcome);
    job.hidden = !(isWanted && words.toLowerCase().split(/\s+/).every((word) => text.includes(word)));
  }
  const shown = jobs.filter((job) => !job.hidden).length;
  document.getElementById("shown").textContent = shown < jobs.length ? `${shown} of ${jobs.length} jobs match.` : "";
  history.replaceState({ words, outcomes }, "");
}

function currentFilter() {
  return { words: search.value, outcomes: chips.filter(isPressed).map((chip) => chip.dataset.outcome) };
}

function fragment(job) {
  return "#" + encodeURIComponent(job.dataset.id).replaceAll("%2F", "/");
}

// A link may come encoded, not encoded, or encoded twice by a chat program.
function linkedIds() {
  const ids = [location.hash.slice(1)];
  try {
    while (ids.length < 3) ids.push(decodeURIComponent(ids.at(-1)));
  } catch {
    // a stray % is a part of the id
  }
  return [ids[1] ?? ids[0], ...ids];
}

function openLinked(isReturn) {
  const ids = linkedIds();
  const job = ids.map((id) => jobs.find((each) => each.dataset.id === id)).find(Boolean);
  const absent = document.getElementById("absent");
  absent.hidden = Boolean(job || !ids[0]);
  absent.textContent = absent.hidden ? "" : `The job ${ids[0]} is not in this report.`;
  if (job?.hidden && !isReturn) filter({ words: "", outcomes: [] });
  if (job) setOpen(job, true);
  (job ?? absent).scrollIntoView();
}

function arrive() {
  const kept = history.state;
  filter(kept ?? currentFilter());
  openLinked(Boolean(kept));
}

function clickSummary(job, clicks) {
  // A drag selects text. So does a double click, whose second click undoes what the first did.
  const isDrag = clicks === 1 && !getSelection().isCollapsed && job.contains(getSelection().anchorNode);
  if (isDrag || clicks > 2) return;
  setOpen(job, !job.matches(".open"));
  if (job.matches(".open")) history.replaceState(history.state, "", fragment(job));
}

document.addEventListener("click", ({ target, detail }) => {
  const chip = target.closest(".chip");
  const job = target.closest(".summary")?.parentNode;
  if (chip) {
    chip.setAttribute("aria-pressed", !isPressed(chip));
    filter(currentFilter());
  } else if (job) {
    clickSummary(job, detail);
  } else if (target.closest("a")?.href === location.href) {
    openLinked(false);
  }
});
search.addEventListener("input", () => filter(currentFilter()));
addEventListener("hashchange", arrive);

const bar = document.querySelector("nav");
function measureBar() {
  const height = getComputedStyle(bar).position === "sticky" ? bar.offsetHeight : 0;
  document.documentElement.style.setProperty("--bar", `${height}px`);
}
new ResizeObserver(measureBar).observe(bar);

document.body.classList.add("live");
measureBar();
arrive();
if (!location.hash && (jobs.length === 1 || jobs[0]?.matches(".red"))) setOpen(jobs[0], true);
