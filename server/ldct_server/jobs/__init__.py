"""A job outside its rounds: submission, checkpoints, model selection, delivery and report."""
