"""Turns a program for another processor into C++ that holds it as bytes."""

def embedded(name, srcs, command, header, function):
    """Writes the source file `name`.cc.

    Args:
      name: The rule's.
      srcs: What `command` reads.
      command: Writes the bytes to $@.bin.
      header: Declares `function`.
      function: Its name within the namespace banyan. It returns the bytes as a std::string_view.
    """
    native.genrule(
        name = name,
        srcs = srcs,
        outs = [name + ".cc"],
        cmd = command + """
            {
              echo '#include "%s"'
              echo 'alignas(16) static const char kBytes[] = ""'
              od -An -v -tx1 $@.bin | sed 's/ /\\\\x/g; s/.*/"&"/'
              echo '; std::string_view banyan::%s() { return {kBytes, sizeof kBytes - 1}; }'
            } >$@""" % (header, function),
    )
