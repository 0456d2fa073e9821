"""Builds the stand-ins for the CUDA wheel of torch that this Python has, unless they are current.

Every NVIDIA library that torch needs is made, with every symbol that torch asks of it. Three have
a source file here, and a call that it leaves out fails aloud. In the others each call does nothing.
"""

import hashlib
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path

SOURCES = Path(__file__).parent
PACKAGES = Path(sysconfig.get_path("platlib"))
# The wheel's RPATH has this folder, so it is searched before any real library.
TARGET = PACKAGES / "nvidia/nccl/lib"
NVIDIA = re.compile(r"lib(cu|nv|nccl)")
# Which library has a symbol that bears no version. The first match counts.
OWNERS = {
    "nccl": "libnccl",
    "cuFile": "libcufile",
    "cusparseLt": "libcusparseLt",
    "cu[A-Z]": "libcuda",
    "nvshmem": "libnvshmem_host",
}
# A dump with stacks imports the second, and so does a functional collective.
IMPORTED = "torch.distributed.run, torch._dynamo"
# A function that ends in a call must stay on the stack, as a debugger looks for its name.
COMPILE = ["c++", "-std=c++17", "-O1", "-fno-optimize-sibling-calls", "-fPIC", "-pthread", "-w"]


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def stem(library):
    return library.partition(".")[0]


def wanted_symbols():
    """For each library's name, the symbols that torch takes from it, with their versions."""
    wanted, unversioned = defaultdict(dict, {"libcuda.so.1": {}}), set()
    for binary in PACKAGES.glob("torch/lib/*.so"):
        headers, library_of = output("objdump", "--private-headers", binary), {}
        for library in filter(NVIDIA.match, re.findall(r"NEEDED +(\S+)", headers)):
            wanted.setdefault(library, {})
        for library, lines in re.findall(r"required from (\S+):\n((?: +0x.*\n)+)", headers):
            library_of.update((line.split()[-1], library) for line in lines.splitlines())
        for line in output("nm", "--dynamic", "--undefined-only", binary).splitlines():
            name, _, version = line.split()[-1].partition("@")
            if not version:
                unversioned.add(name)
            elif NVIDIA.match(library_of[version]):
                wanted[library_of[version]][name] = version
    by_stem = {stem(library): symbols for library, symbols in wanted.items()}
    for name in unversioned:
        owner = next((OWNERS[start] for start in OWNERS if re.match(start, name)), None)
        if owner in by_stem:
            by_stem[owner][name] = None
    return wanted


def filler(name, is_aloud):
    error = 5 if name.startswith("nccl") else 801  # "invalid usage" and "not supported"
    complaint = f'fputs("the stand-in has no {name}\\n", stderr); return {error};'
    return f"__attribute__((weak)) int {name}() {{ {complaint if is_aloud else 'return 0;'} }}\n"


def build(library, symbols, scratch):
    source, fillers = SOURCES / f"{stem(library)}.cpp", scratch / "fillers.c"
    definitions = "".join(filler(name, source.exists()) for name in symbols)
    fillers.write_text(f"#include <stdio.h>\n{definitions}")
    command = [*COMPILE, "-shared", f"-Wl,-soname,{library}", "-o", TARGET / library]
    if source.exists():
        command += [source, f"-DCUDA_MAJOR={library.rpartition('.')[2]}", "-ldl"]
        if library != "libcuda.so.1":
            command += [TARGET / "libcuda.so.1", "-Wl,-rpath,$ORIGIN"]
    if stem(library) != "libnccl":  # NVIDIA ships only that one with its symbol table.
        command.append("-s")
    if versions := set(symbols.values()) - {None}:
        names = {v: "".join(f"{n};" for n in symbols if symbols[n] == v) for v in versions}
        (scratch / "versions").write_text("".join(f"{v} {{ {names[v]} }};" for v in versions))
        command.append(f"-Wl,--version-script={scratch / 'versions'}")
    subprocess.run([*command, "-x", "c", fillers], check=True)


def main():
    files = sorted(path for path in SOURCES.iterdir() if path.is_file())
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    stamp = TARGET / "built"
    if stamp.exists() and stamp.read_text() == digest:
        return
    shutil.rmtree(TARGET, ignore_errors=True)
    TARGET.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        for library, symbols in wanted_symbols().items():
            build(library, symbols, Path(scratch))
    # This proves that torch loads, and compiles just the modules that a job imports.
    loading = f"import sys; sys.dont_write_bytecode = False; import {IMPORTED}"
    subprocess.run([sys.executable, "-c", loading], check=True)
    stamp.write_text(digest)


if __name__ == "__main__":
    main()
