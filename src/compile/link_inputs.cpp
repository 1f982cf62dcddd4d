#include "compile/link_inputs.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compile/host_input.hpp"
#include "compile/member_pool.hpp"
#include "core/fail.hpp"
#include "image/parts.hpp"
#include "symbol/mangled_name.hpp"

namespace safecu::detail {
namespace {

constexpr std::string_view is_finished =
    "it is a finished cubin; compile it with relocatable_device_code, or nvcc -rdc=true";

/// Collects the units of one link.
class UnitChooser {
 public:
  explicit UnitChooser(const LinkRequest& request)
      : request_(request), target_(ImageArchitecture::named(request.architecture).number) {}

  Result<LinkInputs> run(FurtherImages further) {
    const std::size_t count = request_.inputs.size();
    std::vector<std::vector<ImagePart>> split(count);
    for (std::size_t index = 0; index < count; ++index) {
      const ObjectCode& input = request_.inputs[index];
      if (input.code_type() == CodeType::archive) {
        SAFECU_TRY(add_archive(index));
      } else if (input.code_type() == CodeType::object) {
        SAFECU_TRY(add_object(index));
      } else {
        split[index] = SAFECU_TRY(during(check_image_parts(input.code()), "input ", index));
        SAFECU_TRY(add_first(
            unit_of(std::move(*split[index][0].image), text("input ", index), input.name())));
      }
    }
    for (std::size_t index = 0; further == FurtherImages::link && index < count; ++index) {
      if (!split[index].empty()) add_further_images(index, std::span(split[index]).subspan(1));
    }
    SAFECU_TRY(add_members());
    return std::move(chosen_);
  }

 private:
  /// What a second definition of a symbol is refused for. Only further images, objects and members
  /// are compared with the code in a fatbin that is an input's first image.
  enum class Clash { all, outside_fatbins };

  struct Definition {
    std::size_t unit;
    Clash clash;
  };

  static LinkUnit unread_unit(Image image, std::string_view place, std::string name) {
    std::string label = text(place, " (", name, ", ", image.description, ")");
    return {std::move(image), std::move(name), std::move(label), std::nullopt};
  }

  LinkUnit unit_of(Image image, std::string_view place, std::string name) const {
    LinkUnit unit = unread_unit(std::move(image), place, std::move(name));
    unit.code = code_for(unit.image, target_);
    return unit;
  }

  Result<std::vector<LinkUnit>> host_units(std::size_t index, std::vector<HostImage> images) const {
    const std::string& file = request_.inputs[index].name();
    std::vector<LinkUnit> units;
    for (HostImage& each : images) {
      LinkUnit unit = unread_unit(std::move(each.image), text("input ", index),
                                  each.member.empty() ? file : text(file, "(", each.member, ")"));
      unit.code = SAFECU_TRY(during(check_code_for(unit.image, target_), unit.label));
      units.push_back(std::move(unit));
    }
    return units;
  }

  Result<void> check_linkable(const LinkUnit& unit) const {
    if (!unit.image.suits(target_)) {
      return fail(Errc::invalid_argument, "it cannot run on ", request_.architecture);
    }
    if (unit.has_finished_cubin()) return fail(Errc::invalid_argument, is_finished);
    return {};
  }

  Result<void> add_object(std::size_t index) {
    HostInput object = SAFECU_TRY(check_host_input(request_.inputs[index].code()));
    std::vector<LinkUnit> units = SAFECU_TRY(host_units(index, std::move(object.images)));
    for (LinkUnit& unit : units) {
      SAFECU_TRY(during(check_linkable(unit), unit.label));
      SAFECU_TRY(add_if_unique(std::move(unit)));
    }
    return {};
  }

  /// Fails only if no member could be linked.
  Result<void> add_archive(std::size_t index) {
    HostInput archive = SAFECU_TRY(check_host_input(request_.inputs[index].code()));
    std::vector<LinkUnit> members = SAFECU_TRY(host_units(index, std::move(archive.images)));
    std::vector<Status> unfit;
    for (LinkUnit& member : members) {
      if (const Result<void> fits = during(check_linkable(member), member.label); !fits) {
        unfit.push_back(fits.error());
      } else {
        pool_.add_member(std::move(member));
      }
    }
    if (unfit.size() == members.size()) return Failure(unfit[0]);
    if (!unfit.empty()) note_left_out(index, unfit.size(), unfit[0].message());
    if (const auto& finished = archive.finished_members; !finished.empty()) {
      note_left_out(index, finished.size(),
                    text(finished[0], " has no relocatable device code; build it with nvcc -dc"));
    }
    return {};
  }

  void note_left_out(std::size_t index, std::size_t members, std::string_view first_cause) {
    chosen_.notes.push_back(
        text(members, members == 1 ? " member of " : " members of ", request_.inputs[index].name(),
             members == 1 ? " was left out: " : " were left out; the first: ", first_cause));
  }

