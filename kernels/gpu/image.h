// KernelImage returns the GPU's kernels, compiled for sm_80 and sm_90, and as PTX for later GPUs.
#pragma once

#include <string_view>

namespace banyan::kernels {

// The image is empty in a build without CUDA.
std::string_view KernelImage();

}  // namespace banyan::kernels
