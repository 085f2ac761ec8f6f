"""What `pumice.ray` does without Ray: batching, sharing engines, and the Open Inference protocol."""
