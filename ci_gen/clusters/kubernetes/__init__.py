"""Jobs as Indexed Jobs, through kubectl."""
