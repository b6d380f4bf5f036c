# From the checkout's root:
#   docker build -f deploy/Dockerfile -t banyan .
#   docker build -f deploy/Dockerfile -t banyan-pytorch --target pytorch .
# LD_LIBRARY_PATH is where some clusters, such as GKE, mount the GPU's driver.

FROM debian:12-slim AS base
# Banyan uses the image's rdma-core, where the host has a card.
RUN apt-get update && \
    apt-get install -y --no-install-recommends ibverbs-providers libibverbs1 && \
    rm -rf /var/lib/apt/lists/* && \
    useradd --uid 10001 --user-group --no-create-home banyan

FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl
COPY . /source
RUN --mount=type=cache,target=/root/.cache/banyan /source/tools/install /opt/banyan

FROM build AS build-pytorch
RUN apt-get install -y --no-install-recommends python3-dev python3-venv
RUN --mount=type=cache,target=/root/.cache/banyan \
    python3 -m venv /opt/banyan-python && \
    /opt/banyan-python/bin/pip install --no-cache-dir '/source[torch]'

# PyTorch, with `import banyan` and the `banyan` command. The overlay torchrun-rdma runs nft.
FROM base AS pytorch
RUN apt-get update && apt-get install -y --no-install-recommends nftables python3 && rm -rf /var/lib/apt/lists/*
COPY --from=build-pytorch /opt/banyan-python /opt/banyan-python
COPY examples /opt/banyan/examples
ENV PATH=/opt/banyan-python/bin:/usr/bin:/bin
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
ENTRYPOINT ["banyan"]

# The daemons, the built-in workloads and the C++ library.
FROM base AS banyan
COPY --from=build /opt/banyan /opt/banyan
ENV PATH=/opt/banyan/bin:/usr/bin:/bin
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
ENTRYPOINT ["banyan"]
