#include "view/geometry.hpp"

#include <algorithm>

#include "core/inline_vector.hpp"
#include "memory/allocation.hpp"

namespace safecu::detail {
namespace {

using Numbers = std::array<std::int64_t, Dims::max_size>;

Dims first_of(const Numbers& numbers, std::size_t count) { return std::span(numbers).first(count); }

Numbers numbers_of(const Dims& dims) {
  Numbers numbers{};
  std::ranges::copy(dims, numbers.begin());
  return numbers;
}

/// The elements from the first to the last. It leaves `view.bytes` alone, and gives it row-major
/// strides if it has none.
Result<std::size_t> span_of(Strided& view) {
  const std::size_t rank = Access::state(view.shape);
  const std::size_t strides_given = Access::state(view.strides);
  if (rank > Dims::max_size) {
    return fail(Errc::out_of_range, "it has ", rank, " dimensions, and the limit is ",
                Dims::max_size);
  }
  if (strides_given != 0 && strides_given != rank) {
    return fail(Errc::invalid_argument, "it has ", rank, " dimensions and ", strides_given,
                " strides");
  }
  const bool is_empty = std::ranges::count(view.shape, 0) != 0;
  Numbers strides = numbers_of(view.strides);
  std::int64_t count = 1;
  std::int64_t last = 0;
  bool overflows = false;
  for (std::size_t i = rank; i-- > 0;) {
    const std::int64_t extent = view.shape[i];
    if (strides_given == 0) strides[i] = count;
    if (extent < 0) return fail(Errc::out_of_range, "dimension ", i, " has ", extent, " elements");
    if (strides[i] < 0 && extent > 1) {
      return fail(Errc::out_of_range, "dimension ", i, " has a negative stride");
    }
    std::int64_t reach = 0;
    overflows |= __builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count);
    overflows |= extent > 1 && __builtin_mul_overflow(extent - 1, strides[i], &reach);
    overflows |= __builtin_add_overflow(last, reach, &last);
  }
  if (overflows || last == INT64_MAX || !byte_count(count, view.element) ||
      !byte_count(last + 1, view.element)) {
    return fail(Errc::out_of_range, "its size overflows the address space");
  }
  view.strides = first_of(strides, rank);
  return is_empty ? 0 : last + 1;
}

auto describing(const Dims& shape, const Dims& strides) {
  return [&] {
    return text("a view of shape ", to_text(shape),
                strides.size() != 0 ? " and strides " + to_text(strides) : "");
  };
}

/// `step` times any whole number from `least` to `most`.
struct Term {
  std::int64_t step;
  std::int64_t least;
  std::int64_t most;
};

/// Looks for one value of each term that add up to a sum.
class SumSearch {
 public:
  void add(const Term& term) {
    if (term.step == 0 || term.least == term.most) return;
    auto* place = std::ranges::find_if(terms_, [&](Term each) { return each.step <= term.step; });
    if (place == terms_.end() || place->step != term.step) return terms_.insert(place, term);
    place->least += term.least;
    place->most += term.most;
  }

  // The larger steps come first, and each leaves only as much as the smaller ones can make up.
  // NOLINTNEXTLINE(misc-no-recursion): once for each term.
  bool may_reach(std::int64_t sum, std::size_t first = 0) {
    if (first == terms_.size()) return sum == 0;
    std::int64_t low = 0;
    std::int64_t high = 0;
    for (const Term& later : std::span(terms_).subspan(first + 1)) {
      low += later.step * later.least;
      high += later.step * later.most;
    }
    const Term& term = terms_.data()[first];
    const std::int64_t last = std::min(term.most, (sum - low) / term.step);
    for (std::int64_t times = std::max(term.least, (sum - high) / term.step); times <= last;
         ++times) {
      if (--tries_left_ < 0 || may_reach(sum - times * term.step, first + 1)) return true;
    }
    return false;
  }

 private:
  InlineVector<Term, 2 * Dims::max_size + 1> terms_;
  int tries_left_ = 100'000;
};

}  // namespace

