// The C boundary under <banyan/worker.h> and <banyan/group.h>, and all that libbanyan.so exports.
// No C++ type crosses it, so a program's own compiler and C++ library need not match Banyan's. It
// is not a public interface and may change: use those two.
#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

struct banyan_worker;
struct banyan_group;
struct banyan_publisher;
struct banyan_handle;

enum {
  BANYAN_PUSH,
  BANYAN_PULL,
  BANYAN_ALL_REDUCE,
  BANYAN_BROADCAST,
  BANYAN_STORE,
  BANYAN_MERGE,
  BANYAN_PUSH_SHARED,
  BANYAN_STEP_HELD
};
enum { BANYAN_ABSENT, BANYAN_PARTLY, BANYAN_THROUGHOUT };
enum { BANYAN_SGD, BANYAN_ADAM, BANYAN_ADAMW, BANYAN_ADAGRAD };

struct banyan_tensor {
  const char* name;
  size_t name_size;
  const int64_t* shape;
  size_t dimensions;
  int type;
  size_t group;
  int priority;
  bool exact;
  bool has_initial;
  bool has_place;
  void* place;
  size_t place_bytes;
  void* place_stream;
  bool has_gpu;
  int gpu;
  bool local;
  bool scratch;
};

struct banyan_table {
  const char* name;
  size_t name_size;
  int64_t width;
  size_t group;
  double scale;
  uint64_t seed;
  uint64_t max_bytes;
};

struct banyan_optimizer {
  int kind;
  double learning_rate;
  double weight_decay;
  double momentum;
  double dampening;
  bool nesterov;
  double beta1;
  double beta2;
  double epsilon;
  double learning_rate_decay;
  double initial_accumulator;
};

// Every handle is the caller's to release. `settings` holds names and values in turn.
banyan_handle* banyan_join(const char* const* settings, size_t count,
                           banyan_worker** worker) noexcept;
banyan_handle* banyan_declare(banyan_worker* worker, const banyan_tensor* tensors,
                              size_t tensor_count, const banyan_optimizer* optimizers,
                              size_t optimizer_count, const banyan_table* tables,
                              size_t table_count, bool state_access) noexcept;
banyan_handle* banyan_call(banyan_worker* worker, int kind, const char* name, size_t name_size,
                           void* data, size_t bytes, void* stream, int root) noexcept;
banyan_handle* banyan_set_learning_rate(banyan_worker* worker, size_t group, double rate) noexcept;
banyan_handle* banyan_rows(banyan_worker* worker, bool pushes, const char* name, size_t name_size,
                           const uint64_t* keys, size_t count, void* rows, size_t bytes) noexcept;
banyan_handle* banyan_set_samples(banyan_worker* worker, double samples) noexcept;
banyan_handle* banyan_make_round_exact(banyan_worker* worker) noexcept;
banyan_handle* banyan_end_round(banyan_worker* worker) noexcept;
banyan_handle* banyan_barrier(banyan_worker* worker) noexcept;
banyan_handle* banyan_checkpoint(banyan_worker* worker) noexcept;
banyan_handle* banyan_close(banyan_worker* worker) noexcept;
int banyan_rank(const banyan_worker* worker) noexcept;
int banyan_workers(const banyan_worker* worker) noexcept;
uint64_t banyan_round(const banyan_worker* worker) noexcept;
uint64_t banyan_version(const banyan_worker* worker) noexcept;
void banyan_attendance(const banyan_worker* worker, int* by_rank) noexcept;
void banyan_destroy(banyan_worker* worker) noexcept;

// Returns a Status::Code. The message lives as long as the handle.
int banyan_wait(banyan_handle* handle, const char** message) noexcept;
int banyan_done(const banyan_handle* handle) noexcept;
void banyan_release(banyan_handle* handle) noexcept;

enum {
  BANYAN_GROUP_ALL_REDUCE,
  BANYAN_GROUP_BROADCAST,
  BANYAN_GROUP_ALL_GATHER,
  BANYAN_GROUP_REDUCE_SCATTER,
  BANYAN_GROUP_BARRIER
};

struct banyan_collective {
  int kind;
  int type;
  int reduction;
  int root;
  const void* input;
  size_t input_bytes;
  void* output;
  size_t output_bytes;
  const uint64_t* counts;
  size_t parts;
  void* stream;
  const char* type_name;  // If set, it is the caller's name for a type of the same size.
  bool on_host;           // The caller knows that neither buffer is on a GPU.
};

banyan_handle* banyan_join_group(const char* const* settings, size_t count,
                                 banyan_group** group) noexcept;
