"""Every site on one machine: synthetic hospitals, the local runner and the demo."""
