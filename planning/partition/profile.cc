#include "planning/partition/profile.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <sstream>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "planning/topology/input_file.h"

namespace banyan::partition {
namespace {

// A slot says where a value stands. The first five are the containers, from the outside in.
enum Slot : uint8_t {
  kFile,
  kLayers,
  kLayer,
  kSamples,
  kSample,
  kName,
  kParameterBytes,
  kMicroBatch,
  kForward,
  kBackward,
  kActivationBytes,
  kSavedBytes,
  kSlots,  // kSlots is also the slot of a value that is skipped.
};

constexpr std::array<std::string_view, kSlots> kSlotNames = {
    "a profile",       "layers",      "a layer",   "samples",    "a sample",         "name",
    "parameter_bytes", "micro_batch", "forward_s", "backward_s", "activation_bytes", "saved_bytes"};

std::span<const Slot> KeysOf(Slot object) {
  static constexpr std::array kAll = {kLayers,     kName,    kParameterBytes, kSamples,
                                      kMicroBatch, kForward, kBackward,       kActivationBytes,
                                      kSavedBytes};
  const std::span<const Slot> all = kAll;
  if (object == kFile) return all.first(1);
  return object == kLayer ? all.subspan(1, 3) : all.subspan(4);
}

std::string Named(Slot slot) {
  return slot <= kSample && slot % 2 == 0 ? std::string(kSlotNames[slot])
                                          : Quoted(kSlotNames[slot]);
}

// The reader builds no document, since a profile may have millions of numbers. A fault within a
// layer is held back until the layer ends, because its name may come last.
class Reader final : public nlohmann::json::json_sax_t {
 public:
  explicit Reader(std::string text) : stream_(std::move(text)) {}

  absl::StatusOr<Profile> Read(std::string_view file_name) {
    nlohmann::json::sax_parse(stream_, this);
    if (fault_.empty()) return std::move(profile_);
    return planning::ErrorAt(
        file_name, planning::LineAt(stream_.view(), fault_at_),
        depth_ > kLayer ? DescribeLayer(profile_.layers.size(), layer_.name) + ": " + fault_
                        : fault_);
  }

