"""Jobs on Google Kubernetes Engine through xpk, plain or with Pathways."""
