#include "cli/write_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include <utility>
#include "model/file.h"

namespace banyan::cli {

absl::StatusOr<WriteWatch> WriteWatch::Start(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path file =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  const bool folder = std::filesystem::is_directory(file, ignored);
  net::Descriptor events(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  if (events.get() < 0 ||
      inotify_add_watch(events.get(), (folder ? file : file.parent_path()).c_str(),
                        IN_MODIFY | IN_CLOSE_WRITE | IN_MOVE | IN_DELETE) < 0)
    return model::FileError(errno, "watch", path);
  return WriteWatch(std::move(events), folder ? "" : file.filename());
}

void WriteWatch::OnEvent(uint32_t mask, const std::string& name) {
  writing_.erase(name);
  if ((mask & IN_MODIFY) != 0) writing_.insert(name);
  if ((mask & (IN_CLOSE_WRITE | IN_MOVED_TO)) == 0 || !name.ends_with(".safetensors")) return;
  if (std::exchange(last_saved_, name) != name && saved_.contains(name)) saved_.clear();
  saved_.insert(name);
}

bool WriteWatch::IsBeingWritten() {
  alignas(inotify_event) std::array<char, 4096> buffer{};
  for (ssize_t bytes = 0; (bytes = read(events_.get(), buffer.data(), buffer.size())) > 0;) {
    for (const char* at = buffer.data(); at < buffer.data() + bytes;) {
      const auto* event = reinterpret_cast<const inotify_event*>(at);
      // After an overflow, the closing may be among the events that were lost.
      if ((event->mask & IN_Q_OVERFLOW) != 0) writing_.clear();
      if (event->len > 0 && (name_.empty() || name_ == event->name))
        OnEvent(event->mask, event->name);
      at += sizeof(inotify_event) + event->len;
    }
  }
  return !writing_.empty();
}

}  // namespace banyan::cli
