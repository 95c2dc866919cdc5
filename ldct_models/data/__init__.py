"""Training examples, and the pipeline that samples batches from them in torch, on the device that trains."""
