"""Training at the site: rounds, their checkpoints and personalisation."""
