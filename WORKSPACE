workspace(name = "banyan")

load("//third_party/conda:environment.bzl", "conda_environment")

conda_environment(name = "env")

register_toolchains("@env//:toolchain")
