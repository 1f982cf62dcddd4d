#include "compile/link_inputs.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/fail.hpp"
#include "image/parts.hpp"
#include "library/compiler_log.hpp"
#include "symbol/mangled_name.hpp"

namespace safecu::detail {
namespace {

constexpr std::string_view is_finished =
    "it is a finished cubin; compile it with relocatable_device_code, or nvcc -rdc=true";

bool has_finished_cubin(const LinkUnit& unit) {
  return unit.code && unit.code->kind == ImageKind::cubin && !unit.code->relocatable;
}

/// Collects the units of one link.
class UnitChooser {
 public:
  explicit UnitChooser(std::string_view architecture)
      : architecture_(architecture), target_(ImageArchitecture::named(architecture).number) {}

  Result<LinkInputs> run(std::span<const ObjectCode> inputs) {
    std::vector<std::vector<ImagePart>> split;
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const std::string& name = inputs[index].name();
      split.push_back(SAFECU_TRY(during(check_image_parts(inputs[index].code()), "input ", index)));
      SAFECU_TRY(
          add_first(unit_of(std::move(*split.back()[0].image), text("input ", index), name)));
    }
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      for (ImagePart& part : std::span(split[index]).subspan(1)) {
        const std::string place = text(part.label(), " of input ", index);
        const Result<void> added =
            part.image ? add_further(unit_of(std::move(*part.image), place, inputs[index].name()))
                       : Failure(part.image.error());
        if (!added)
          chosen_.notes.push_back(text(place, " was left out: ", added.error().message()));
      }
    }
    return std::move(chosen_);
  }

 private:
  LinkUnit unit_of(Image image, std::string_view place, const std::string& name) const {
    std::string label = text(place, " (", name, ", ", image.description, ")");
    std::optional<ImageInfo> code = code_for(image, target_);
    return {std::move(image), name, std::move(label), std::move(code)};
  }

  Result<void> check_cubin_unit(const Image& image) const {
    if (!image.relocatable) return fail(Errc::invalid_argument, is_finished);
    // Whether an "a" cubin suits the link is nvJitLink's to say.
    const ImageArchitecture own{ImageKind::cubin, image.architectures[0].number, ""};
    if (own.runs_on(target_)) return {};
    return fail(Errc::invalid_argument, "it cannot run on ", architecture_);
  }

  Result<void> add_first(LinkUnit unit) {
    if (unit.image.kind == ImageKind::cubin)
      SAFECU_TRY(during(check_cubin_unit(unit.image), unit.label));
    if (has_finished_cubin(unit)) {
      chosen_.notes.push_back(
          text("nvJitLink leaves out the cubin of ", unit.label, ": ", is_finished));
    }
    // A fatbin has no symbols of its own: a link may take its LTO-IR rather than the entry that was
    // read.
    SAFECU_TRY(check_unique(unit.image.symbols, unit.label, false));
    add(std::move(unit));
    return {};
  }

  Result<void> add_further(LinkUnit unit) {
    const auto suits = [&](const ImageArchitecture& own) { return own.runs_on(target_); };
    if (unit.image.kind != ImageKind::ltoir &&
        std::ranges::none_of(unit.image.architectures, suits)) {
      return fail(Errc::invalid_argument, "it is ", unit.image.description, ", and cannot run on ",
                  architecture_);
    }
    if (has_finished_cubin(unit)) return fail(Errc::invalid_argument, is_finished);
    if (unit.code) SAFECU_TRY(check_unique(unit.code->symbols, unit.label, true));
    add(std::move(unit));
    return {};
  }

  Result<void> check_unique(std::span<const ImageSymbol> symbols, std::string_view label,
                            bool fatbins_count) const {
    for (const ImageSymbol& symbol : symbols) {
      const auto earlier = defined_in_.find(symbol.name);
      if (symbol.linkage != ImageSymbol::Linkage::unique || earlier == defined_in_.end()) continue;
      const LinkUnit& other = chosen_.units[earlier->second];
      if (other.image.kind == ImageKind::fatbin && !fatbins_count) continue;
      return fail(Errc::compile_failed, demangle(symbol.name), " is defined in both ", other.label,
                  " and ", label);
    }
    return {};
  }

  void add(LinkUnit unit) {
    const bool is_fatbin = unit.image.kind == ImageKind::fatbin;
    const bool is_linked = unit.code && !has_finished_cubin(unit);
    for (const ImageSymbol& symbol :
         is_fatbin&& is_linked ? unit.code->symbols : unit.image.symbols) {
      if (symbol.linkage != ImageSymbol::Linkage::unique) continue;
      std::size_t& owner = defined_in_.emplace(symbol.name, chosen_.units.size()).first->second;
      if (!is_fatbin) owner = chosen_.units.size();
    }
    chosen_.units.push_back(std::move(unit));
  }

  std::string_view architecture_;
  int target_;
  LinkInputs chosen_;
  std::unordered_map<std::string, std::size_t> defined_in_;
};

}  // namespace

Result<LinkInputs> check_link_inputs(std::span<const ObjectCode> inputs,
                                     std::string_view architecture) {
  return UnitChooser(architecture).run(inputs);
}

std::string unresolved_symbols(std::span<const LinkUnit> units) {
  std::unordered_set<std::string_view> seen;
  std::vector<ImageSymbol> needed;
  for (const LinkUnit& unit : units) {
    if (!unit.code) return {};
    if (has_finished_cubin(unit)) continue;
    for (const ImageSymbol& symbol : unit.code->symbols) {
      if (symbol.linkage == ImageSymbol::Linkage::undefined) {
        needed.push_back(symbol);
      } else {
        seen.insert(symbol.name);
      }
    }
  }
  return symbol_listing(needed,
                        [&](const ImageSymbol& symbol) { return seen.insert(symbol.name).second; });
}

}  // namespace safecu::detail
