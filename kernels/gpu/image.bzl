"""Compiles CUDA kernels into a library that holds them as bytes, for the driver to load."""

load("@cuda//:paths.bzl", "NVCC", "NVCC_VERSION")
load("@env//:paths.bzl", "PREFIX")
load("//tools:embed.bzl", "embedded")

_FLAGS = [
    "--fatbin",
    "--std=c++20",
    "--expt-relaxed-constexpr",
    "--compiler-bindir=%s/bin/x86_64-conda-linux-gnu-g++" % PREFIX,
    # Only the multiply-adds that the source spells out are fused, as on the processor.
    "--fmad=false",
    "--Werror=all-warnings",
    "-Xfatbin=-compress-all",
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_90,code=sm_90",
    "-gencode=arch=compute_90,code=compute_90",
]

def kernel_image(name, src, hdrs):
    """Writes the source file `name`.cc, which defines KernelImage. Without CUDA, that is empty."""
    compile = "%s %s -I. $(location %s) -o $@.bin # %s" % (NVCC, " ".join(_FLAGS), src, NVCC_VERSION)
    embedded(
        name = name,
        srcs = [src] + hdrs,
        command = compile if NVCC else ": >$@.bin",
        header = "kernels/gpu/image.h",
        function = "kernels::KernelImage",
    )
