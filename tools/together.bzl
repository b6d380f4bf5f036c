"""Joins a target's sources into one file.

Most of a file's time in the compiler and in clang-tidy goes to the same outside templates, so a
folder takes a quarter as long in one piece. Names in unnamed namespaces must then differ between
the files of a target.
"""

SUFFIX = ".together.cc"

def _joined(ctx):
    ctx.actions.run_shell(
        command = 'out=$1; shift; for file; do echo "#line 1 \\"$file\\""; cat "$file"; done >"$out"',
        arguments = [ctx.outputs.out.path] + [file.path for file in ctx.files.srcs],
        inputs = ctx.files.srcs,
        outputs = [ctx.outputs.out],
        mnemonic = "JoinSources",
        use_default_shell_env = True,
    )

_join = rule(
    implementation = _joined,
    attrs = {"out": attr.output(), "srcs": attr.label_list(allow_files = [".cc"])},
)

def together(name, srcs, apart):
    """Declares the joined file of a target.

    Args:
      name: The target's.
      srcs: Its sources and headers.
      apart: The sources that must be compiled alone.

    Returns:
      `srcs`, with the joined file in place of its parts.
    """
    joined = [file for file in srcs if file.endswith(".cc") and file not in apart]
    if len(joined) < 2:
        return srcs
    _join(name = name + "_together", srcs = joined, out = name + SUFFIX, visibility = ["//visibility:private"])
    return [name + SUFFIX] + [file for file in srcs if file not in joined]