  bool null() override { return Mismatch(); }
  bool boolean(bool /*value*/) override { return Mismatch(); }
  bool binary(binary_t& /*value*/) override { return Mismatch(); }
  bool number_integer(int64_t value) override { return Number(static_cast<double>(value)); }
  bool number_unsigned(uint64_t value) override { return Number(static_cast<double>(value)); }
  bool number_float(double value, const std::string& /*text*/) override { return Number(value); }
  bool string(std::string& value) override {
    if (slot() != kName) return Mismatch();
    layer_.name = value;
    return true;
  }
  bool start_object(size_t /*size*/) override { return Open(0); }
  bool start_array(size_t /*size*/) override { return Open(1); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool key(std::string& key) override {
    if (skipped_depth_ > 0) return true;
    const std::span<const Slot> keys = KeysOf(static_cast<Slot>(depth_ - 1));
    const auto found = std::ranges::find(keys, key, [](Slot each) { return kSlotNames[each]; });
    keyed_ = found == keys.end() ? kSlots : *found;
    if (keyed_ != kSlots)
      return !std::exchange(seen_[keyed_], true) || Fail(Named(keyed_), " comes twice");
    // Other keys are left to other tools, but the one that is optional must not be lost to a slip.
    if (depth_ <= kSample || !planning::NearestKey(key, std::span(kSlotNames).last(1), 2))
      return true;
    return Fail("unknown key ", Quoted(key), " (did you mean ", Named(kSavedBytes), "?)");
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view what = error.what();
    const size_t cause = what.find(what.find("parse_error") < what.find(']') ? ':' : ']') + 1;
    Fail("this is not valid JSON:", Printable(what.substr(cause, 300)));
    return false;
  }

 private:
  // Returns the slot of the value that comes next.
  Slot slot() const {
    if (skipped_depth_ > 0) return kSlots;
    return depth_ % 2 == 0 ? static_cast<Slot>(depth_) : keyed_;
  }

  // Returns whether to read on.
  template <typename... Parts>
  bool Fail(const Parts&... parts) {
    if (fault_.empty()) {
      fault_ = absl::StrCat(parts...);
      const std::streamoff next = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
      fault_at_ = std::max<std::streamoff>(next, 1) - 1;
    }
    return depth_ > kLayer && !seen_[kName];
  }

  bool Mismatch() {
    const Slot at = slot();
    if (at == kSlots) return true;
    if (at > kSample) return Fail(Named(at), at == kName ? " must be text" : " must be a number");
    return Fail(Named(at), at % 2 == 0 ? " must be an object, in braces" : " must be a list");
  }

  bool Number(double value) {
    const Slot at = slot();
    if (at <= kName || at == kSlots) return Mismatch();
    numbers_[at] = value;
    if (value < 0) return Fail(Named(at), " is negative: ", value);
    if (at == kMicroBatch && (value < 1 || value > kMaxBatch || value != std::floor(value)))
      return Fail(Named(at), " must be a whole number from 1 to ", kMaxBatch, ", not ", value);
    const double most = at == kForward || at == kBackward ? 1e9 : 1e19;
    return value <= most || Fail(Named(at), " is above the limit of ", most);
  }

  bool Open(int is_list) {
    const Slot at = slot();
    if (at > kSample || at % 2 != is_list) {
      const bool go_on = Mismatch();
      ++skipped_depth_;
      return go_on;
    }
    ++depth_;
    if (is_list == 0) {
      for (const Slot key : KeysOf(at)) seen_[key] = false;
    }
    return true;
  }

  bool Close() {
    if (skipped_depth_ > 0) {
      --skipped_depth_;
      return true;
    }
    const auto closed = static_cast<Slot>(depth_ - 1);
    if (closed % 2 == 0) {
      for (const Slot key : KeysOf(closed)) {
        if (!seen_[key] && key != kSavedBytes) Fail(Named(closed), " lacks ", Named(key));
      }
    }
    if (closed == kSample && fault_.empty()) AddSample();
    if (closed == kLayer && fault_.empty()) AddLayer();
    if (closed == kLayers && profile_.layers.empty()) Fail("the profile has no layers");
    if (closed <= kLayer && !fault_.empty()) return false;
    --depth_;
    return true;
  }

  void AddSample() {
    samples_.emplace_back(
        numbers_[kMicroBatch],
        Sample{numbers_[kForward], numbers_[kBackward], numbers_[kActivationBytes],
               numbers_[seen_[kSavedBytes] ? kSavedBytes : kActivationBytes]});
    if (samples_.size() > kMaxSizes) Fail("it has more than ", kMaxSizes, " samples");
  }

  void AddLayer() {
    const auto size_of = &std::pair<uint32_t, Sample>::first;
    std::ranges::sort(samples_, {}, size_of);
    std::vector<uint32_t>& sizes = profile_.sizes;
    if (profile_.layers.empty())
      std::ranges::transform(samples_, std::back_inserter(sizes), size_of);
    const auto twice = std::ranges::adjacent_find(samples_, {}, size_of);
    const auto [own, first] = std::ranges::mismatch(samples_, sizes, {}, size_of);
    if (samples_.empty()) {
      Fail("it has no samples");
    } else if (twice != samples_.end()) {
      Fail("it has two samples for a micro-batch of ", twice->first);
    } else if (first != sizes.end() && (own == samples_.end() || *first < own->first)) {
      Fail("it has no sample for a micro-batch of ", *first, ", which ", FirstLayer(), " has");
    } else if (own != samples_.end()) {
      Fail("it has a sample for a micro-batch of ", own->first, ", which ", FirstLayer(), " lacks");
    } else if (profile_.layers.size() == kMaxLayers) {
      Fail("a profile may have at most ", kMaxLayers, " layers");
    }
    if (!fault_.empty()) return;
    layer_.parameter_bytes = numbers_[kParameterBytes];
    layer_.samples.reserve(samples_.size());
    for (const auto& [size, sample] : samples_) layer_.samples.push_back(sample);
    samples_.clear();
    profile_.layers.push_back(std::exchange(layer_, {}));
  }

  std::string FirstLayer() const { return DescribeLayer(0, profile_.layers.front().name) + ","; }

  std::istringstream stream_;
  int depth_ = 0;  // The depth counts the open containers, except those that are skipped.
  int skipped_depth_ = 0;
  Slot keyed_ = kSlots;
  std::array<bool, kSlots> seen_{};
  std::array<double, kSlots> numbers_{};
  std::vector<std::pair<uint32_t, Sample>> samples_;
  Layer layer_;
  Profile profile_;
  std::string fault_;
  size_t fault_at_ = 0;
};

}  // namespace

absl::StatusOr<Profile> ParseProfile(std::string_view bytes, std::string_view file_name) {
  BANYAN_ASSIGN_OR_RETURN(std::string text, planning::DecodeText(bytes, file_name));
  return Reader(std::move(text)).Read(file_name);
}

std::string DescribeLayer(size_t index, std::string_view name) {
  return absl::StrCat("layer ", index, name.empty() ? "" : ", " + Quoted(name));
}

}  // namespace banyan::partition
