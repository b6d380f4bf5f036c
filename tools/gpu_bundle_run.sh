#!/usr/bin/env bash
# Checks Banyan on this machine's GPU, and measures it. It needs only NVIDIA's driver, and uses
# compute-sanitizer and PyTorch where it finds them.
#   ./run [MI_VALUES]    the benchmark's size; default 256, which needs 8 GiB on the GPU
# SANITIZERS lists the tools of compute-sanitizer to use. Default: memcheck racecheck synccheck.
set -euo pipefail
cd "$(dirname "$0")"
values=${1:-256}
# The checks hold some streams up, so each needs a hardware queue of its own.
export EXPECT_GPU=1 CUDA_DEVICE_MAX_CONNECTIONS=32
failed=()

# part TITLE COMMAND...: a part that fails does not keep the others from running.
part() {
  printf '\n==> %s\n' "$1"
  "${@:2}" || failed+=("$1")
}

bin/banyan doctor --rdma-devices none | grep gpus || true
part "Every kernel against the processor's" bin/checks '[kernels]'
part "Staging, and whole jobs on GPU tensors" bin/checks '~[kernels]'

topk=$(python3 topk.py "$values" 2> >(tail -n 1 >&2)) || topk=0
part "Kernels and staging" bin/gpu "$values" "$topk"
part "A job of two workers and a shard on GPUs" env BANYAN_DEVICE=cuda bin/banyan run -n 2 -- \
  bin/banyan worker bench --op step --size "${values}MiB" --rounds 5

if sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer); then
  for tool in ${SANITIZERS-memcheck racecheck synccheck}; do
    cases='[kernels]'
    [[ $tool != memcheck ]] || cases+=',[job]'
    part "compute-sanitizer: $tool" env NO_TAIL_GUARDS=1 \
      "$sanitizer" --tool "$tool" --error-exitcode 1 bin/checks "$cases"
  done
else
  printf '\n==> Left out: compute-sanitizer, which is not installed\n'
fi

if ((${#failed[@]} > 0)); then
  printf 'failed: %s\n' "${failed[@]}" >&2
  exit 1
fi
printf '\n==> All checks passed\n'
