"""Runs jobs on Google Kubernetes Engine through xpk, with or without Pathways."""
