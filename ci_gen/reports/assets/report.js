
// The report page. html.py writes all its text; this adds the plots, the search in settings, and the addresses.

class ReportPage {
  noun = "report";

  /** `settings` has an object for each job, in the order of the list. */
  constructor(settings) {
    this.settingsByJob = new Map(jobElements.map((job, index) => [job, settings[index]]));
    this.settingsTexts = new Map();
    this.plotsByJob = new Map(); // promises, so that a job's data is unpacked once
    this.plotsByMetric = new Map(); // by the metric's <details>
    this.navigation = new Navigation(this);

    const firstJob = jobElements[0];
    const isWorthOpening = jobElements.length === 1 || firstJob?.classList.contains("red");
    this.defaultJob = isWorthOpening ? firstJob : null;
    document.addEventListener("click", (event) => this.handleMetricClick(event));
  }

  // Searching

  /** Return a job's flags and settings in lower case, as lines of `name=value`. */
  settingsText(job) {
    if (!this.settingsTexts.has(job)) {
      const lines = Object.entries(this.settingsByJob.get(job)).map(([name, value]) => `${name}=${value}`);
      this.settingsTexts.set(job, lines.join("\n").toLowerCase());
    }
    return this.settingsTexts.get(job);
  }

  /** Return the search's words. A flag and its value, as in `--tp 2`, make one term if some job has them. */
  searchTerms(search) {
    const terms = [];
    for (const word of searchWords(search)) {
      const previous = terms.at(-1);
      const joined = `${previous}=${word}`;
      if (previous?.startsWith("-") && jobElements.some((job) => this.settingsText(job).includes(joined))) {
        terms[terms.length - 1] = joined;
      } else {
        terms.push(word);
      }
    }
    return terms;
  }

  /**
   * Return whether a job has the term in its flags and settings.
   *
   * A plain word must be a whole word there, or "dev" would find every job with CUDA_DEVICE_MAX_CONNECTIONS.
   * A value must be complete too, so that `--tp=1` does not find `--tp=16`.
   */
  matchesTerm(job, term) {
    const text = this.settingsText(job);
    if (!text.includes(term)) return false;
    if (/=./.test(term)) return `${text}\n`.includes(`${term}\n`);
    if (/[^a-z0-9]/.test(term)) return true;
    return text.split(/[^a-z0-9]+/).includes(term);
  }

  // Jobs and metrics

  async drawJob(job) {
    if (!this.plotsByJob.has(job)) this.plotsByJob.set(job, this.createPlots(job));
    for (const plot of await this.plotsByJob.get(job)) {
      if (plot.box.closest(".metric").open) plot.drawIfNeeded();
    }
  }

  async createPlots(job) {
    if (!job.dataset.packed) return [];
    const plotData = await unpack(job);
    return findAll(".plots", job).map((box, index) => {
      const metric = box.closest(".metric");
      const onChoose = (key) => this.navigation.noteChoice(job, { metric: metric.dataset.metric, step: String(key) });
      const plot = new MetricPlot(box, plotData[index], onChoose);
      this.plotsByMetric.set(metric, plot);
      return plot;
    });
  }

  findTarget(view, job) {
    if (!job) return null;
    const metric = findAll(".metric", job).find((each) => each.dataset.metric === view.metric);
    if (!metric) return null;
    metric.open = true;
    const plot = this.plotsByMetric.get(metric);
    plot?.drawIfNeeded();
    plot?.selectKey(view.step);
    return metric;
  }

  /** Put a metric that the user opens in the address, and take one that they close out of it. */
  handleMetricClick(event) {
    const metric = event.target.closest(".metric > summary")?.parentNode;
    if (!metric) return;
    const isOpening = !metric.open; // The browser toggles it after this event.
    this.navigation.noteChoice(metric.closest(".job"), isOpening ? { metric: metric.dataset.metric } : {});
    this.plotsByMetric.get(metric)?.drawIfNeeded();
  }
}

unpack(document.body).then((settings) => new ReportPage(settings).navigation.start());
