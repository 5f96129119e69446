"""`ci-gen explain`: finds the first tensor, metric or log line in which two runs of a job differ.

1. `versions.py` chooses the good and the bad version, and `question.py` what to compare.
2. `search.py` decides which runs that needs, and `runs.py` makes each of them with the tracer.
3. `trace.py` reads their traces, `pairing.py` pairs their tensors, and `tensors.py` finds the first
   that differs. `metrics.py`, `logs.py` and `inputs.py` compare the rest of the two runs.
4. With --hunks, `hunks.py` finds the part of the diff that causes the difference.
5. `output.py` writes the explanation, with the sentences about tensors from `wording.py`.
"""
