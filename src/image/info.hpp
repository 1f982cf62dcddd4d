// What is known about a code image, for the loader and the linker alike.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace safecu::detail {

enum class ImageKind { cubin, ptx, fatbin, ltoir };

/// What one piece of code was built for.
struct ImageArchitecture {
  ImageKind code = ImageKind::cubin;
  /// 90 for sm_90 and sm_90a.
  int number = 0;
  /// "a" for code that runs on this architecture alone, "f" for its family, or empty.
  std::string_view suffix;

  /// From a name such as "sm_90a" or "compute_90". The number is 0 if it has none.
  static ImageArchitecture named(std::string_view name, ImageKind code = ImageKind::cubin);

  /// Whether the code can run on, or be compiled for, the architecture with this number.
  bool runs_on(int device) const;
};

/// A kernel, function or variable that an image defines or needs.
struct ImageSymbol {
  enum class Linkage {
    repeatable,  ///< Internal, weak or common: other images may define the same name.
    unique,      ///< No other image in a link may define it.
    undefined,   ///< Neither this image nor the driver defines it.
  };

  std::string name;
  Linkage linkage = Linkage::repeatable;
  bool is_variable = false;
  /// Whether a variable's initial value holds its address. Only set for a cubin.
  bool in_data = false;
  /// How many parameters it has, if it is a kernel.
  std::optional<std::size_t> param_count{};
  /// Whether other images cannot see it, as with a `static` function.
  bool is_local = false;

  /// Whether it is defined here, for other images to use.
  bool is_exported() const { return linkage != Linkage::undefined && !is_local; }

  /// Whether it is a variable that is defined here, and not one that the compiler made up.
  bool is_named_variable() const {
    return is_variable && linkage != Linkage::undefined && !name.starts_with('$') &&
           !name.starts_with("__unnamed_") && !name.starts_with("__cudart_") &&
           !name.starts_with('.');
  }
};

struct ImageInfo {
  ImageKind kind = ImageKind::cubin;
  /// One for a cubin or PTX, and one for each entry of a fatbin that is of a known kind.
  std::vector<ImageArchitecture> architectures;
  /// None for a fatbin, as each entry has its own; see `code_for`.
  std::vector<ImageSymbol> symbols;
  /// Whether it is a cubin that can be linked.
  bool relocatable = false;
  /// Whether it is or holds LTO-IR, and whether it holds nothing else, so that it must be linked.
  bool has_ltoir = false;
  bool only_ltoir = false;
  /// How many bytes of the input belong to it.
  std::size_t input_size = 0;
  /// For messages: "a cubin for sm_80", "PTX 9.0 for sm_75", "a fatbin with ...".
  std::string description;

  /// Whether any of its code can run on, or be compiled for, the architecture with this number.
  /// Plain LTO-IR does not say, and so counts.
  bool suits(int device) const;
};

/// Whether the driver defines `symbol` for the code that it loads, as it does `vprintf`.
bool driver_provides(std::string_view symbol);

}  // namespace safecu::detail
