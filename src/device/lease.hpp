// Keeping a resource for as long as other processes need it.
//
// The driver forbids freeing plain memory, pool memory or an event while another process has it
// open, and does not count those processes. A lease does: it is the writing end of a pipe, of which
// each descriptor and each import holds a copy. The exporter keeps the resource until the reading
// end hangs up, which the system also sees to when a holder crashes. In the other direction, the
// writing end shows an error once the exporter has exited.
#pragma once

#include "device/owned_file.hpp"
#include "resource/resource.hpp"

namespace safecu::detail {

/// Keeps `resource` until all copies of the result are closed. No lock may be held.
[[nodiscard]] Result<OwnedFile> grant_lease(Ref<Resource> resource);

/// A copy of `lease` for an import. Fails if this process granted it, or as `require_exporter`.
[[nodiscard]] Result<OwnedFile> take_lease(int lease);

/// Fails with `expired` if the process that granted `lease` has exited.
[[nodiscard]] Result<void> require_exporter(int lease);

}  // namespace safecu::detail
