"""The keywords of Banyan's options. `tools/lint --fix` writes this file."""

from typing import TypedDict


class Options(TypedDict, total=False):
    """The flags of `banyan worker bench --help`. One that is not given comes from its variable."""

    scheduler: str
    job: str
    node: str
    rank: int
    workers: int
    shards: int
    attempt: int
    routing: str
    transport: str
    compression: str
    feedback: str
    step_time: float
    compression_cap: float
    deterministic: bool
    chunk_size: int | str
    connections: int
    min_rate: str
    weight: float
    timeout: float
    listen: str
    advertise: str
    interface: str
    insecure: bool
    io_threads: int
    rdma_devices: str
    rdma_gid: int
    rdma_traffic_class: int
    min_workers: int
    tls_ca: str
    tls_cert: str
    tls_key: str
    trace: str
    staleness: int
    quorum: int
    deadline: float
    late: str
    asynchronous: bool
