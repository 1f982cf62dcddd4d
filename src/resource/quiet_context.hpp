// Keeping a drop from waiting behind a launch that is blocked on a full queue ("stuck").
#pragma once

#include "resource/context.hpp"

namespace safecu::detail {

/// Creating or destroying an event, and destroying a stream or an executable, need a lock on the
/// whole context, which a launch holds while it waits for room in a full queue. This holds back
/// safecu's new launches in a context, and gives those under way a moment to return.
class QuietContext {
 public:
  explicit QuietContext(Context& context);
  QuietContext(const QuietContext&) = delete;
  QuietContext& operator=(const QuietContext&) = delete;
  ~QuietContext() { --context_.pauses; }

  /// Whether all launches have returned, so that such a call will not wait.
  explicit operator bool() const { return quiet_; }

 private:
  Context& context_;
  bool quiet_ = false;
};

}  // namespace safecu::detail
