
// Keeps the address, the browser's history and the page in step, and opens and closes jobs.
//
// A view is what an address names: `#JOB_ID?filter=...&metric=...` is { job, filter, metric }.
// Each part is a string, and may be missing. `address` in page.py writes the same form.

const VIEW_PARAMETERS = ["filter", "outcomes", "metric", "run", "step", "show", "node"];
const folds = findAll("details");
const jobsById = new Map(jobElements.map((job) => [job.dataset.id, job]));

// Addresses

function addressOf(view) {
  const parameters = new URLSearchParams();
  for (const name of VIEW_PARAMETERS) {
    if (view[name]) parameters.set(name, view[name]);
  }
  const job = encodeURIComponent(view.job ?? "").replaceAll("%2F", "/");
  const query = String(parameters).replaceAll("%2C", ",");
  return query ? `#${job}?${query}` : `#${job}`;
}

/** Return the view that a fragment such as `location.hash` names. */
function parseAddress(hash) {
  const fragment = hash.slice(1);
  // A link without parameters may have a question mark in its id.
  const idInFull = findJobId(fragment);
  if (idInFull) return { job: idInFull };

  const questionMark = fragment.lastIndexOf("?");
  const idPart = questionMark < 0 ? fragment : fragment.slice(0, questionMark);
  const parameters = new URLSearchParams(fragment.slice(idPart.length));
  const view = { job: findJobId(idPart) ?? decoded(idPart) };
  for (const name of VIEW_PARAMETERS) {
    if (parameters.has(name)) view[name] = parameters.get(name);
  }
  return view;
}

/** Return the id of the job that a text names. It may be encoded, not encoded, or encoded twice by a chat program. */
function findJobId(text) {
  return [decoded(text), text, decoded(decoded(text))].find((id) => jobsById.has(id));
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // A stray % is a part of the id.
  }
}

// Navigation

/**
 * Shows the view that the address names, and writes what the user does back to the address.
 *
 * The `page` has what differs between the report and the history:
 *   noun                    "report" or "history"
 *   defaultJob              the job to open where the address names nothing, if any
 *   searchTerms(search)     the terms that a job must match
 *   matchesTerm(job, term)  whether it matches in something else than its summary row
 *   drawJob(job, view)      prepares an opened job's details; may be asynchronous
 *   findTarget(view, job)   shows the rest of the view, and returns the element to go to, if any
 */
class Navigation {
  constructor(page) {
    this.page = page;
    this.view = {};
    this.isTyping = false; // whether the current entry of the browser's history is a search being typed
    this.showCount = 0; // tells a `show` that is waiting for data that a later one has begun
    this.saveTimer = null;
    this.focusByEntry = new Map(); // The state of an entry cannot hold an element.
  }

  async start() {
    history.scrollRestoration = "manual"; // The browser would scroll before the jobs are open.
    addEventListener("popstate", () => this.showAddress());
    addEventListener("scroll", () => this.saveSoon());
    addEventListener("pagehide", () => this.save());
    document.addEventListener("click", (event) => this.handleClick(event));
    watchFilter((isTyping) => this.handleFilterChange(isTyping));
    await this.showAddress();
    document.body.classList.add("ready");
  }

  /** Note in the address that the user has chosen something in a job, such as { metric, run }. */
  noteChoice(job, choice) {
    const { filter, outcomes } = this.view;
    const view = { job: job.dataset.id, filter, outcomes, ...choice };
    this.record(view, { isNewEntry: view.job !== this.view.job });
  }

  // From the address to the page

  /** Show the current address: as the user left it if they have been here, and otherwise from its target. */
  async showAddress() {
    clearTimeout(this.saveTimer);
    this.isTyping = false;
    this.view = parseAddress(location.hash);
    await this.show(history.state);
  }

  async show(saved) {
    const showNumber = ++this.showCount;
    const view = this.view;
    const job = jobsById.get(view.job);
    applyFilter(view, this.page);
    if (job?.hidden) {
      view.filter = view.outcomes = "";
      applyFilter(view, this.page);
    }

    const toOpen = this.jobsToOpen(job, saved);
    if (saved) {
      for (const other of findAll(".job.open")) markOpen(other, toOpen.includes(other));
      // After a reload the file may be a newer one, whose folds are not those that were saved.
      const isSameDocument = this.focusByEntry.has(saved.entry);
      const openFolds = new Set(saved.openFolds);
      if (isSameDocument) folds.forEach((fold, index) => (fold.open = openFolds.has(index)));
    }
    await Promise.all(toOpen.map((each) => this.open(each)));
    if (showNumber !== this.showCount) return;

    const absent = document.getElementById("absent");
    absent.hidden = Boolean(job) || !view.job;
    absent.textContent = absent.hidden ? "" : `The job ${view.job} is not in this ${this.page.noun}.`;
    const target = this.page.findTarget(view, job) ?? job;

    if (saved) {
      this.focusByEntry.get(saved.entry)?.focus({ preventScroll: true });
      scrollTo(0, saved.scrollY);
    } else if (!absent.hidden) {
      goTo(absent);
    } else if (target) {
      goTo(target);
    } else if (view.filter || view.outcomes) {
      goTo(document.querySelector(".list-heading"));
    }
    this.save();
  }

