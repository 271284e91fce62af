"""Hyperparameters from the data and the budget."""
