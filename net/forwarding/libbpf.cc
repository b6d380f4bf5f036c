#include "net/forwarding/libbpf.h"

#include <array>
#include <cstdio>
#include <string>
#include <utility>

#include "base/status.h"
#include "net/io/shared_library.h"

namespace banyan::net {
namespace {

constexpr size_t kMaxWarningBytes = 1000;

std::string& Warnings() {
  thread_local std::string warnings;
  return warnings;
}

int KeepWarning(int level, const char* format, va_list arguments) {
  constexpr int kWarning = 0;
  if (level != kWarning || Warnings().size() >= kMaxWarningBytes) return 0;
  std::array<char, kMaxWarningBytes> line{};
  std::vsnprintf(line.data(), line.size(), format, arguments);
  Warnings() += line.data();
  return 0;
}

}  // namespace

absl::StatusOr<Libbpf> Libbpf::Load() {
  BANYAN_ASSIGN_OR_RETURN(SharedLibrary library, SharedLibrary::Open("libbpf.so.1"));
  Libbpf bpf;
  Printer (*set_printer)(Printer) = nullptr;
  library.Find("libbpf_set_print", set_printer);
  library.Find("bpf_object__open_mem", bpf.open);
  library.Find("bpf_object__load", bpf.load);
  library.Find("bpf_object__close", bpf.close);
  library.Find("bpf_object__find_program_by_name", bpf.find_program);
  library.Find("bpf_program__fd", bpf.program_descriptor);
  library.Find("bpf_object__find_map_fd_by_name", bpf.map_descriptor);
  library.Find("bpf_map_update_elem", bpf.update);
  library.Find("bpf_map_lookup_elem", bpf.lookup);
  library.Find("bpf_map_delete_elem", bpf.erase);
  library.Find("bpf_map_get_next_key", bpf.next_key);
  library.Find("libbpf_num_possible_cpus", bpf.possible_cpus);
  library.Find("bpf_tc_hook_create", bpf.create_hook);
  library.Find("bpf_tc_attach", bpf.attach);
  library.Find("bpf_tc_detach", bpf.detach);
  BANYAN_RETURN_IF_ERROR(library.status());
  set_printer(KeepWarning);
  return bpf;
}

std::string Libbpf::TakeWarnings() { return std::exchange(Warnings(), {}); }

}  // namespace banyan::net
