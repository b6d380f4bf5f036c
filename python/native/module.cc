// banyan._native binds the library's C API for Python. python/banyan/_native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <atomic>
#include <list>
#include <utility>

#include "python/native/array.h"
#include "python/native/fingerprint.h"
#include "python/native/group.h"
#include "python/native/opened.h"
#include "python/native/waiting.h"

namespace banyan::python {
namespace {

namespace nb = nanobind;

void AbortAndDestroy(banyan_worker* worker) {
  banyan_abort(worker);
  banyan_destroy(worker);
}

class Worker {
 public:
  // A Tensor holds the name, array, stream, type, whether the array is the initial value, group,
  // priority, and the flags exact, local and scratch.
  using Tensor =
      std::tuple<std::string, Array, uintptr_t, int, bool, size_t, int, bool, bool, bool>;
  // Optimizer and Table have the fields of banyan_optimizer and banyan_table.
  using Optimizer =
      std::tuple<int, double, double, double, double, bool, double, double, double, double, double>;
  using Table = std::tuple<std::string, int64_t, size_t, double, uint64_t, uint64_t>;

  explicit Worker(const Settings& settings) : state_(banyan_join, AbortAndDestroy, settings) {}

  banyan_worker* get() const { return state_.get(); }
  const banyan_worker* peek() const { return state_.peek(); }
  void Abort() const {
    if (state_.usable()) banyan_abort(get());
  }

  void Declare(const std::vector<Tensor>& tensors, const std::vector<Optimizer>& optimizers,
               const std::vector<Table>& tables, bool state_access) const {
    std::vector<std::vector<int64_t>> shapes;
    std::vector<banyan_tensor> plain;
    for (const auto& [name, array, stream, type, initial, group, priority, exact, local, scratch] :
         tensors) {
      const std::vector<int64_t>& shape = shapes.emplace_back(array.shape());
      plain.push_back({name.data(), name.size(), shape.data(), shape.size(), type, group, priority,
                       exact, initial, initial, array.data(), array.bytes(), AsPointer(stream),
                       array.gpu().has_value(), array.gpu().value_or(0), local, scratch});
    }
    std::vector<banyan_optimizer> groups;
    groups.reserve(optimizers.size());
    for (const Optimizer& optimizer : optimizers)
      groups.push_back(std::make_from_tuple<banyan_optimizer>(optimizer));
    std::vector<banyan_table> plain_tables;
    plain_tables.reserve(tables.size());
    for (const auto& [name, width, group, scale, seed, max_bytes] : tables)
      plain_tables.push_back({name.data(), name.size(), width, group, scale, seed, max_bytes});
    Wait(Start([&] {
      return banyan_declare(get(), plain.data(), plain.size(), groups.data(), groups.size(),
                            plain_tables.data(), plain_tables.size(), state_access);
    }));
  }

  Outcome Call(int kind, const std::string& name, const Array& array, uintptr_t stream, int root) {
    const Handle handle = Own(banyan_call(get(), kind, name.data(), name.size(), array.data(),
                                          array.bytes(), AsPointer(stream), root));
    lent_.emplace_back(handle, array);
    return {handle};
  }

  Outcome Rows(bool pushes, const std::string& name, const Array& keys, const Array& rows) {
    const auto call = [&] {
      return banyan_rows(get(), pushes, name.data(), name.size(),
                         static_cast<const uint64_t*>(keys.data()), keys.bytes() / sizeof(uint64_t),
                         rows.data(), rows.bytes());
    };
    return Request(call, keys, rows);
  }

  Outcome Access(int part, bool writes, const std::string& name, const Array& keys,
                 const Array& data) {
    const auto call = [&] {
      return banyan_access(get(), part, writes, name.data(), name.size(),
                           static_cast<const uint64_t*>(keys.data()),
                           keys.bytes() / sizeof(uint64_t), data.data(), data.bytes());
    };
    return Request(call, keys, data);
  }

  void SetIntent(bool auxiliary, const std::string& summary,
                 const std::vector<float>& scales) const {
    Wait(Own(banyan_set_intent(get(), auxiliary, summary.data(), summary.size(), scales.data(),
                               scales.size())));
  }

  void SetOptimizer(size_t group, const Optimizer& optimizer) const {
    const auto plain = std::make_from_tuple<banyan_optimizer>(optimizer);
    Wait(Own(banyan_set_optimizer(get(), group, &plain)));
  }

  // Dropping an array may run Python code, and so let another thread in.
  void ReleaseArrays() {
    if (!state_.usable()) return;
    for (auto& borrowed : std::exchange(lent_, {})) {
      if (banyan_done(borrowed.first.get()) == 0) lent_.push_back(std::move(borrowed));
    }
  }