std::string to_text(const Dims& dims) {
  std::string list;
  for (const std::int64_t number : dims) list += text(list.empty() ? "" : ", ", number);
  return text("(", list, ")");
}

Result<Strided> Strided::create(const Bytes& bytes, std::size_t element, const Dims& shape,
                                const Dims& strides) {
  const auto make = [&]() -> Result<Strided> {
    SAFECU_TRY(state_of(bytes));
    Strided view{{}, element, shape, strides};
    const std::size_t needed = SAFECU_TRY(span_of(view));
    if (needed > bytes.size / element) {
      return fail(Errc::out_of_range, "it needs ", needed, " elements, and the slice has ",
                  bytes.size / element);
    }
    view.bytes = SAFECU_TRY(bytes.slice(0, needed, element));
    return view;
  };
  return during(make(), describing(shape, strides), name_of(bytes.allocation, " of buffer "));
}

Result<Strided> Strided::borrow(const Device& device, CUdeviceptr address, std::size_t element,
                                const Dims& shape, const Dims& strides, KeepAlive keep) {
  const auto make = [&]() -> Result<Strided> {
    Strided view{{}, element, shape, strides};
    const std::size_t count = SAFECU_TRY(span_of(view));
    view.bytes = SAFECU_TRY(wrap_memory(device, count != 0 ? address : 0, count, element, element,
                                        std::move(keep), false));
    return view;
  };
  return during(make(), describing(shape, strides));
}

Result<Strided> Strided::slice(std::size_t dimension, std::size_t first, std::size_t count) const {
  SAFECU_TRY(state_of(bytes));
  if (dimension >= shape.size()) {
    return fail(Errc::out_of_range, "slice of a view of shape ", to_text(shape),
                ": there is no dimension ", dimension);
  }
  const auto extent = static_cast<std::size_t>(shape[dimension]);
  if (first > extent || count > extent - first) {
    return fail(Errc::out_of_range, "slice of a view of shape ", to_text(shape), ": ", count,
                " indices from ", first, " do not fit in dimension ", dimension);
  }
  Numbers extents = numbers_of(shape);
  extents[dimension] = static_cast<std::int64_t>(count);
  Strided part{{}, element, first_of(extents, shape.size()), strides};
  const std::size_t span = SAFECU_TRY(span_of(part));
  part.bytes = SAFECU_TRY(bytes.slice(span != 0 ? first * strides[dimension] : 0, span, element));
  return part;
}

bool has_distinct_elements(const Strided& view) {
  // Each stride must pass all that the dimensions with smaller ones cover.
  for (std::size_t i = 0; i < view.shape.size(); ++i) {
    std::int64_t covered = 0;
    for (std::size_t other = 0; other < view.shape.size(); ++other) {
      if (other != i && view.strides[other] <= view.strides[i])
        covered += (view.shape[other] - 1) * view.strides[other];
    }
    if (view.shape[i] > 1 && view.strides[i] <= covered) return false;
  }
  return true;
}

bool may_overlap(const Strided& left, const Strided& right) {
  const AddressRange range{left.bytes.address, left.bytes.size};
  if (range.overlap({right.bytes.address, right.bytes.size}).size == 0) return false;
  // They do if an offset into the left one, less an offset into the right, is their distance.
  const auto element = static_cast<std::int64_t>(left.element);
  SumSearch search;
  search.add({1, 1 - element, element - 1});
  for (std::size_t i = 0; i < left.shape.size(); ++i) {
    if (left.shape[i] > 1) search.add({left.strides[i] * element, 0, left.shape[i] - 1});
  }
  for (std::size_t i = 0; i < right.shape.size(); ++i) {
    if (right.shape[i] > 1) search.add({right.strides[i] * element, 1 - right.shape[i], 0});
  }
  return search.may_reach(static_cast<std::int64_t>(right.bytes.address - left.bytes.address));
}

}  // namespace safecu::detail
