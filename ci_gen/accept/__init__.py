"""`ci-gen golden accept` and `golden fetch`: turn the values that jobs measured into goldens.

A candidate is a file with the values of one repeat. It is in the results folder or in a CI run's artifacts.
"""
