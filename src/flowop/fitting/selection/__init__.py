"""Training of networks in phases, and the choice between models."""
