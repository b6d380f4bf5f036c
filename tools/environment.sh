# shellcheck shell=bash
# Sourced by every tool. Finds or creates the pinned build environment, outside the checkout and
# without root, and sets BANYAN_ROOT (the checkout), BANYAN_CACHE, BANYAN_PREFIX and BANYAN_HWLOC.

BANYAN_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
BANYAN_CACHE=${BANYAN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/banyan}

readonly MICROMAMBA_RELEASE=2.9.0-0
readonly MICROMAMBA_SHA256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

step() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# download URL FILE
download() {
  if command -v curl >/dev/null; then
    curl --fail --location --progress-bar --connect-timeout 20 --max-time 900 --retry 2 -o "$2" "$1"
  elif command -v wget >/dev/null; then
    wget --timeout=20 --tries=3 -O "$2" "$1"
  else
    die "downloading $1 needs curl or wget"
  fi
}

# Prints the path of a program that can create conda environments.
conda_program() {
  local name fetched=$BANYAN_CACHE/micromamba-$MICROMAMBA_RELEASE/micromamba
  for name in micromamba mamba conda; do
    command -v "$name" && return
  done
  if [[ ! -x $fetched ]]; then
    step "Fetching micromamba $MICROMAMBA_RELEASE"
    mkdir -p "${fetched%/*}"
    download "https://github.com/mamba-org/micromamba-releases/releases/download/$MICROMAMBA_RELEASE/micromamba-linux-64" \
      "$fetched.part" || die "could not fetch micromamba; put micromamba, mamba or conda on PATH"
    if [[ $(sha256sum <"$fetched.part") != "$MICROMAMBA_SHA256 "* ]]; then
      rm -f "$fetched.part"
      die "the downloaded micromamba does not have the expected checksum"
    fi
    chmod +x "$fetched.part"
    mv "$fetched.part" "$fetched"
  fi
  printf '%s\n' "$fetched"
}

# create_environment PREFIX PACKAGE_LIST
create_environment() {
  local program packages
  program=$(conda_program) || exit 1
  mapfile -t packages < <(grep -v '^#' "$2")
  MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$BANYAN_CACHE/mamba} \
    "$program" create --yes --prefix "$1" --override-channels --channel conda-forge "${packages[@]}" >&2
}

# pinned_environment LOCK WHAT SIZE: prints the prefix of the environment that LOCK pins, after
# creating it where it is missing. LOCK is relative to third_party/conda.
pinned_environment() {
  local lock=$BANYAN_ROOT/third_party/conda/$1 prefix
  [[ $(uname -sm) == "Linux x86_64" ]] || die "Banyan builds on x86-64 Linux, and this is $(uname -sm)"
  [[ $BANYAN_CACHE =~ ^/[^[:space:]]*$ ]] ||
    die "$2 cannot be installed under '$BANYAN_CACHE'; set BANYAN_CACHE to an absolute path without spaces"
  prefix=$BANYAN_CACHE/env-$(sha256sum <"$lock" | cut -c1-12)
  printf '%s\n' "$prefix"
  [[ -e $prefix/.complete ]] && return
  mkdir -p "$BANYAN_CACHE" || die "cannot create $BANYAN_CACHE; set BANYAN_CACHE to a writable folder"
  (
    flock --wait 1800 9 || die "another process has been setting up an environment in $BANYAN_CACHE for 30 minutes"
    [[ -e $prefix/.complete ]] && exit
    step "Installing $2 in $prefix (once, $3)"
    rm -rf "$prefix"
    create_environment "$prefix" "$lock" || die "could not install $2"
    keep_licences "$prefix"
    touch "$prefix/.complete"
  ) 9>"$BANYAN_CACHE/environment.lock"
}

# keep_licences PREFIX: copies each package's licence out of conda's cache, which may be cleaned.
keep_licences() {
  local record package folder
  mkdir -p "$1/licences"
  for record in "$1"/conda-meta/*.json; do
    package=$(sed -nE 's/^ *"extracted_package_dir": "(.*)",?$/\1/p' "$record")
    record=${record##*/}
    for folder in "$package"/{info,share}/licenses; do
      [[ ! -d $folder ]] || cp -RT "$folder" "$1/licences/${record%-*-*}"
    done
  done
}

ensure_environment() {
  BANYAN_PREFIX=$(pinned_environment linux-64.lock "the compiler and libraries" "2.5 GB") || exit 1
  BANYAN_HWLOC=$(pinned_environment hwloc/linux-64.lock hwloc "0.1 GB") || exit 1
  export BANYAN_CACHE BANYAN_PREFIX BANYAN_HWLOC
}

# Sets BANYAN_NVCC from BANYAN_CUDA, which is `conda` (the default), `none`, or a toolkit's folder.
ensure_cuda() {
  case ${BANYAN_CUDA:=conda} in
    none) BANYAN_NVCC= ;;
    conda)
      BANYAN_NVCC=$(pinned_environment cuda/linux-64.lock "the CUDA compiler" "0.3 GB")/bin/nvcc || exit 1
      ;;
    /*)
      BANYAN_NVCC=$BANYAN_CUDA/bin/nvcc
      [[ -x $BANYAN_NVCC ]] || die "BANYAN_CUDA names $BANYAN_CUDA, which has no bin/nvcc"
      ;;
    *) die "BANYAN_CUDA must be conda, none, or a toolkit's folder such as /usr/local/cuda" ;;
  esac
  export BANYAN_NVCC
}

# These are apart from the build's, so that a change to them rebuilds nothing and only the
# benchmark needs PyTorch. Each prints its prefix.
python_environment() { pinned_environment python/linux-64.lock "Python and its linters" "0.2 GB"; }
benchmark_environment() { pinned_environment benchmark/linux-64.lock "PyTorch and Open MPI" "2 GB"; }
deploy_environment() { pinned_environment deploy/linux-64.lock "a Kubernetes API server" "0.6 GB"; }
lint_environment() { pinned_environment lint/linux-64.lock "Universal Ctags" "0.1 GB"; }

# pytorch_environment [NAME]: prints the prefix of a virtual environment with PyPI's PyTorch, after
# creating it where it is missing. third_party/pypi/NAME.txt lists its packages.
# shellcheck disable=SC2120
pytorch_environment() {
  local requirements=$BANYAN_ROOT/third_party/pypi/${1:-requirements}.txt python prefix
  python=$(python_environment)/bin/python || exit 1
  prefix=$BANYAN_CACHE/venv-$({ cat "$requirements" && echo "$python"; } | sha256sum | cut -c1-12)
  printf '%s\n' "$prefix"
  [[ -e $prefix/.complete ]] && return
  (
    flock --wait 1800 9 || die "another process has been setting up $prefix for 30 minutes"
    [[ -e $prefix/.complete ]] && exit
    step "Installing PyTorch from PyPI in $prefix (once, 6 GB)"
    "$python" -m venv --clear "$prefix" || die "could not make $prefix"
    "$prefix/bin/pip" install --quiet --no-cache-dir --requirement "$requirements" >&2 ||
      die "could not install PyTorch"
    touch "$prefix/.complete"
  ) 9>"$BANYAN_CACHE/venv.lock"
}
