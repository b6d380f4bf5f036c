"""Leaves a target out of a build without CUDA."""

load("@cuda//:paths.bzl", "NVCC")

NEEDS_CUDA = [] if NVCC else ["//tests/gpu:never"]
