#include "graph/dot.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <iomanip>
#include <map>
#include <sstream>

#include "graph/access_graph.hpp"

namespace safecu::detail {
namespace {

/// The driver writes DOT only to a path, so it gets that of a file in memory.
Result<std::string> drivers_dot(CUgraph graph, unsigned flags) {
  struct File {
    int descriptor = memfd_create("safecu-dot", MFD_CLOEXEC);
    File() = default;
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File() {
      if (descriptor >= 0) close(descriptor);
    }
  };
  const File file;
  if (file.descriptor < 0) return fail(Errc::io_error, "no file descriptor is left");
  SAFECU_TRY(check(
      api().GraphDebugDotPrint(graph, text("/proc/self/fd/", file.descriptor).c_str(), flags)));
  std::string dot;
  std::array<char, 4096> chunk{};
  for (;;) {
    const ssize_t got = ::read(file.descriptor, chunk.data(), chunk.size());
    if (got < 0) return fail(Errc::io_error, "the driver's output could not be read back");
    if (got == 0) return dot;
    dot.append(chunk.data(), got);
  }
}

/// The lines of a note on each named buffer, by the buffer's address.
Result<std::map<std::uint64_t, std::string>> notes_on_buffers(OpenGraph open) {
  std::map<std::uint64_t, std::string> notes;
  bool has_names = false;
  open.state->operations().holdings().for_each_resource(
      [&](const Resource& each) { has_names |= !each.quoted_name("").empty(); });
  if (!has_names) return notes;
  SAFECU_TRY(open.state->read_all());
  const AccessGraph flat = SAFECU_TRY(AccessGraph::of(*open.state));
  const NativeGraph& graph = open.graph();
  for (const AccessGraph::Use& use : flat.uses) {
    BodyIndex body = graph.nodes[flat.sites[use.site].node].body;
    while (body > open.body) body = graph.nodes[graph.bodies[body].parent].body;
    const Touch touch = flat.touch(use);
    if (body != open.body || touch.name.empty()) continue;
    std::string& note = notes[touch.all.first];
    if (note.empty()) note = text("buffer", touch.name, ", ", touch.all.size, " bytes\n");
    note += text(touch.who, touch.writes ? " writes it\n" : " reads it\n");
  }
  return notes;
}

}  // namespace

// How the driver spells its nodes is not documented, so the notes stand beside them.
Result<std::string> print_dot(OpenGraph open, const DotOptions& options) {
  std::string dot = SAFECU_TRY(
      drivers_dot(open.native(), options.verbose ? CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE : 0));
  std::ostringstream added;
  if (const std::string name = open.graph().quoted_name("graph "); !name.empty()) {
    added << "label=" << std::quoted(name) << ";\n";
  }
  for (const auto& [address, note] : SAFECU_TRY(notes_on_buffers(open))) {
    added << "buffer_" << address << R"([shape="note" label=)" << std::quoted(note) << "];\n";
  }
  return dot.insert(std::min(dot.rfind('}'), dot.size()), added.str());
}

}  // namespace safecu::detail
