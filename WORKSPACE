workspace(name = "banyan")

load("//third_party/conda:cuda.bzl", "cuda_toolkit")
load("//third_party/conda:environment.bzl", "conda_environment")
load("//third_party/conda:python.bzl", "python_headers")

conda_environment(name = "env")

cuda_toolkit(name = "cuda")

python_headers(name = "python")

register_toolchains("@env//:toolchain")
