workspace(name = "banyan")

load("//third_party/conda:cuda.bzl", "cuda_toolkit")
load("//third_party/conda:environment.bzl", "conda_environment")

conda_environment(name = "env")

cuda_toolkit(name = "cuda")

register_toolchains("@env//:toolchain")