 private:
  template <typename Call>
  Outcome Request(const Call& call, const Array& keys, const Array& data) {
    Handle handle;
    {
      const Blocking blocking;
      handle = Own(call());
    }
    // The arrays are kept before any exception is thrown, since the request may be under way.
    lent_.emplace_back(handle, keys);
    lent_.emplace_back(handle, data);
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return {handle};
  }

  std::vector<std::pair<Handle, Array>> lent_;  // The arrays outlive `state_`, which uses them.
  Opened<banyan_worker> state_;
};

template <banyan_handle* (*kCall)(banyan_worker*)>
Outcome Started(const Worker& worker) {
  return {Start([&] { return kCall(worker.get()); })};
}

class Publisher {
 public:
  // An Entry holds is_file, the name, type, shape, part, the entry it is tied to, and checksum.
  using Entry = std::tuple<bool, std::string, std::string, std::vector<int64_t>,
                           std::optional<std::vector<uint64_t>>, int64_t, uint64_t>;
  // A Kept holds an entry's index, its first byte, and its end.
  using Kept = std::tuple<size_t, uint64_t, uint64_t>;

  explicit Publisher(const Settings& settings)
      : state_(banyan_open_publisher, banyan_destroy_publisher, settings) {}
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;

  std::tuple<uint64_t, std::vector<Kept>> Offer(const std::vector<Entry>& entries,
                                                std::optional<uint64_t> number,
                                                const std::string& metadata,
                                                uint64_t max_shard_bytes) const {
    std::vector<banyan_entry> plain;
    plain.reserve(entries.size());
    for (const auto& [is_file, name, dtype, shape, part, same_as, checksum] : entries) {
      if (part && part->size() != 2 * shape.size()) throw nb::value_error("a part is malformed");
      plain.push_back({is_file, name.data(), name.size(), dtype.c_str(), shape.data(), shape.size(),
                       part ? part->data() : nullptr, same_as, checksum});
    }
    banyan_version_terms terms{number.has_value(), number.value_or(0), metadata.c_str(),
                               max_shard_bytes};
    Wait(Start([&] { return banyan_offer(state_.get(), plain.data(), plain.size(), &terms); }));
    std::vector<Kept> kept;
    for (size_t index = 0; index < plain.size(); ++index) {
      if (plain[index].end_byte > 0)
        kept.emplace_back(index, plain[index].first_byte, plain[index].end_byte);
    }
    return {terms.number, std::move(kept)};
  }

  void Copy(const std::vector<uintptr_t>& sources, const std::vector<uintptr_t>& addresses) const {
    banyan_publisher* const state = state_.get();
    const nb::gil_scoped_release released;
    banyan_copy_kept(state, reinterpret_cast<const void* const*>(sources.data()),
                     reinterpret_cast<void* const*>(addresses.data()));
  }

  // `memory` keeps the bytes at those addresses alive.
  void Hold(const std::vector<uintptr_t>& addresses, nb::object memory) {
    banyan_publisher* const state = state_.get();
    BorrowedBuffer& borrowed = borrowed_.emplace_back(std::move(memory));
    banyan_hold(
        state, reinterpret_cast<const void* const*>(addresses.data()),
        [](void* returned) { *static_cast<std::atomic<bool>*>(returned) = true; },
        &borrowed.returned);
  }

  // Returns the `memory` objects from Hold that the library has released.
  nb::list Reclaim() {
    nb::list memories;
    borrowed_.remove_if([&](const BorrowedBuffer& borrowed) {
      const bool returned = borrowed.returned;
      if (returned) memories.append(borrowed.memory);
      return returned;
    });
    return memories;
  }

  void Pass(const nb::bytes& why) const {
    banyan_pass_version(state_.get(), why.c_str(), why.size());
  }

  uint32_t AwaitSubscribers(std::optional<uint32_t> wanted) const {
    uint32_t replicas = wanted.value_or(0);
    Wait(Start(
        [&] { return banyan_await_subscribers(state_.get(), wanted.has_value(), &replicas); }));
    return replicas;
  }

 private:
  struct BorrowedBuffer {
    nb::object memory;
    std::atomic<bool> returned = false;
  };

