"""Prepares jobs, runs one or many, and builds their results.

`run_jobs.py` is the entry point. It takes each job through these modules, in order:

1. `checkout.py` takes one snapshot of the working tree, for all jobs of the command.
2. `resolve.py` resolves the job into a `JobSpec`, and reads its golden. Bad input stops here.
3. `inputs.py` works out the job's inputs: the code, settings and variables that decide its values.
4. `job.py` gets the job's values in one of two ways:
   `reuse.py` finds those of an earlier run with the same inputs, or else
   `measure.py` submits the job and has each attempt judged.
5. `result.py` builds and writes result.json.

Two modules go back to earlier results: `judge_again.py` gives one a new verdict, in place of step 4,
and `up_to_date.py` marks a pass as out of date for a report. `costs.py` estimates GPU-hours.
The other modules each serve one of the steps.
"""
