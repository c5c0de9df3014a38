"""What pyproject.toml cannot say: two source roots, and extensions that may fail to build.

There are three kinds. `pgas_transports._native` is C. A `.pyx` holds primitives, whose Python form
is the `.py` beside it. A `.py` with only a `.pxd` beside it is compiled as it is, with those types.
"""

import os
import re
from glob import glob
from pathlib import Path

import numpy
from Cython.Build import Dependencies, cythonize
from setuptools import Extension, find_packages, setup

NATIVE = "transports/pgas_transports/native"
SHARED = "pgas_transports._cython"
"""Holds the part of Cython's runtime that each module would otherwise compile for itself."""
CORES = len(os.sched_getaffinity(0))

# Cython's own pattern never matches, so it misses that `from package cimport module` depends on the
# module's .pxd, and would keep, or take from its cache, C that has the old layout of a class.
Dependencies.dependency_after_from_regex = re.compile(r"\(([\w\s,]*)\)|([\w ,]+)")


def extension(name: str, sources: list[str]) -> Extension:
    return Extension(
        name,
        sources,
        depends=sorted(glob(f"{NATIVE}/*.h")),
        include_dirs=[NATIVE, numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=[
            "-O2",
            "-g0",
            "-fno-plt",
            "-Wno-array-bounds",
            "-Wno-unused-function",
            "-fvisibility=hidden",
        ],
        optional=True,  # Without a compiler, pgas still runs, over TCP.
    )


def compiled() -> list[Extension]:
    modules = [extension(SHARED, [])]
    for root in ("pgas", "transports/pgas_transports"):
        for types in sorted(Path(root).rglob("*.pxd")):
            primitives = types.with_suffix(".pyx")
            source = primitives if primitives.exists() else types.with_suffix(".py")
            if source.stem != "__init__":
                name = ".".join(source.with_suffix("").relative_to(Path(root).parent).parts)
                modules.append(extension(name, [str(source)]))
    found: list[Extension] = cythonize(
        modules,
        build_dir="build/cython",
        include_path=[".", "transports"],
        shared_utility_qualified_name=SHARED,
        nthreads=CORES,
        quiet=True,
        cache=os.environ.get("CYTHON_CACHE_DIR"),
        # Annotations are for mypy: as C types, they would refuse arguments before our checks do.
        compiler_directives={
            "language_level": 3,
            "annotation_typing": False,
            "auto_pickle": False,
            "nonecheck": True,
        },
    )
    for module in found:
        module.optional = True  # `cythonize` does not pass it on.
    return found


if __name__ == "__main__":  # `cythonize` may start processes that import this file.
    setup(
        packages=find_packages(include=["pgas", "pgas.*"]) + find_packages("transports"),
        package_dir={"pgas": "pgas", "pgas_transports": "transports/pgas_transports"},
        ext_modules=[
            extension("pgas_transports._native", sorted(glob(f"{NATIVE}/*.c"))),
            *compiled(),
        ],
        options={"build_ext": {"parallel": CORES}},
    )
