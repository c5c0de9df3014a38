"""pgas-run, pgas-info and spawn."""
