
// The history page. history_html.py writes its text; this adds the plots, the search in runs, and the addresses.

const SHORTEST_COMMIT = 6; // A shorter word would match some commit by chance.

/**
 * Turn a job's parallel arrays into an object for each run.
 *
 * A run's `name` is what an address calls it: its short commit, with ".2" for that commit's second
 * run, and so on. `run_name` in history_plots.py gives the same names.
 */
function expandRuns(data, pipelines) {
  const countByCommit = new Map();
  return pipelines.map((pipeline, index) => {
    const commit = pipeline.commit?.slice(0, 10) ?? "none";
    const count = (countByCommit.get(commit) ?? 0) + 1;
    countByCommit.set(commit, count);
    const [status, outcome] = data.outcomes[index] ?? ["passed", "passed"];
    return {
      name: count === 1 ? commit : `${commit}.${count}`,
      pipeline,
      status,
      outcome,
      day: data.days[index],
      url: data.urlPrefix + data.urlEnds[index],
      cluster: data.clusters[index],
      nodes: data.nodes[index],
    };
  });
}

function ranAtCommit(pipeline, term) {
  return term.length >= SHORTEST_COMMIT && Boolean(pipeline.commit?.startsWith(term));
}

class HistoryPage {
  noun = "history";

  /** `index` has the default branch's `pipelines`, and for each job in the list what a search can find in it. */
  constructor(index) {
    this.pipelines = index.pipelines;
    this.indexByJob = new Map(jobElements.map((job, position) => [job, index.jobs[position]]));
    this.loading = new Map(); // promises, so that a job's data is unpacked once
    this.loaded = new Map(); // job -> { runs, plots }
    this.navigation = new Navigation(this);
    this.defaultJob = jobElements.length === 1 ? jobElements[0] : null;
    document.addEventListener("click", (event) => this.handleNodeClick(event));
  }

  // Searching

  searchTerms(search) {
    return searchWords(search);
  }

  /** Return whether the term is in one of a job's metrics or nodes, or begins a commit at which it ran. */
  matchesTerm(job, term) {
    const { metrics, nodes, pipelines } = this.indexByJob.get(job);
    const hasTerm = (name) => name.toLowerCase().includes(term);
    if (metrics.some(hasTerm) || nodes.some(hasTerm)) return true;
    return pipelines.some((number) => ranAtCommit(this.pipelines[number], term));
  }

  // Jobs and runs

  /** Draw a job's plots, pointing out the run and the node that the view names or searches for. */
  async drawJob(job, view) {
    if (!job.dataset.packed) return;
    if (!this.loading.has(job)) this.loading.set(job, this.load(job));
    await this.loading.get(job);

    const { runs, plots } = this.loaded.get(job);
    const terms = searchWords(view.filter ?? "");
    const searchedNode = this.indexByJob.get(job).nodes.find((node) => terms.includes(node.toLowerCase()));
    const isLinkedJob = view.job === job.dataset.id;
    const linkedNode = isLinkedJob ? view.node : undefined;
    for (const plot of plots) {
      plot.markNode(linkedNode ?? searchedNode ?? null);
      plot.drawIfNeeded();
    }

    let chosen = runs.findIndex((run) => isLinkedJob && run.name === view.run);
    if (chosen < 0) chosen = runs.findIndex((run) => terms.some((term) => ranAtCommit(run.pipeline, term)));
    if (chosen < 0) return;
    for (const plot of plots) plot.readout?.select(chosen);
  }

  async load(job) {
    const data = await unpack(job);
    const pipelines = this.indexByJob.get(job).pipelines.map((number) => this.pipelines[number]);
    const runs = expandRuns(data, pipelines);
    const homeRun = data.trends[0].shifts.at(-1)?.run ?? runs.length - 1;

    const container = job.querySelector(".plots");
    const plots = data.trends.map((trend, position) => {
      const isProminent = position === 0 || trend.shifts.length > 0;
      const box = append(container, "section", { class: isProminent ? "plot wide" : "plot", "data-metric": trend.name });
      const onChoose = (run) => this.handleChoice(job, box, run);
      const goldenUpdates = data.goldenUpdates;
      return new TrendPlot(box, { jobId: job.dataset.id, trend, runs, goldenUpdates, homeRun, onChoose });
    });
    this.loaded.set(job, { runs, plots });
  }

  /** Show the run that the user chose in one plot in the job's other plots, and in the address. */
  handleChoice(job, box, run) {
    const { runs, plots } = this.loaded.get(job);
    // A plot above may get a longer readout, which must not move this one from under the pointer.
    const topBefore = box.getBoundingClientRect().top;
    for (const plot of plots) {
      if (plot.box !== box) plot.readout?.select(run);
    }
    scrollBy(0, box.getBoundingClientRect().top - topBefore);
    const node = plots[0].markedNode;
    this.navigation.noteChoice(job, { metric: box.dataset.metric, run: runs[run].name, node });
  }

  findTarget(view, job) {
    if (!job) return this.openRunsOn(view.node);
    if (view.show === "flaky") return job.querySelector(".flaky-runs");
    return findAll(".plot", job).find((box) => box.dataset.metric === view.metric);
  }

  /** Open and return the list of a bad node's runs, if there is one. */
  openRunsOn(node) {
    const list = findAll(".node-runs").find((each) => each.dataset.node === node);
    if (!list) return null;
    list.open = true;
    const enclosingFold = list.closest(".more-findings");
    if (enclosingFold) enclosingFold.open = true;
    return list;
  }

  /** Put a node whose list of runs the user opens in the address. */
  handleNodeClick(event) {
    const list = event.target.closest(".node-runs > summary")?.parentNode;
    if (!list) return;
    const isOpening = !list.open; // The browser toggles it after this event.
    const node = isOpening ? list.dataset.node : "";
    this.navigation.record({ ...readFilter(), node }, { isNewEntry: isOpening });
  }
}

unpack(document.body).then((index) => new HistoryPage(index).navigation.start());