  std::list<BorrowedBuffer> borrowed_;  // The buffers outlive `state_`, which uses them.
  Opened<banyan_publisher> state_;
};

nb::bytes Setting(const std::string& name) {
  const Handle handle = Own(banyan_setting(name.c_str()));
  const char* value = nullptr;
  banyan_wait(handle.get(), &value);
  return nb::bytes(value);
}

nb::bytes X25519(const nb::bytes& scalar, const nb::bytes& point) {
  std::array<char, 32> result{};
  if (scalar.size() != result.size() || point.size() != result.size() ||
      !banyan_x25519(scalar.c_str(), point.c_str(), result.data()))
    throw nb::value_error("that is no key of X25519");
  return nb::bytes(result.data(), result.size());
}

void InitialRows(const Worker::Table& table, const Array& keys, const Array& rows) {
  const auto& [name, width, group, scale, seed, max_bytes] = table;
  const banyan_table plain{name.data(), name.size(), width, group, scale, seed, max_bytes};
  banyan_initial_rows(&plain, static_cast<const uint64_t*>(keys.data()),
                      keys.bytes() / sizeof(uint64_t), static_cast<float*>(rows.data()));
}

void BindWorker(nb::module_& module) {
  nb::class_<Worker>(module, "Worker")
      .def(nb::init<const Settings&>())
      .def_prop_ro("rank", [](const Worker& worker) { return banyan_rank(worker.peek()); })
      .def_prop_ro("workers", [](const Worker& worker) { return banyan_workers(worker.peek()); })
      .def_prop_ro("round", [](const Worker& worker) { return banyan_round(worker.peek()); })
      .def_prop_ro("version", [](const Worker& worker) { return banyan_version(worker.peek()); })
      .def_prop_ro("origin", [](const Worker& worker) { return banyan_origin(worker.peek()); })
      .def_prop_ro("keeps_checkpoints",
                   [](const Worker& worker) { return banyan_keeps_checkpoints(worker.peek()); })
      .def("attendance",
           [](const Worker& worker) {
             std::vector<int> by_rank(banyan_workers(worker.get()));
             banyan_attendance(worker.get(), by_rank.data());
             return by_rank;
           })
      .def("is_awaited", [](const Worker& worker) { return banyan_is_awaited(worker.get()); })
      .def("declare", &Worker::Declare)
      .def("call", &Worker::Call)
      .def("rows", &Worker::Rows)
      .def("access", &Worker::Access)
      .def("set_intent", &Worker::SetIntent)
      .def("set_optimizer", &Worker::SetOptimizer)
      .def("follow", Started<banyan_follow>)
      .def("set_samples",
           [](const Worker& worker, double samples) {
             Wait(Own(banyan_set_samples(worker.get(), samples)));
           })
      .def("release_arrays", &Worker::ReleaseArrays)
      .def("set_learning_rate",
           [](const Worker& worker, size_t group, double rate) {
             Wait(Own(banyan_set_learning_rate(worker.get(), group, rate)));
           })
      .def("make_round_exact", Started<banyan_make_round_exact>)
      .def("end_round", Started<banyan_end_round>)
      .def("barrier", Started<banyan_barrier>)
      .def("checkpoint", Started<banyan_checkpoint>)
      .def("close", Started<banyan_close>)
      .def("abort", &Worker::Abort, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace

NB_MODULE(_native, module) {  // NOLINT
  // Objects that live until the interpreter exits are no leak.
  nb::set_leak_warnings(false);
  InstallInterruptCheck();
  module.def("setting", Setting);
  module.def("check_launcher", [] { Wait(Own(banyan_check_launcher())); });
  module.def("x25519", X25519);
  module.def("initial_rows", InitialRows);
  module.def("fingerprint", Fingerprint, nb::call_guard<nb::gil_scoped_release>());
  nb::class_<Array>(module, "Array")
      .def(nb::init<nb::handle>(), nb::arg().none())
      .def_prop_ro("address",
                   [](const Array& array) { return reinterpret_cast<uintptr_t>(array.data()); })
      .def_prop_ro("shape", &Array::shape)
      .def_prop_ro("dtype", &Array::dtype)
      .def_prop_ro("gpu", &Array::gpu)
      .def_prop_ro("contiguous", &Array::contiguous)
      .def_prop_ro("writable", &Array::writable);
  nb::class_<Outcome>(module, "Outcome")
      .def("wait",
           [](const Outcome& outcome) {
             outcome.process.Require();
             Wait(outcome.handle);
           })
      .def("precede",
           [](const Outcome& outcome, uintptr_t stream) {
             outcome.process.Require();
             Wait(Own(banyan_precede(outcome.handle.get(), AsPointer(stream))));
           })
      .def("done", [](const Outcome& outcome) {
        outcome.process.Require();
        return banyan_done(outcome.handle.get()) != 0;
      });
  BindWorker(module);
  BindGroup(module);
  nb::class_<Publisher>(module, "Publisher")
      .def(nb::init<const Settings&>())
      .def("offer", &Publisher::Offer, nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("copy", &Publisher::Copy)
      .def("hold", &Publisher::Hold)
      .def("reclaim", &Publisher::Reclaim)
      .def("pass_version", &Publisher::Pass)
      .def("await_subscribers", &Publisher::AwaitSubscribers, nb::arg().none());
}

}  // namespace banyan::python
