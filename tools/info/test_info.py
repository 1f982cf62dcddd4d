#!/usr/bin/env python3
"""Tests of safecu-info, on whichever driver the loader finds.

Usage: test_info.py PROGRAM NVCC KERNEL_SOURCES BUILT_KERNELS VERSION [CLASS]
"""
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM, NVCC, SOURCES, BUILT, VERSION = sys.argv[1:6]


def run(*arguments, **environment):
    return subprocess.run([PROGRAM, *map(str, arguments)], env={**os.environ, **environment},
                          capture_output=True, text=True, errors="replace", check=False)


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def text(self, *arguments):
        result = run(*arguments)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.text("--json", *arguments))

    def assert_one_line(self, result, exit_code, phrase):
        self.assertEqual((result.returncode, result.stdout), (exit_code, ""), result.stderr)
        self.assertRegex(result.stderr, r"\Asafecu-info: .+\n\Z")
        self.assertIn(phrase, result.stderr)


class CommandLine(Case):
    def test_lists_the_devices_and_their_memory(self):
        machine, text = self.json(), self.text()
        self.assertIn("CUDA " + machine["driver_version"], text)
        self.assertNotIn("warp_size", text)
        for ordinal, device in enumerate(machine["devices"]):
            self.assertEqual(device["ordinal"], ordinal)
            self.assertTrue(0 < device["free_bytes"] <= device["total_bytes"])
            self.assertNotIn("attributes", device)
            [line] = [line for line in text.splitlines() if device["uuid"] in line]
            for part in (device["name"], device["compute_capability"], device["pci_bus_id"],
                         f"{(device['total_bytes'] + 2**19) // 2**20} MiB"):
                self.assertIn(part, line)

    def test_lists_every_attribute_of_the_chosen_device(self):
        last = self.json()["devices"][-1]
        [device] = self.json("--attributes", "--device", last["ordinal"])["devices"]
        self.assertEqual(device["uuid"], last["uuid"])
        self.assertGreater(len(device["attributes"]), 100)
        self.assertEqual(device["attributes"]["multiprocessor_count"], last["multiprocessor_count"])
        listed = re.findall(r"^(\w+) +-?\d+$", self.text("-a", "-d", last["ordinal"]), re.M)
        self.assertEqual(listed, list(device["attributes"]))

    def test_the_table_is_aligned_and_agrees_with_the_json(self):
        for name in ("basic.fatbin", "frames.fatbin", "variables.ptx", "names.fatbin"):
            kernels = self.json(Path(BUILT, name))["kernels"]
            header, *rows = self.text(Path(BUILT, name)).split("\n\n")[1].splitlines()
            self.assertEqual(len(rows), len(kernels))
            start = header.index("Kernel")
            for row, kernel in zip(rows, kernels):
                reserved, best = kernel["estimated_local_reservation_bytes"], kernel["best_launch"]
                self.assertEqual(row[start:], kernel["demangled_name"])
                self.assertEqual(re.split(" {2,}", row[:start].strip()), [
                    str(kernel["num_regs"]), str(kernel["shared_size_bytes"]),
                    str(kernel["const_size_bytes"]), str(kernel["local_size_bytes"]),
                    f"{(reserved + 2**19) // 2**20} MiB" if reserved else "0",
                    str(best["block_size"]), f"{int(best['occupancy'] * 100 + 0.5)}%"])

    def test_block_size_occupancy_and_reservation_suit_each_device(self):
        for device in self.json("--attributes")["devices"]:
            threads = device["attributes"]["max_threads_per_multiprocessor"]
            kernels = {}
            for name in ("basic.fatbin", "frames.fatbin"):
                image = self.json(Path(BUILT, name), "--device", device["ordinal"])
                self.assertEqual(image["device"]["uuid"], device["uuid"])
                kernels.update((kernel["name"], kernel) for kernel in image["kernels"])
            self.assertEqual(kernels["bounded"]["best_launch"], {
                "block_size": 128, "blocks_per_multiprocessor": threads // 128, "occupancy": 1})
            self.assertAlmostEqual(
                kernels["frame_100000"]["estimated_local_reservation_bytes"]
                / (100000 * threads * device["multiprocessor_count"]), 1, places=2)

    def test_demangles_names_and_lists_parameters_on_request(self):
        path = Path(BUILT, "names.ptx")
        [scale] = [kernel for kernel in self.json(path)["kernels"]
                   if kernel["name"] == "_ZN2ns5scaleIfEEvPT_S1_i"]
        self.assertIn("ns::scale<float>(float*, float, int)", scale["demangled_name"])
        self.assertEqual([(each["offset"], each["size"]) for each in scale["params"]],
                         [(0, 8), (8, 4), (12, 4)])
        self.assertNotIn("Offset", self.text(path))
        self.assertRegex(self.text(path, "--params"), re.escape(scale["demangled_name"])
                         + r"\nParameter +Offset +Size\n +0 +0 +8\n +1 +8 +4\n +2 +12 +4\n")
        self.assertIn("no_parameters\nNo parameters.", self.text("-p", Path(BUILT, "basic.ptx")))

    def test_takes_any_file_name_and_a_file_without_kernels(self):
        path = self.folder / os.fsdecode(b"caf\xe9 noir.txt")
        path.write_text(".version 8.0\n.target sm_80\n.address_size 64\n"
                        ".visible .global .align 4 .u32 alone;\n")
        self.assertEqual(self.json(path)["kernels"], [])
        self.assertIn("No kernels.", self.text(path))

    def test_a_bad_file_or_device_gives_one_line(self):
        cubin = Path(BUILT, "basic.cubin").read_bytes()
        future = b".version 99.9\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }\n"
        for name, content in (("empty", b""), ("cut", cubin[:len(cubin) // 2]), ("future", future),
                              ("source", Path(SOURCES, "basic.cu").read_bytes())):
            (self.folder / name).write_bytes(content)
            self.assert_one_line(run(self.folder / name), 1, name)
        self.assert_one_line(run("--json", self.folder / "absent"), 1, "absent")
        self.assert_one_line(run(self.folder), 1, self.folder.name)
        self.assert_one_line(run("--device", 99), 1, "99")

    def test_no_driver_or_no_device_gives_one_line(self):
        (self.folder / "libcuda.so.1").write_text("not a library")
        self.assert_one_line(run(LD_LIBRARY_PATH=str(self.folder)), 1, "driver")
        self.assert_one_line(run(CUDA_VISIBLE_DEVICES="", SAFECU_TEST_DRIVER_DEVICES="0"), 1, "GPU")

    def test_help_and_version_need_no_driver(self):
        (self.folder / "libcuda.so.1").write_text("not a library")
        for option, phrase in (("--help", "--json"), ("--version", f"safecu-info {VERSION}\n")):
            result = run(option, LD_LIBRARY_PATH=str(self.folder))
            self.assertEqual(result.returncode, 0)
            self.assertIn(phrase, result.stdout)

    def test_wrong_usage_gives_one_line(self):
        for arguments in (["--verbose"], ["--device", "x"], ["--params"], ["-a", "a"], ["a", "b"]):
            self.assert_one_line(run(*arguments), 2, "--help")

    def test_output_that_cannot_be_written_is_an_error(self):
        with open("/dev/full", "w", encoding="utf-8") as full:
            result = subprocess.run([PROGRAM], stdout=full, stderr=subprocess.PIPE, check=False)
        self.assertEqual(result.returncode, 1)


class Selection(Case):
    """On one file with the images of several."""

    def setUp(self):
        super().setUp()
        self.path = self.folder / "all.fatbin"
        self.path.write_bytes(b"".join(Path(BUILT, f"{name}.fatbin").read_bytes()
                                       for name in ("basic", "frames", "names")))
        self.all = self.kernels()

    def kernels(self, *arguments):
        return self.json(*arguments, self.path)["kernels"]

    def assert_keeps(self, arguments, wanted):
        expected = list(filter(wanted, self.all))
        self.assertTrue(0 < len(expected) < len(self.all))
        self.assertEqual(self.kernels(*arguments), expected)

    def test_filters_by_a_part_of_either_name_or_by_wildcards(self):
        for arguments, pattern in ((["-k", "scale<float>(float*"], "scaleIf"),
                                   (["-k", "scale<float>(float *,"], "scaleIf"),
                                   (["--kernel", "scaleIf"], "scaleIf"),
                                   (["-k", "fr?me*000"], "frame.*000"),
                                   (["-k", "frame_", "-k", "bounded"], "frame_|bounded")):
            self.assert_keeps(arguments, lambda kernel, p=pattern: re.search(p, kernel["name"]))
        self.assertIn("No kernels match.", self.text(self.path, "-k", "absent"))

    def test_filters_by_resources_with_both_bounds_included(self):
        frames = sorted({kernel["local_size_bytes"] for kernel in self.all})
        self.assert_keeps(["--min", f"local={frames[1]}", "--max", f"local={frames[2]}"],
                          lambda kernel: kernel["local_size_bytes"] in frames[1:3])
        self.assert_keeps(["--max", "block=128", "--max", "local=0"],
                          lambda kernel: kernel["best_launch"]["block_size"] <= 128
                          and kernel["local_size_bytes"] == 0)

    def test_sorts_by_each_resource_and_then_by_name(self):
        names = [kernel["demangled_name"] for kernel in self.all]
        self.assertEqual(names, sorted(names))
        self.assertEqual(self.kernels("--sort", "name", "--reverse"), self.all[::-1])
        for resource, value in {
                "registers": lambda kernel: kernel["num_regs"],
                "shared": lambda kernel: kernel["shared_size_bytes"],
                "constant": lambda kernel: kernel["const_size_bytes"],
                "local": lambda kernel: kernel["local_size_bytes"],
                "reserved": lambda kernel: kernel["estimated_local_reservation_bytes"],
                "block": lambda kernel: kernel["best_launch"]["block_size"],
                "occupancy": lambda kernel: int(kernel["best_launch"]["occupancy"] * 100 + 0.5),
        }.items():
            expected = sorted(self.all, key=value, reverse=True)
            self.assertEqual(self.kernels("-s", resource), expected, resource)
            self.assertEqual(self.kernels("-s", resource, "-r", "--top", 3), expected[:-4:-1])

    def test_wrong_usage_names_the_resources(self):
        for arguments in (["--sort", "speed"], ["--min", "speed=1"], ["--max", "local"],
                          ["--min", "local=1k"], ["--min", "local="], ["--min", "local=nan"]):
            self.assert_one_line(run(*arguments, self.path), 2, "registers, shared")
        for arguments in (["--top", 0, "a"], ["-k", "a"], ["--images"], ["--images", "-r", "a"]):
            self.assert_one_line(run(*arguments), 2, "--help")


class HostFiles(Case):
    @classmethod
    def setUpClass(cls):
        cls.built = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.built)
        cls.architecture = "sm_" + json.loads(run("--json").stdout)["devices"][0][
            "compute_capability"].replace(".", "")
        other = "sm_80" if cls.architecture == "sm_75" else "sm_75"
        # The test driver knows these kernels.
        for name, kernel, architecture in (
                ("one", "fault", cls.architecture), ("other", "other", other),
                ("two_with_a_long_name", "no_parameters", cls.architecture)):
            (cls.built / f"{name}.cu").write_text(f'extern "C" __global__ void {kernel}() {{}}\n')
            # The test driver reads only uncompressed images.
            cls.make(NVCC, "-c", "-Xcompiler=-fPIC", "-Xfatbin=-compress=false", f"{name}.cu",
                     f"-gencode=arch=compute{architecture[2:]},code={architecture}")
        (cls.built / "main.cpp").write_text("int main() {}\n")
        cls.make(NVCC, "-c", "main.cpp")
        objects = ["one.o", "other.o", "two_with_a_long_name.o"]
        cls.make("ar", "rcs", "all.a", "main.o", *objects)
        cls.make(NVCC, "--no-device-link", "-o", "program", "main.o", *objects)
        cls.make(NVCC, "--no-device-link", "-shared", "-o", "all.so", *objects)

    @classmethod
    def make(cls, *command):
        subprocess.run(command, cwd=cls.built, check=True, capture_output=True)

    def names(self, path):
        return [kernel["name"] for kernel in self.json(path)["kernels"]]

    def test_reads_objects_archives_programs_and_shared_libraries(self):
        self.assertEqual(self.names(self.built / "one.o"), ["fault"])
        for name in ("all.a", "program", "all.so"):
            survey = self.json(self.built / name)
            self.assertEqual(self.names(self.built / name), ["fault", "no_parameters"])
            self.assertEqual((survey["failures"], survey["images_without_code"]), ([], 1))
            for kernel, member in zip(survey["kernels"], ("one.o", "two_with_a_long_name.o")):
                self.assertEqual(kernel["image"]["member"], member if name == "all.a" else None)
                content = (self.built / name).read_bytes()[kernel["image"]["offset"]:]
                self.assertEqual(content[:4], b"\x50\xed\x55\xba")
        self.assertRegex(self.text(self.built / "all.a"),
                         r"(?s)Image +Kernel\n.* one\.o +fault\n.*no code for this device: 1 of 3")

    def test_goes_on_past_a_damaged_image_and_says_which(self):
        for name, label in (("all.so", "the image at byte {}: "), ("all.a", "member one.o: ")):
            offset = self.json(self.built / name)["kernels"][0]["image"]["offset"]
            for damaged in (offset, offset + 20):  # Its header, and that of its first entry.
                content = bytearray((self.built / name).read_bytes())
                content[damaged:damaged + 4] = b"\xff" * 4
                path = self.folder / name
                path.write_bytes(content)
                self.assertEqual(self.names(path), ["no_parameters"])
                [failure] = self.json(path)["failures"]
                self.assertEqual((failure["image"]["offset"], failure["kernel"]), (offset, None))
                self.assertIn("damaged", failure["error"])
                self.assertIn(label.format(offset) + failure["error"], self.text(path))
                self.assertIn(failure["error"], self.text("--images", path))

    def test_goes_on_past_an_image_that_the_driver_refuses(self):
        path = self.folder / "two"
        path.write_bytes(Path(BUILT, "basic.fatbin").read_bytes() + b".version 99.9\n"
                         b".target sm_80\n.address_size 64\n.visible .entry k() { ret; }\n")
        self.assertEqual(self.names(path), self.names(Path(BUILT, "basic.fatbin")))
        self.assertRegex(self.text(path), r"Could not be loaded:\n  the image at .*PTX 99\.9.*\n\Z")
        self.assertIn("No kernels match in what could be loaded.",
                      self.text(path, "--min", "local=1000000"))

    def test_says_why_relocatable_code_is_not_linked(self):
        path, absent = self.folder / "frames.cubin", str(self.folder / "no-linker.so")
        self.make(NVCC, "-rdc=true", "-cubin", "-arch", self.architecture, "-o", path,
                  Path(SOURCES, "frames.cu"))
        [unlinked] = json.loads(run("--json", path, SAFECU_NVJITLINK=absent).stdout)["unlinked"]
        self.assertIn(absent, unlinked["error"])
        self.assertRegex(run(path, SAFECU_NVJITLINK=absent).stdout,
                         "can be too low. The first:\n.*" + re.escape(absent))

    @unittest.skipUnless(os.environ.get("SAFECU_TEST_GPU") == "1", "needs a GPU")
    def test_relocatable_code_has_the_figures_of_linked_code(self):
        (self.built / "apart.cu").write_text(
            "template <class T> __global__ void tile(T* p) { __shared__ T s[256];"
            "  s[threadIdx.x] = *p; __syncthreads(); *p = s[3]; }"
            "template __global__ void tile(float*);"
            "__global__ void frame(int* p) { int a[500];"
            "  for (int i = 0; i < 500; ++i) a[i] = p[i]; *p = a[*p]; }")
        self.make(NVCC, "-dc", "-arch", self.architecture, "apart.cu")
        survey = self.json(self.built / "apart.o")
        self.assertEqual((survey["failures"], survey["unlinked"]), ([], []))
        frame, tile = sorted(survey["kernels"], key=lambda kernel: kernel["shared_size_bytes"])
        self.assertEqual((frame["local_size_bytes"], tile["shared_size_bytes"]), (2000, 1024))

    @unittest.skipUnless(os.environ.get("SAFECU_TEST_GPU") == "1", "needs a GPU")
    def test_goes_on_past_a_kernel_that_cannot_load(self):
        (self.built / "mixed.cu").write_text(
            "__device__ void absent(); __global__ void bad() { absent(); }"
            "__global__ void good() {}")
        self.make(NVCC, "-dc", "-arch", self.architecture, "mixed.cu")
        survey = self.json(self.built / "mixed.o")
        self.assertEqual([kernel["name"] for kernel in survey["kernels"]], ["_Z4goodv"])
        self.assertEqual([failure["kernel"] for failure in survey["failures"]], ["_Z3badv"])
        self.assertIn("  bad in the image at byte ", self.text(self.built / "mixed.o"))
        self.assertIn("absent", survey["failures"][0]["error"])
        [unlinked] = survey["unlinked"]
        self.assertIn("absent", unlinked["error"])

    def test_a_file_with_nothing_to_load_gives_one_line(self):
        self.make("ar", "rcs", self.folder / "other.a", "other.o")
        self.make("ar", "q", self.folder / "other.a", "other.o")
        self.make("ar", "rcsT", self.folder / "thin.a", "one.o")
        (self.folder / "cut.so").write_bytes((self.built / "all.so").read_bytes()[:9000])
        for path, phrase in ((self.built / "main.o", "no device code"),
                             (self.built / "other.o", self.architecture),
                             (self.folder / "other.a", "none of its 2 images"),
                             (self.folder / "thin.a", "thin"),
                             (self.folder / "cut.so", "cut short")):
            self.assert_one_line(run(path), 1, phrase)

    def test_lists_images_without_a_driver(self):
        (self.folder / "libcuda.so.1").write_text("not a library")
        result = run("--images", "--json", self.built / "all.a", LD_LIBRARY_PATH=str(self.folder))
        images = json.loads(result.stdout)["images"]
        self.assertEqual([image["member"] for image in images],
                         ["one.o", "other.o", "two_with_a_long_name.o"])
        self.assertEqual((images[0]["description"], images[0]["error"]),
                         ("a fatbin with a cubin for " + self.architecture, None))
        self.assertRegex(self.text("--images", self.built / "all.a"),
                         rf"{images[0]['offset']} +{images[0]['size']} +one\.o +a fatbin")

    def test_shows_progress_on_a_terminal_and_erases_it(self):
        reader, terminal = pty.openpty()
        result = subprocess.run([PROGRAM, self.built / "all.a"], stdout=subprocess.PIPE,
                                stderr=terminal, text=True, check=True)
        os.write(terminal, b"$")
        shown = b""
        while not shown.endswith(b"$"):
            shown += os.read(reader, 4096)
        os.close(terminal)
        os.close(reader)
        self.assertRegex(shown.decode(), r"(?s)\A\rImage 1 of 3.*\r +\r\$\Z")
        self.assertEqual(result.stdout, self.text(self.built / "all.a"))


def figure(pattern, text):
    """ptxas leaves out most figures that are zero."""
    found = re.search(pattern, text)
    return int(found[1]) if found else 0


def constant_bytes(log, cubin):
    """The user's constants are bank 3. For sm_90 and later ptxas does not print its size."""
    sections = subprocess.check_output(["readelf", "-SW", cubin], text=True,
                                       stderr=subprocess.DEVNULL)
    found = re.search(r"\.nv\.constant3 +\S+ +\w+ \w+ (\w+)", sections)
    return figure(r"(\d+) bytes cmem\[3\]", log) or (int(found[1], 16) if found else 0)


class Ptxas(Case):
    def test_the_figures_equal_those_of_ptxas(self):
        architecture = "sm_" + self.json()["devices"][0]["compute_capability"].replace(".", "")
        keys = ("num_regs", "shared_size_bytes", "const_size_bytes", "local_size_bytes")
        compared = []
        for name in ("basic", "frames", "names", "variables"):
            cubin = self.folder / f"{name}.cubin"
            log = subprocess.check_output(
                [NVCC, "-std=c++17", "-cubin", "-arch", architecture, "-Xptxas", "-v",
                 Path(SOURCES, f"{name}.cu"), "-o", cubin], text=True, stderr=subprocess.STDOUT)
            constants = constant_bytes(log, cubin)
            expected = {
                entry.split("'")[0]: (figure(r"Used (\d+) registers", entry),
                                      figure(r"(\d+) bytes smem", entry), constants,
                                      figure(r"(\d+) bytes stack frame", entry))
                for entry in log.split("Compiling entry function '")[1:]}
            actual = {kernel["name"]: tuple(kernel[key] for key in keys)
                      for kernel in self.json(cubin)["kernels"]}
            self.assertEqual(actual, expected)
            compared += expected.values()
        for column, key in enumerate(keys):
            self.assertGreater(len({figures[column] for figures in compared}), 1, key)
        print(f"{len(compared)} kernels equal ptxas -v for {architecture}")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[6:])
