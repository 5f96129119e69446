"""Runs jobs on Kubernetes as Indexed Jobs, through kubectl. The xpk back end shares the code for pods."""
