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
    "-gencode=arch=compute_100,code=sm_100",
    "-gencode=arch=compute_120,code=sm_120",
    "-gencode=arch=compute_90,code=compute_90",
]

def kernel_image(name, src, hdrs):
    """Writes `name`.fatbin, and the source file `name`.cc, which defines KernelImage.

    Without CUDA, both hold no bytes of kernels.

    Args:
      name: The rule's.
      src: The CUDA source.
      hdrs: What it includes.
    """
    compile = "%s %s -I. $(location %s) -o $@ # %s" % (NVCC, " ".join(_FLAGS), src, NVCC_VERSION)
    native.genrule(
        name = name + "_fatbin",
        srcs = [src] + hdrs,
        outs = [name + ".fatbin"],
        cmd = compile if NVCC else ": >$@",
    )
    embedded(
        name = name,
        srcs = [name + ".fatbin"],
        command = "cp $< $@.bin",
        header = "kernels/gpu/image.h",
        function = "kernels::KernelImage",
    )
