// The plain types of <banyan/worker.h> and <banyan/group.h>, which include this file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace banyan {
inline namespace v1 {

class [[nodiscard]] Status {
 public:
  enum class Code {
    kOk = 0,
    kInvalidArgument = 1,   // This call or option is wrong. The job, if there is one, goes on.
    kPermissionDenied = 2,  // BANYAN_TOKEN differs from the scheduler's.
    kTimeout = 3,           // Somebody was missing for too long.
    kFailed = 4,            // Anything else: the join was refused, or the job has failed.
    kRewound = 5,           // The job has gone on, or back, without this worker. Declare again.
    kTableFull = 6,         // The round has ended, but some new keys got no row. The job goes on.
  };

  Status() = default;
  Status(Code code, std::string message) : code_(code), message_(std::move(message)) {}

  bool ok() const { return code_ == Code::kOk; }
  Code code() const { return code_; }
  const std::string& message() const { return message_; }

 private:
  Code code_ = Code::kOk;
  std::string message_;
};

// NOLINTBEGIN(google-explicit-constructor): these conversions are what the types are for.

// A Result holds a value, or the reason that there is none.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status error) : status_(std::move(error)) {}

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  // These two operators may be used only where ok() is true.
  // NOLINTBEGIN(bugprone-unchecked-optional-access)
  T& operator*() { return *value_; }
  T* operator->() { return &*value_; }
  // NOLINTEND(bugprone-unchecked-optional-access)

 private:
  Status status_;
  std::optional<T> value_;
};

// A buffer is the caller's own memory: a whole tensor, contiguous, in its declared type, and on its
// declared GPU if it has one. It converts from a std::vector, std::array or std::span variable, and
// from an array.
template <typename Void>
struct BasicBuffer {
  BasicBuffer(Void* start, size_t size_in_bytes, void* cuda_stream = nullptr)
      : data(start), bytes(size_in_bytes), stream(cuda_stream) {}

  template <typename Array, typename Element = decltype(*std::data(std::declval<Array&>()))>
  BasicBuffer(Array& array) : data(std::data(array)), bytes(std::size(array) * sizeof(Element)) {}

  Void* data;
  size_t bytes;
  // For memory on a GPU, this is the cudaStream_t whose work so far comes before Banyan's use of
  // it. Null is the default stream.
  void* stream = nullptr;
};

// Keys views a table's keys in host memory. It converts from a std::vector, std::array or std::span
// of uint64_t.
struct Keys {
  Keys(const uint64_t* start, size_t how_many) : data(start), count(how_many) {}

  template <typename Array, typename = decltype(std::data(std::declval<const Array&>()))>
  Keys(const Array& array) : data(std::data(array)), count(std::size(array)) {}

  const uint64_t* data;
  size_t count;
};

// NOLINTEND(google-explicit-constructor)

using Buffer = BasicBuffer<void>;
using ConstBuffer = BasicBuffer<const void>;

// Half-precision tensors travel in their own type. Shards step a float32 master copy of them.
// Optimizers and means over a job's workers take only the first three, and a Group takes all.
enum class DataType {
  kFloat32 = 0,
  kFloat16 = 1,
  kBFloat16 = 2,
  kFloat64 = 3,
  kInt64 = 4,
  kInt32 = 5,
  kInt16 = 6,
  kInt8 = 7,
  kUInt8 = 8,
  kBool = 9,
};

struct Tensor {
  std::string name;
  std::vector<int64_t> shape;  // The shape is empty for a scalar.
  // Without an initial buffer, the tensor's value starts as zeros.
  std::optional<Buffer> initial = std::nullopt;
  DataType type = DataType::kFloat32;
  size_t group = 0;  // This is the index of the optimizer that steps the tensor.
  // The priority runs from 0 to 3. A tensor overtakes those of lower priority on every hop, up and
  // down, also when they are already under way. Give more to what the next forward pass needs
  // first.
  int priority = 0;
  // An exact tensor is never compressed. A tensor of fewer than 1,024 elements never is.
  bool exact = false;
  // This CUDA device has the worker's buffers for the tensor. With none, they are in host memory.
  // Workers need not agree on this.
  std::optional<int> gpu = std::nullopt;
  // For a tensor with no initial value, Declare fills this buffer only where the job is under way.
  std::optional<Buffer> resumed = std::nullopt;
  // The program steps a local tensor too, between calls of Merge. Such a tensor needs an initial
  // value, and costs two copies, one of them in host memory.
  bool local = false;
};

// A Table has a row of float32 for every 64-bit key. A row takes memory from its first push on.
struct Table {
  std::string name;
  int64_t width = 0;
  // The table's optimizer is Sgd without momentum, Adagrad or Adam, with no weight decay.
  size_t group = 0;
  // A row starts uniform in [-scale, scale], as its key and the seed decide.
  double scale = 0;
  uint64_t seed = 0;
  // This limits the rows, their optimizer state and 48 bytes each, over all shards. With 0, only
  // the shards' own memory limits it.
  uint64_t max_bytes = 0;
};

// An Attendance lists the ranks that took part in a round.
struct Attendance {
  std::vector<int> throughout;
  std::vector<int> partly;  // These ranks dropped out, and count only in the complete chunks.
};

// The optimizers below have the meanings and defaults of their namesakes in torch.optim.
struct Sgd {
  double learning_rate = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct Adam {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
};

struct AdamW {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 1e-2;
};

// Adagrad is for tables alone. On a table, Adam is torch.optim.SparseAdam.
struct Adagrad {
  double learning_rate = 1e-2;
  double learning_rate_decay = 0;
  double initial_accumulator = 0;
  double epsilon = 1e-10;
};

using Optimizer = std::variant<Sgd, Adam, AdamW, Adagrad>;

}  // namespace v1
}  // namespace banyan
