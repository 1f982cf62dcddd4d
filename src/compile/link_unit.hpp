// What a link is made of.
#pragma once

#include "image/image.hpp"

namespace safecu::detail {

/// One image of an input.
struct LinkUnit {
  Image image;
  /// The input's name, with its member in parentheses if it is an archive.
  std::string name;
  /// "input 1 (a.cu, a cubin for sm_80)", for messages.
  std::string label;
  /// The cubin or PTX in it that suits the link, if that can be read.
  std::optional<ImageInfo> code;

  bool has_finished_cubin() const {
    return code && code->kind == ImageKind::cubin && !code->relocatable;
  }
};

}  // namespace safecu::detail
