"""Tasks, networks, methods, the trainer, the model file, inference and evaluation."""
