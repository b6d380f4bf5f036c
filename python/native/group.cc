#include "python/native/group.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "python/native/opened.h"

namespace banyan::python {
namespace {

using Group = Opened<banyan_group>;

void AbortAndDestroyGroup(banyan_group* group) {
  banyan_abort_group(group);
  banyan_destroy_group(group);
}

Group Subgroup(const Group& parent, const std::vector<int>& ranks, double timeout,
               const std::optional<std::string>& compression) {
  const banyan_group* const of = parent.get();
  return {[&](banyan_group** group) {
            return banyan_subgroup(of, ranks.data(), ranks.size(), &timeout,
                                   compression ? compression->c_str() : nullptr, group);
          },
          AbortAndDestroyGroup};
}

// A call that is refused raises at once.
Outcome StartCollective(const Group& group, int kind, int type, const std::string& type_name,
                        int reduction, int root, uintptr_t input, size_t input_bytes,
                        uintptr_t output, size_t output_bytes, const std::vector<uint64_t>& counts,
                        std::optional<uintptr_t> stream) {
  const banyan_collective call{.kind = kind,
                               .type = type,
                               .reduction = reduction,
                               .root = root,
                               .input = AsPointer(input),
                               .input_bytes = input_bytes,
                               .output = AsPointer(output),
                               .output_bytes = output_bytes,
                               .counts = counts.data(),
                               .parts = counts.size(),
                               .stream = AsPointer(stream.value_or(0)),
                               .type_name = type_name.c_str(),
                               .on_host = !stream};
  banyan_group* const state = group.get();
  Handle handle = Start([&] { return banyan_start(state, &call); });
  if (banyan_done(handle.get()) != 0) Wait(handle);
  return {std::move(handle)};
}

}  // namespace

void BindGroup(nanobind::module_& module) {
  using nanobind::arg;
  nanobind::class_<Group>(module, "Group")
      .def_static("join",
                  [](const Settings& settings) {
                    return Group(banyan_join_group, AbortAndDestroyGroup, settings);
                  })
      .def("subgroup", Subgroup, arg(), arg(), arg().none())
      .def("start", StartCollective, arg(), arg(), arg(), arg(), arg(), arg(), arg(), arg(), arg(),
           arg(), arg().none())
      .def("set_timeout",
           [](const Group& group, double seconds) {
             Wait(Own(banyan_set_group_timeout(group.get(), seconds)));
           })
      .def("close",
           [](const Group& group) { return Outcome{Own(banyan_close_group(group.get()))}; })
      .def("destroy", &Group::Destroy)
      .def("abort", [](const Group& group) {
        if (group.usable()) banyan_abort_group(group.get());
      });
}

}  // namespace banyan::python
