// The few calls of the host's libbpf that a relay needs. It is loaded at run time, so that Banyan
// starts on hosts that lack it. The build's environment has no libbpf either, so these
// declarations follow its stable ABI, and CI checks them against its headers.
#pragma once

#include <cstdarg>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace banyan::net {

// Returns replicate.bpf.c, compiled.
std::string_view ReplicatorObject();

struct Libbpf {
  struct Object;
  struct Program;

  // The library takes the next two structs with any size, if all that it does not know of is zero.
  // So their padding is spelled out.
  struct TcHook {
    size_t size = sizeof(TcHook);
    int interface = 0;
    int attach_point = 1;  // 1 means ingress.
    uint32_t parent = 0;
    uint32_t padding = 0;
  };
  struct TcOptions {
    static constexpr uint32_t kReplace = 1;

    size_t size = sizeof(TcOptions);
    int program = 0;
    uint32_t flags = 0;
    uint32_t program_id = 0;
    uint32_t handle = 0;
    uint32_t priority = 0;
    uint32_t padding = 0;
  };
  using Printer = int (*)(int level, const char* format, va_list arguments);

  static absl::StatusOr<Libbpf> Load();
  // Returns the warnings that the library has printed on this thread since the last call.
  static std::string TakeWarnings();

  // The functions that return an int return a negated errno where they fail.
  Object* (*open)(const void* bytes, size_t size, const void* options) = nullptr;
  int (*load)(Object*) = nullptr;
  void (*close)(Object*) = nullptr;
  Program* (*find_program)(const Object*, const char* name) = nullptr;
  int (*program_descriptor)(const Program*) = nullptr;
  int (*map_descriptor)(const Object*, const char* name) = nullptr;
  int (*update)(int map, const void* key, const void* value, uint64_t flags) = nullptr;
  int (*lookup)(int map, const void* key, void* value) = nullptr;
  int (*erase)(int map, const void* key) = nullptr;
  int (*next_key)(int map, const void* key, void* next) = nullptr;
  int (*possible_cpus)() = nullptr;
  int (*create_hook)(TcHook*) = nullptr;
  int (*attach)(const TcHook*, TcOptions*) = nullptr;
  int (*detach)(const TcHook*, const TcOptions*) = nullptr;
};

}  // namespace banyan::net
