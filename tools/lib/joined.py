"""Joins C++ sources into a few large files. Most of the time for a small source goes into the
headers and templates that all of them share, so this is several times faster to compile."""
import bisect
import re


class Joined:
    """Sources written into the file `path`."""

    def __init__(self, sources, path):
        self.sources, self.path, self.starts = sources, path, []
        lines = []
        for index, source in enumerate(sources):
            text = source.read_text()
            own = text.splitlines()
            # A file that adds to no named namespace gets one, so that its names meet no others.
            if len(sources) > 1 and not re.search(r"(?m)^(namespace [\w:]+ \{|template <>)", text):
                lines += [line for line in own if line.startswith("#include")]
                own = ["" if line.startswith("#include") else line for line in own]
                lines.append(f"namespace file_{index} {{  // NOLINT")
                own.append("}  // NOLINT")
            lines.append(f'#line 1 "{source}"')
            self.starts.append(len(lines))
            lines += own
        path.write_text("\n".join(lines) + "\n")

    def flags(self):
        """What lets it include the sources' neighbours."""
        return sorted({f"-iquote{source.parent}" for source in self.sources})

    def trace(self, output):
        """Names the sources' own lines in the output of a tool that ignores #line."""
        def origin(found):
            index = max(bisect.bisect_left(self.starts, int(found[1])) - 1, 0)
            return f"{self.sources[index]}:{int(found[1]) - self.starts[index]}"

        return re.sub(re.escape(str(self.path)) + r":(\d+)", origin, output)


def join(sources, stem, try_compiling):
    """Yields (Joined, result) so that each source is in one file, named STEM.NUMBER.cpp.

    try_compiling(joined) gives a CompletedProcess. Sources that fail beside the others are moved
    to a later file, so a result is only a failure for a source that fails alone.
    """
    number = 0
    while sources:
        members, sources = sources, []
        while True:
            joined = Joined(members, stem.with_name(f"{stem.name}.{number}.cpp"))
            result = try_compiling(joined)
            if result.returncode == 0 or len(members) == 1:
                break
            misfits = [each for each in members[1:]
                       if re.search(re.escape(str(each)) + r":\d+:\d+: error", result.stderr)]
            misfits = misfits or members[len(members) // 2:]
            members = [each for each in members if each not in misfits]
            sources += misfits
        yield joined, result
        number += 1
