"""The processes of one fit, from torchrun or an env:// launch. That of rank 0 decides, logs and writes."""

import atexit
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

LAUNCH_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True)
class DistributedContext:
    """By default a single process, for which every collective operation returns its argument."""

    rank: int = 0
    world_size: int = 1
    group: Any = None

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def _run_collective(self, operation: Callable[..., Any], values: Tensor, *arguments: Any) -> Tensor:
        try:
            if self.world_size > 1:
                operation(values, *arguments, group=self.group)
        except RuntimeError as error:
            raise ConnectionError(f"process {self.rank} lost its connection to the other processes") from error
        return values

    def shard_batch(self, indices: Tensor) -> tuple[Tensor, float]:
        """Return this process's part of a batch, and its weight in the mean. An empty part gets one sample at 0."""
        shard = indices.tensor_split(self.world_size)[self.rank]
        return shard if len(shard) else indices[:1], len(shard) / len(indices)

    def sum_numbers(self, numbers: Sequence[float]) -> list[float]:
        return self._run_collective(distributed.all_reduce, torch.tensor(numbers, dtype=torch.float64)).tolist()

    def sum_gradients(self, parameters: Iterable[Tensor]) -> None:
        if self.world_size == 1:
            return
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in trainable]
        total = self._run_collective(distributed.all_reduce, torch.cat([gradient.flatten() for gradient in gradients]))
        for parameter, gradient in zip(trainable, total.split([p.numel() for p in trainable]), strict=True):
            parameter.grad = gradient.view(parameter.shape)

    def broadcast_tensors(self, *tensors: Tensor) -> None:
        """Overwrite `tensors` with their values in the main process."""
        if self.world_size == 1:
            return
        for values in tensors:
            values.copy_(self._run_collective(distributed.broadcast, values.contiguous(), 0))

    def broadcast_number(self, number: float) -> float:
        """Return the main process's `number`."""
        return self._run_collective(distributed.broadcast, torch.tensor([number], dtype=torch.float64), 0).item()

    def run_on_main_process(self, function: Callable[[], bytes]) -> bytes:
        """Call `function` in the main process only. Every process returns its result, or raises its error."""
        if self.world_size == 1:
            return function()
        try:
            message = b"+" + function() if self.is_main_process else b""
        except (ValueError, OSError) as error:
            message = b"-" + str(error).encode()
        length = int(self.broadcast_number(len(message)))
        buffer = torch.tensor(np.frombuffer(message.ljust(length), np.uint8))
        message = self._run_collective(distributed.broadcast, buffer, 0).numpy().tobytes()
        if message.startswith(b"-"):
            raise ValueError(message[1:].decode())
        return message[1:]


def _get_restart_count() -> str:
    return os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")


def is_restarted() -> bool:
    """Return whether torchrun started this process again after a failure, so that it must resume."""
    return _get_restart_count() != "0"


def _join_process_group() -> None:
    rank, world_size = os.environ["RANK"], os.environ["WORLD_SIZE"]
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
        raise ValueError(f"RANK={rank} and WORLD_SIZE={world_size}: expected integers with 0 <= RANK < WORLD_SIZE")
    try:
        store, _, _ = next(distributed.rendezvous("env://"))
        # torchrun's store outlives a restart, with the addresses of the processes that failed.
        store = distributed.PrefixStore(f"flowop/attempt_{_get_restart_count()}", store)
        distributed.init_process_group("gloo", store=store, rank=int(rank), world_size=int(world_size))
    except distributed.DistError as error:
        address = f"MASTER_ADDR={os.environ['MASTER_ADDR']} MASTER_PORT={os.environ['MASTER_PORT']}"
        raise ConnectionError(f"process {rank} cannot join {address}: {str(error).splitlines()[0]}") from error
    atexit.register(distributed.destroy_process_group)


@cache
def get_distributed_context() -> DistributedContext:
    """Return the context of this process. If `LAUNCH_VARIABLES` are set, the first call joins the process group."""
    if not distributed.is_available() or not all(map(os.getenv, LAUNCH_VARIABLES)) or os.environ["WORLD_SIZE"] == "1":
        return DistributedContext()
    if not distributed.is_initialized():
        _join_process_group()
    has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
    group = distributed.new_group(backend="cpu:gloo,cuda:nccl" if has_nccl else "gloo")
    return DistributedContext(distributed.get_rank(), distributed.get_world_size(), group)
