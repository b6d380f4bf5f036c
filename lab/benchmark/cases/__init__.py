"""Every case by its name, in the order of the page."""

from lab.benchmark.cases import (
    chunks,
    kernels,
    one_machine,
    recovery,
    resources,
    simulated,
    soak,
    soft_roce,
    speed,
    swinging,
    training,
    two_jobs,
)

CASES = {
    "reference": speed.REFERENCE_CASE,
    "wide": speed.WIDE_CASE,
    "thin-spines": speed.THIN_SPINES_CASE,
    "no-relays": speed.NO_RELAYS_CASE,
    "tensors": speed.TENSORS_CASE,
    "two-jobs": two_jobs.CASE,
    "chunks": chunks.CASE,
    "one-machine": one_machine.CASE,
    "soft-roce": soft_roce.CASE,
    "recovery": recovery.CASE,
    "soak": soak.CASE,
    "relay": resources.RELAY_CASE,
    "scale": resources.SCALE_CASE,
    "swinging": swinging.CASE,
    "training": training.CASE,
    "codecs": training.CODECS_CASE,
    "kernels": kernels.CASE,
    "simulated": simulated.CASE,
}
