"""What the pgas jobs measure. Each case runs on every rank, and is given a `Clock`."""
