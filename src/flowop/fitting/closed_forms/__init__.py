"""Regressions between bases, which are solved for and scored by leave-one-out."""