  Result<void> add_members() {
    if (!pool_.has_members()) return {};
    for (const LinkUnit& unit : chosen_.units) pool_.note_linked(unit);
    for (const std::string& symbol : request_.required) pool_.require(symbol);
    while (std::optional<LinkUnit> member = pool_.take_needed()) {
      pool_.note_linked(*member);
      SAFECU_TRY(add_if_unique(std::move(*member)));
    }
    // A link of archives alone is for their kernels.
    if (!chosen_.units.empty() && !pool_.may_need_more()) return {};
    for (LinkUnit& member : pool_.take_rest()) {
      const Result<void> added = add_if_unique(std::move(member));
      if (!added) chosen_.notes.push_back(text("a member was left out: ", added.error().message()));
    }
    return {};
  }

  Result<void> check_cubin_unit(const Image& image) const {
    if (!image.relocatable) return fail(Errc::invalid_argument, is_finished);
    // Whether an "a" cubin suits the link is nvJitLink's to say.
    const ImageArchitecture own{ImageKind::cubin, image.architectures[0].number, ""};
    if (own.runs_on(target_)) return {};
    return fail(Errc::invalid_argument, "it cannot run on ", request_.architecture);
  }

  Result<void> add_first(LinkUnit unit) {
    if (unit.image.kind == ImageKind::cubin)
      SAFECU_TRY(during(check_cubin_unit(unit.image), unit.label));
    if (unit.has_finished_cubin()) {
      chosen_.notes.push_back(
          text("nvJitLink leaves out the cubin of ", unit.label, ": ", is_finished));
    }
    // A fatbin has no symbols of its own: a link may take its LTO-IR rather than the entry that was
    // read.
    SAFECU_TRY(check_unique(unit.image.symbols, unit.label, Clash::outside_fatbins));
    const bool is_fatbin = unit.image.kind == ImageKind::fatbin;
    add(std::move(unit), is_fatbin ? Clash::outside_fatbins : Clash::all);
    return {};
  }

  void add_further_images(std::size_t index, std::span<ImagePart> parts) {
    for (ImagePart& part : parts) {
      const std::string place = text(part.label(), " of input ", index);
      const Result<void> added =
          part.image
              ? add_further(unit_of(std::move(*part.image), place, request_.inputs[index].name()))
              : Failure(part.image.error());
      if (!added) chosen_.notes.push_back(text(place, " was left out: ", added.error().message()));
      chosen_.has_further_images = chosen_.has_further_images || added;
    }
  }

  Result<void> add_further(LinkUnit unit) {
    if (!unit.image.suits(target_)) {
      return fail(Errc::invalid_argument, "it is ", unit.image.description, ", and cannot run on ",
                  request_.architecture);
    }
    if (unit.has_finished_cubin()) return fail(Errc::invalid_argument, is_finished);
    return add_if_unique(std::move(unit));
  }

  Result<void> add_if_unique(LinkUnit unit) {
    if (unit.code) SAFECU_TRY(check_unique(unit.code->symbols, unit.label, Clash::all));
    add(std::move(unit), Clash::all);
    return {};
  }

  Result<void> check_unique(std::span<const ImageSymbol> symbols, std::string_view label,
                            Clash clash) const {
    for (const ImageSymbol& symbol : symbols) {
      const auto earlier = defined_in_.find(symbol.name);
      if (symbol.linkage != ImageSymbol::Linkage::unique || earlier == defined_in_.end()) continue;
      if (clash != Clash::all && earlier->second.clash != Clash::all) continue;
      return fail(Errc::compile_failed, demangle(symbol.name), " is defined in both ",
                  chosen_.units[earlier->second.unit].label, " and ", label);
    }
    return {};
  }

  void add(LinkUnit unit, Clash clash) {
    const bool is_linked = unit.code && !unit.has_finished_cubin();
    const Definition here{chosen_.units.size(), clash};
    for (const ImageSymbol& symbol : is_linked ? unit.code->symbols : unit.image.symbols) {
      if (symbol.linkage != ImageSymbol::Linkage::unique) continue;
      Definition& known = defined_in_.emplace(symbol.name, here).first->second;
      if (clash == Clash::all) known = here;
    }
    chosen_.units.push_back(std::move(unit));
  }

  const LinkRequest& request_;
  int target_;
  LinkInputs chosen_;
  MemberPool pool_;
  std::unordered_map<std::string, Definition> defined_in_;
};

}  // namespace

Result<LinkInputs> check_link_inputs(const LinkRequest& request, FurtherImages further) {
  return UnitChooser(request).run(further);
}

std::vector<ImageSymbol> unresolved_symbols(std::span<const LinkUnit> units) {
  std::unordered_set<std::string_view> seen;
  std::vector<const ImageSymbol*> needed;
  for (const LinkUnit& unit : units) {
    if (!unit.code) return {};
    if (unit.has_finished_cubin()) continue;
    for (const ImageSymbol& symbol : unit.code->symbols) {
      if (symbol.linkage == ImageSymbol::Linkage::undefined) needed.push_back(&symbol);
      if (symbol.is_exported()) seen.insert(symbol.name);
    }
  }
  std::vector<ImageSymbol> unresolved;
  for (const ImageSymbol* symbol : needed) {
    if (seen.insert(symbol->name).second) unresolved.push_back(*symbol);
  }
  return unresolved;
}

}  // namespace safecu::detail