// The timeout and the compression may be null.
banyan_handle* banyan_subgroup(const banyan_group* parent, const int* ranks, size_t count,
                               const double* timeout_seconds, const char* compression,
                               banyan_group** group) noexcept;
int banyan_group_rank(const banyan_group* group) noexcept;
int banyan_group_size(const banyan_group* group) noexcept;
banyan_handle* banyan_start(banyan_group* group, const banyan_collective* call) noexcept;
// The new handle is done once the stream's later work is sure to follow the call.
banyan_handle* banyan_precede(const banyan_handle* handle, void* stream) noexcept;
banyan_handle* banyan_close_group(banyan_group* group) noexcept;
void banyan_destroy_group(banyan_group* group) noexcept;

// The rest is for the Python package.

// A thread that waits calls `check` now and then. Unless that gives 0, the wait ends with this
// code.
enum { BANYAN_INTERRUPTED = 100 };
void banyan_set_interrupt_check(int (*check)()) noexcept;
// The handle's message is the setting's value in the environment, Banyan's or a launcher's.
banyan_handle* banyan_setting(const char* name) noexcept;
void banyan_abort(banyan_worker* worker) noexcept;
void banyan_abort_group(banyan_group* group) noexcept;
banyan_handle* banyan_set_group_timeout(banyan_group* group, double seconds) noexcept;
// Returns a Client::Origin.
int banyan_origin(const banyan_worker* worker) noexcept;
bool banyan_keeps_checkpoints(const banyan_worker* worker) noexcept;
bool banyan_is_awaited(banyan_worker* worker) noexcept;
// Fails where a launcher's variables give a rank or a number of ranks, and not both.
banyan_handle* banyan_check_launcher() noexcept;
// Computes X25519 of RFC 7748, on 32 bytes each. Returns false for a point of small order.
bool banyan_x25519(const char* scalar, const char* point, char* result) noexcept;

banyan_handle* banyan_set_optimizer(banyan_worker* worker, size_t group,
                                    const banyan_optimizer* optimizer) noexcept;
// The arguments are the fields of a RoundIntent.
banyan_handle* banyan_set_intent(banyan_worker* worker, bool auxiliary, const char* summary,
                                 size_t summary_size, const float* scales, size_t count) noexcept;
banyan_handle* banyan_follow(banyan_worker* worker) noexcept;
// `part` is a StatePart. The keys and the data are the library's until the handle is done.
banyan_handle* banyan_access(banyan_worker* worker, int part, bool writes, const char* name,
                             size_t name_size, const uint64_t* keys, size_t count, void* data,
                             size_t bytes) noexcept;
void banyan_initial_rows(const banyan_table* table, const uint64_t* keys, size_t count,
                         float* rows) noexcept;

// A banyan_entry is one tensor or file in one rank's share of a version.
struct banyan_entry {
  bool is_file;
  const char* name;
  size_t name_size;
  const char* dtype;
  const int64_t* shape;
  size_t dimensions;
  const uint64_t* part;  // Each dimension has a first index and an end. Null means all.
  int64_t same_as;       // The entry is tied to this earlier one, or to none with -1.
  uint64_t checksum;
  // The offer sets these to the bytes of the part that this rank must keep.
  uint64_t first_byte;
  uint64_t end_byte;
};

struct banyan_version_terms {
  bool numbered;
  uint64_t number;       // banyan_offer sets the number.
  const char* metadata;  // The metadata is a JSON object.
  uint64_t max_shard_bytes;
};

banyan_handle* banyan_open_publisher(const char* const* settings, size_t count,
                                     banyan_publisher** publisher) noexcept;
banyan_handle* banyan_offer(banyan_publisher* publisher, banyan_entry* entries, size_t count,
                            banyan_version_terms* terms) noexcept;
// Copies each entry's kept bytes from its source in host memory to its place in `kept`, unless its
// source is null. It may be called between a banyan_offer that has succeeded and banyan_hold.
void banyan_copy_kept(banyan_publisher* publisher, const void* const* sources,
                      void* const* kept) noexcept;
// Call this after an offer that has succeeded. `kept` has the address of each entry's kept bytes,
// which must stay as they are until some thread has called `release`.
void banyan_hold(banyan_publisher* publisher, const void* const* kept, void (*release)(void*),
                 void* context) noexcept;
// A rank that cannot give its share calls this in place of banyan_offer.
void banyan_pass_version(banyan_publisher* publisher, const char* why, size_t size) noexcept;
// `replicas` gives how many must have the last version, if `counted`, and is set to how many do.
banyan_handle* banyan_await_subscribers(banyan_publisher* publisher, bool counted,
                                        uint32_t* replicas) noexcept;
void banyan_destroy_publisher(banyan_publisher* publisher) noexcept;
}
#pragma GCC visibility pop
