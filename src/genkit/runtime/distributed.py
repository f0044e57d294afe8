"""Training on one device or several, through Accelerate."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from genkit.runtime.device import Hardware, Precision, choose, has_bf16
from genkit.runtime.errors import InputError


@contextmanager
def accelerated(device: str | None, precision: Precision | None) -> Iterator[tuple[Any, Hardware]]:
    """An `Accelerator`, which under `torchrun` or `accelerate launch` joins the other processes."""
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, PartialState

    hardware = choose(device, precision)
    if not precision and has_bf16(hardware.device):  # gradients need its range
        hardware = hardware.without_overflow()
    mixed = "no" if hardware.precision is Precision.FP32 else hardware.precision.value
    on_cpu = hardware.device.type == "cpu"
    if on_cpu and hardware.precision is Precision.FP16:
        raise InputError("A CPU cannot train in fp16. Use --dtype bf16 or fp32.")
    accelerator = Accelerator(cpu=on_cpu, mixed_precision=mixed)
    if on_cpu or accelerator.num_processes == 1:
        # `prepare` copies PartialState's over the accelerator's own.
        accelerator.state.device = PartialState().device = hardware.device
    try:
        yield accelerator, Hardware(accelerator.device, hardware.precision)
    finally:
        # Its state is global, and would refuse a second run at another precision.
        AcceleratorState._reset_state(reset_partial_state=True)
