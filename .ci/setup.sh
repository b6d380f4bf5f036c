# shellcheck shell=bash
# Sourced by the scripts beside it, which then run in the checkout with a folder in $scratch.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=tools/environment.sh
source tools/environment.sh
# Makes a test that cannot run here a failure, where it would otherwise be skipped.
export CI=true

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"; tools/bazel shutdown' EXIT

# install_packages PACKAGE...: Debian's, beside those for the network, forwarding and RDMA tests.
install_packages() {
  local packages=(iproute2 qemu-system-x86 kmod xz-utils libibverbs1 librdmacm1 ibverbs-providers libbpf1 nftables ethtool "$@")
  # The guest's kernel is fetched by name, from lists that must be fresh.
  apt-get update -q
  [[ $(dpkg-query -Wf '${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u) == installed ]] && return
  step "Installing ${packages[*]}"
  DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${packages[@]}"
}

# try_package PACKAGE: pip installs it in a new virtual environment, where an example must then run.
try_package() {
  "$(python_environment)/bin/python" -m venv --clear "$scratch/venv"
  "$scratch/venv/bin/pip" install --quiet "$1"
  # PyTorch is lent to it, which spares installing 6 GB once more.
  echo "$(pytorch_environment)"/lib/python*/site-packages >"$(echo "$scratch"/venv/lib/python*/site-packages)/pytorch.pth"
  cp examples/ddp_hook.py "$scratch"
  (cd "$scratch" && GLOO_SOCKET_IFNAME=lo venv/bin/banyan run -n 2 -- venv/bin/python ddp_hook.py) |
    grep -Fx 'y = 3.00 x -1.00'
}
