// Lending a view's memory to a stream that other code queues work on.
#include <safecu/view/strided.hpp>

#include "operation/work.hpp"

namespace safecu::detail {
namespace {

class StreamLoan final : public Shared {
 public:
  StreamLoan(Ref<StreamState> stream, Ref<Allocation> memory)
      : stream_(std::move(stream)),
        timeline_(Ref<Timeline>::share(&stream_->timeline())),
        memory_(std::move(memory)) {}

 private:
  // safecu has seen none of the borrower's work, and may think that the stream is idle.
  ~StreamLoan() override { timeline_->after_work(); }

  // The memory goes first, while a borrowed stream can still record an event for it.
  const Ref<StreamState> stream_;
  const Ref<Timeline> timeline_;
  const Ref<Allocation> memory_;
};

Result<Ref<Shared>> lend(const Stream& producer, const Bytes& bytes, const Stream& consumer) {
  Ref<StreamState> stream = SAFECU_TRY(held(Access::state(consumer), "Stream"));
  Ref<Allocation> memory = SAFECU_TRY(held(bytes.allocation, "view"));
  if (SAFECU_TRY(producer.is_capturing()) || SAFECU_TRY(consumer.is_capturing())) {
    return fail(Errc::invalid_state, "one of the streams is capturing");
  }
  SAFECU_TRY(check_reach(*memory, *stream->context(), 0));
  stream->open_to_others();
  SAFECU_TRY(consumer.wait(producer));
  {
    Work work(*stream);
    SAFECU_TRY(work.begin("an export"));
    SAFECU_TRY(work.retain(*memory));
  }
  // A framework takes pinned memory for the host's, and reads it without a stream.
  if (memory->memory().kind == MemoryKind::pinned) SAFECU_TRY(consumer.sync());
  return make_ref<StreamLoan>(std::move(stream), std::move(memory)).as<Shared>();
}

}  // namespace

Result<Ref<Shared>> Strided::lend_to(const Stream& producer, const Stream& consumer) const {
  return during(lend(producer, bytes, consumer), "exporting a view",
                name_of(bytes.allocation, " of buffer "));
}

}  // namespace safecu::detail
