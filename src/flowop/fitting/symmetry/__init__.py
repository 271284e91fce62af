"""Augmentation with the symmetries that a user declares."""
