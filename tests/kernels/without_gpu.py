"""Two ways to check a Triton kernel without a GPU."""

import re
import runpy
import subprocess
from types import SimpleNamespace


def interpret(module, monkeypatch):
    """The module's contents, with kernels that run on the CPU."""
    # Triton reads the variable when a kernel is defined, so the module is run afresh.
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    return SimpleNamespace(**runpy.run_path(module.__file__))


def compile_without_spills(kernel, signature, constants, capability, folder, **options):
    """The interpreter accepts code that the compiler rejects, and compiling needs no device."""
    import triton

    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, name in enumerate(kernel.arg_names)
        if name not in (*constants, *kernel.do_not_specialize)
    }
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(
        source, triton.backends.compiler.GPUTarget("cuda", capability, 32), options
    )
    binary = folder / "kernel.cubin"
    binary.write_bytes(compiled.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary]
    assert re.findall(r"STACK:(\d+)", subprocess.check_output(command, text=True)) == ["0"]
    return compiled
