
// The filter bar: a search box, and a chip for each outcome. It hides the jobs that do not match.

const jobElements = findAll(".job");
const filterBar = document.querySelector("nav");
const searchBox = filterBar.querySelector("input");
const chips = findAll(".chip");

function isPressed(chip) {
  return chip.getAttribute("aria-pressed") === "true";
}

/** Return the state of the bar, as the `filter` and `outcomes` of a view. */
function readFilter() {
  const outcomes = chips.filter(isPressed).map((chip) => chip.dataset.outcome);
  return { filter: searchBox.value, outcomes: outcomes.join(",") };
}

/** Split a search into its words, in lower case. */
function searchWords(search) {
  return search.toLowerCase().split(/\s+/).filter(Boolean);
}

/**
 * Set the bar to a view's filter, and show only the jobs that match it.
 *
 * A job must have one of the chosen outcomes, and match every search term: either in its
 * summary row, or by the page's `matchesTerm`.
 */
function applyFilter(view, page) {
  const search = view.filter ?? "";
  if (searchBox.value !== search) searchBox.value = search;
  const wantedOutcomes = (view.outcomes ?? "").split(",");
  for (const chip of chips) {
    chip.setAttribute("aria-pressed", wantedOutcomes.includes(chip.dataset.outcome));
  }

  // An outcome that this page has no chip for is ignored, since the user could not turn it off.
  const outcomes = chips.filter(isPressed).map((chip) => chip.dataset.outcome);
  const terms = page.searchTerms(search);
  let shownCount = 0;
  for (const job of jobElements) {
    const hasOutcome = !outcomes.length || outcomesOf(job).some((outcome) => outcomes.includes(outcome));
    const matches = (term) => summaryText(job).includes(term) || page.matchesTerm(job, term);
    job.hidden = !(hasOutcome && terms.every(matches));
    if (!job.hidden) shownCount += 1;
  }

  const status = document.getElementById("shown");
  status.textContent = "";
  if (outcomes.length || terms.length) status.textContent = `${shownCount} of ${jobElements.length} jobs match.`;
}

function outcomesOf(job) {
  return job.dataset.outcomes.split(" ");
}

/** Return a job's id, outcomes and reason, in lower case. */
function summaryText(job) {
  const outcomes = outcomesOf(job);
  const chipLabels = chips.filter((chip) => outcomes.includes(chip.dataset.outcome)).map((chip) => chip.lastChild.data);
  const parts = findAll(".summary :is(.badge, .reason, .tag)", job).map((part) => part.textContent);
  return [job.dataset.id, ...outcomes, ...chipLabels, ...parts].join(" ").toLowerCase();
}

/** Call `onChange(isTyping)` whenever the user changes the filter. */
function watchFilter(onChange) {
  searchBox.addEventListener("input", () => onChange(true));
  for (const chip of chips) {
    chip.addEventListener("click", () => {
      chip.setAttribute("aria-pressed", !isPressed(chip));
      onChange(false);
    });
  }
}

/** Tell the style sheet how much of the screen the bar covers, so that nothing is scrolled to behind it. */
function measureFilterBar() {
  const isSticky = getComputedStyle(filterBar).position === "sticky";
  document.documentElement.style.setProperty("--bar", `${isSticky ? filterBar.offsetHeight : 0}px`);
}

new ResizeObserver(measureFilterBar).observe(filterBar);
measureFilterBar();
