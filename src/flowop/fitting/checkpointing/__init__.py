"""What a fit stores so that another process can resume it, and the checks that it is the same fit."""
