"""Every feature at small and large sizes, through Python and the command line, against a peer where there is one.

A Python row runs in a forked process, and its memory is the peak beyond that of the imports, data included.
A command's time and memory are those of its whole process. Scaling is the ratio of the times at sizes 10 n and n.
"""

import argparse
import tempfile
from pathlib import Path

import feature_commands
import feature_files
import feature_fits
import feature_prediction
from common import time_call

GROUPS = {
    "models": feature_fits.benchmark_models,
    "sizes": feature_fits.benchmark_sizes,
    "prediction": feature_prediction.benchmark_latency,
    "bulk": feature_prediction.benchmark_bulk_memory,
    "readers": feature_files.benchmark_readers,
    "generators": feature_files.benchmark_generators,
    "commands": feature_commands.benchmark_fit_and_predict,
    "outputs": feature_commands.benchmark_reports_and_exports,
    "start-up": feature_commands.benchmark_startup,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS), help="the groups of rows")
    with tempfile.TemporaryDirectory() as directory:
        for name in parser.parse_args().only:
            _, seconds = time_call(GROUPS[name], Path(directory))
            print(f"\n`{name}` took {seconds:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
