"""Builds the CPU kernels. Everything else about the package is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

FOLDER = "llm_backends/local/native/c"
FLAGS = {
    "avx2": ["-mavx2", "-mfma"],
    "avx_vnni": ["-mavx2", "-mfma", "-mavxvnni"],
    "avx512_vnni": ["-march=cascadelake"],
}

setup(
    ext_modules=[
        Extension(
            f"backtrail.llm_backends.local.native._{name}",
            [f"{FOLDER}/{name}.c"],
            depends=glob(f"{FOLDER}/*.h"),
            extra_compile_args=["-O3", "-g0", "-fopenmp", *flags],
            extra_link_args=["-fopenmp"],
            optional=True,  # where it cannot be built, the engine runs on torch alone
        )
        for name, flags in FLAGS.items()
    ]
)
