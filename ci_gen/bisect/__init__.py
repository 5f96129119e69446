"""`ci-gen bisect`: finds the commit that changed a job's values, slowed it or made it crash.

`run.py` has the main loop. In each round, `decide.py` hands the runs so far to one of three searches:

- `deterministic_search.py`, for values that are the same in every run of a commit.
- `noisy_search.py`, for values that vary, such as a time. Its statistics are in `noisy_model.py`.
- `crash_search.py`, for a failure in all or some runs. Its statistics are in `crash_model.py`.

Throughout the package, a commit is named by its index: 0 is the good commit, and the last is the bad commit.
"""
