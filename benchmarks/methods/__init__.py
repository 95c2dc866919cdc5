"""What each method gains, and whether a federation is worth joining. Every figure is a mean over seeds."""
