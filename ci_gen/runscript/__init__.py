"""Turns a job into the one bash script that each of its tasks runs. Nothing here has side effects.

job_script.py has the entry point, render.py assembles the script for one version of the code, and phases.py
writes its functions. The .sh and .py.txt files are pasted into the script. They run in the user's image,
so they may use only bash 4.4, the usual core utilities, and whichever Python 3 the trainer has.
"""
