"""One module for each command of `flowop.cli`, and the run directory."""
