// A DescriptorWatch calls back on the event loop's thread when a library's descriptor is readable.
#pragma once

#include <fcntl.h>

#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <functional>
#include <memory>
#include <utility>

namespace banyan::net {

class DescriptorWatch {
 public:
  // Makes the descriptor non-blocking. `read` must not destroy the watch, and returns whether to go
  // on.
  DescriptorWatch(asio::io_context& io, int descriptor, std::function<bool()> read)
      : descriptor_(io, descriptor),
        read_(std::make_shared<std::function<bool()>>(std::move(read))) {
    fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK);
    Await();
  }
  ~DescriptorWatch() { descriptor_.release(); }

 private:
  // A handler that is already due cannot be cancelled, and may outlive the watch.
  void Await() {
    descriptor_.async_wait(asio::posix::descriptor_base::wait_read,
                           [this, weak = std::weak_ptr(read_)](const asio::error_code& error) {
                             if (!error && !weak.expired() && (*read_)()) Await();
                           });
  }

  asio::posix::stream_descriptor descriptor_;
  std::shared_ptr<std::function<bool()>> read_;
};

}  // namespace banyan::net
