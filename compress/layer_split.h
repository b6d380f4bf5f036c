// A LayerSplit divides a sender's budget for one round among its layers. Chunks leave before later
// layers exist, so the split goes by the errors that the layers had when they were last sent.
#pragma once

#include <cstddef>
#include <vector>

#include "compress/codec.h"
#include "compress/error_curve.h"

namespace banyan::compress {

class LayerSplit {
 public:
  // Without `by_error`, every layer gets the round's own density.
  LayerSplit(size_t layers, bool by_error)
      : curves_(by_error ? layers : 0), densities_(curves_.size()) {}

  void StartRound(const CodecChoice& choice);

  CodecChoice ChoiceFor(size_t layer) const;
  // Returns the curve that records the layer's chunks of this round, or null if none is needed.
  ErrorCurve* CurveFor(size_t layer);

 private:
  CodecChoice choice_;
  std::vector<ErrorCurve> curves_;
  // Each layer's density is a multiple of the round's, or 0 while nothing is known of the layer.
  std::vector<float> densities_;
};

}  // namespace banyan::compress
