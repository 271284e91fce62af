"""From a dataset to normalized training samples: the split, the statistics and the task."""
