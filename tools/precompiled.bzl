"""A precompiled header, for which Bazel has no rule. It about halves the time to compile a file."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

_ACTION = "c++-compile"

def _precompiled_header(ctx):
    # GCC takes NAME.h.gch in place of NAME.h, if the flags that made it match.
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    compiled = ctx.actions.declare_file(ctx.label.name + ".h.gch")
    ctx.actions.symlink(output = header, target_file = ctx.file.src)
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    defines = depset(transitive = [dep[CcInfo].compilation_context.defines for dep in ctx.attr.deps])
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts,
        preprocessor_defines = defines,
        use_pic = True,
    )
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(feature_configuration = features, action_name = _ACTION),
        arguments = cc_common.get_memory_inefficient_command_line(
            feature_configuration = features,
            action_name = _ACTION,
            variables = variables,
        ) + ["-x", "c++-header", header.path, "-o", compiled.path],
        inputs = [header],
        outputs = [compiled],
        mnemonic = "PrecompileHeader",
        progress_message = "Precompiling %{label}",
        use_default_shell_env = True,
    )
    context = cc_common.create_compilation_context(
        headers = depset([header, compiled]),
        quote_includes = depset([ctx.bin_dir.path]),
        defines = defines,
    )
    return [CcInfo(compilation_context = context)]

precompiled_header = rule(
    implementation = _precompiled_header,
    attrs = {
        "copts": attr.string_list(doc = "The flags of the targets that use it."),
        "deps": attr.label_list(providers = [CcInfo], doc = "Libraries whose macros it needs. They are not linked."),
        "src": attr.label(allow_single_file = [".h"]),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
