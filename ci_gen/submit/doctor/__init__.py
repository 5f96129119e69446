"""`ci-gen doctor`: tries a cluster's set-up before a real job does."""
