"""Turns a project's files into jobs.

A job goes through these modules in order:

- `config` reads ci-gen.yaml, and `recipes` reads each recipe into blocks.
- `project` expands the blocks into rows, each a `job.Job`, and `selection` chooses among them.
- `case_loader` builds the job's `case.Case` from its `model_config` and its `steps`.
- `spec` combines these with the command line's `options` into the `JobSpec` that is run.
"""