  jobsToOpen(linkedJob, saved) {
    if (saved) return saved.openJobs.map((id) => jobsById.get(id)).filter(Boolean);
    if (linkedJob) return [linkedJob];
    const namesNothing = addressOf(this.view) === "#";
    if (namesNothing && this.page.defaultJob) return [this.page.defaultJob];
    return [];
  }

  async open(job) {
    markOpen(job, true);
    await this.page.drawJob(job, this.view);
  }

  // From the page to the address

  handleClick(event) {
    const link = event.target.closest("a[href^='#']");
    const summary = event.target.closest(".summary");
    if (link) {
      const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
      if (opensElsewhere) return;
      event.preventDefault();
      this.record(parseAddress(link.getAttribute("href")), { isNewEntry: true });
      this.show(null);
    } else if (summary && !isSelectingText(event, summary)) {
      this.toggle(summary.closest(".job"), { isNewEntry: event.detail < 2 });
    }
  }

  toggle(job, { isNewEntry }) {
    const { filter, outcomes } = this.view;
    if (job.classList.contains("open")) {
      if (this.view.job === job.dataset.id) this.record({ filter, outcomes }, { isNewEntry });
      markOpen(job, false);
    } else {
      this.record({ job: job.dataset.id, filter, outcomes }, { isNewEntry });
      this.open(job);
    }
    this.save();
  }

  handleFilterChange(isTyping) {
    // Back undoes a whole search, and not one letter of it.
    const isNewEntry = !(isTyping && this.isTyping);
    this.record(readFilter(), { isNewEntry });
    this.isTyping = isTyping;
    document.getElementById("absent").hidden = true;
    applyFilter(this.view, this.page);
    // The sticky bar can be used from far down the list, where the first matches would be out of sight.
    const heading = document.querySelector(".list-heading");
    if (heading.getBoundingClientRect().bottom < 0) heading.scrollIntoView();
    this.save();
  }

  /** Put a view in the address bar, as a new entry of the browser's history or in place of the current one. */
  record(view, { isNewEntry }) {
    const address = addressOf(view);
    const isSameView = address === addressOf(this.view);
    if (isNewEntry && !isSameView) {
      this.save();
      tryHistory(() => history.pushState(null, "", address));
    } else {
      tryHistory(() => history.replaceState(history.state, "", address));
    }
    this.view = view;
    this.isTyping = false;
    this.saveSoon();
  }

  /** Keep with the current entry what its address does not say: what is open, the position and the focus. */
  save() {
    clearTimeout(this.saveTimer);
    const entry = history.state?.entry ?? Math.random();
    const openJobs = findAll(".job.open").map((job) => job.dataset.id);
    const openFolds = [...folds.keys()].filter((index) => folds[index].open);
    this.focusByEntry.set(entry, document.activeElement);
    tryHistory(() => history.replaceState({ entry, openJobs, openFolds, scrollY }, ""));
  }

  saveSoon() {
    clearTimeout(this.saveTimer);
    this.saveTimer = setTimeout(() => this.save(), 300);
  }
}

/** Change the browser's history if that is allowed. The page works on without it. */
function tryHistory(change) {
  try {
    change();
  } catch {
    // Safari limits how often it may change, and a sandboxed frame may not change it at all.
  }
}

function markOpen(job, isOpen) {
  job.classList.toggle("open", isOpen);
  job.querySelector(".job-name").setAttribute("aria-expanded", isOpen);
}

/** Bring an element to the top of the screen, and give the keyboard's focus to its first control. */
function goTo(element) {
  element.scrollIntoView();
  let control = element.querySelector(".job-name, summary, .chart");
  if (!control) {
    control = element;
    element.tabIndex = -1;
  }
  control.focus({ preventScroll: true });
}

/**
 * Return whether a click on a job's summary row ends a drag or a triple click, which select text.
 *
 * A double click selects a word too, but its second click undoes what the first did.
 */
function isSelectingText(event, summary) {
  const selection = getSelection();
  const isDrag = event.detail === 1 && !selection.isCollapsed && summary.contains(selection.anchorNode);
  return isDrag || event.detail > 2;
}
