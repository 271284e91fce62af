"""Open a fit's checkpoint, and check that it and every process have the same data and options."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.data.lazy import LazyArray
from flowop.fitting.checkpointing.fingerprints import (
    OtherDataError,
    check_same_options,
    compute_fingerprint,
    encode_options,
)
from flowop.fitting.checkpointing.format_2 import Format2Checkpoint
from flowop.fitting.checkpointing.records import FORMAT
from flowop.fitting.checkpointing.serialization import Checkpoint
from flowop.fitting.session import FitSession
from flowop.messages import logger
from flowop.surrogate.serialization.container import decode_container


def check_same_in_all_processes(session: FitSession, dataset: FunctionDataset) -> None:
    """Of a streamed array only a subsample is compared, since each process reads just its part of the batches."""
    context = session.context
    if context.world_size == 1:
        return
    description = [compute_fingerprint(dataset, session.start, subsample=True), encode_options(session.options)]
    digest = int(hashlib.sha256(json.dumps(description).encode()).hexdigest()[:12], 16)
    if context.sum_numbers([digest != context.broadcast_number(digest)])[0]:
        raise ValueError("every process must be given the same data and options: each takes its part of every batch")


def start_fingerprint(session: FitSession, dataset: FunctionDataset, stack: ExitStack) -> None:
    """Compute the fingerprint if the fit has a directory: in a background thread, if that needs a pass over files."""
    checkpoints = session.checkpoints
    if not checkpoints.directory:
        return
    streamed_arrays = [variable.values for variable in dataset.variables if isinstance(variable.values, LazyArray)]
    if not streamed_arrays:
        checkpoints.fingerprint.set_result(compute_fingerprint(dataset, session.start))
        return
    for array in streamed_arrays:
        # The first read may spool the array, which two threads must not both do.
        array[np.arange(1)]
    executor, cancel = stack.enter_context(ThreadPoolExecutor(1)), Event()
    stack.callback(cancel.set)
    checkpoints.fingerprint = executor.submit(compute_fingerprint, dataset, session.start, cancel=cancel)


def wait_for_fingerprint(session: FitSession) -> str:
    """Return the fingerprint. The wait does not count against the budget, like the opening of the data."""
    fingerprint = session.checkpoints.fingerprint
    if not fingerprint.done():
        logger.info("Reading the rest of the streamed data for its checksum.")
        elapsed_seconds = session.get_time()
        fingerprint.result()
        session.set_time(elapsed_seconds)
    return fingerprint.result()


def load_checkpoint(session: FitSession) -> Checkpoint | Format2Checkpoint | None:
    """Return the checkpoint to resume from, if there is one, and continue its clock and its metrics."""
    directory = session.checkpoints.directory
    content = session.context.run_on_main_process(lambda: directory.resumed_checkpoint if directory else b"")
    if not content:
        return None
    try:
        header, tensors = decode_container(content, FORMAT)
        checkpoint = Checkpoint(header, tensors) if header["format"] == FORMAT else Format2Checkpoint(header, tensors)
    except ValueError as error:
        path = directory.checkpoint_path if directory else "the checkpoint"
        raise ValueError(f"{path}: {error}: delete it to start again") from None
    check_same_options(checkpoint.options, session.options)

    def check_same_data() -> bytes:
        if checkpoint.fingerprint is not None and checkpoint.fingerprint != wait_for_fingerprint(session):
            raise OtherDataError
        return b""

    session.context.run_on_main_process(check_same_data)
    session.set_time(session.get_time() + checkpoint.elapsed_seconds)
    session.checkpoints.records = checkpoint.metric_records
    logger.info(f"Resuming after {checkpoint.elapsed_seconds:.0f} s of fitting.")
    return checkpoint
