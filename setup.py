"""What pyproject.toml cannot say: two source roots, and extensions that need a compiler.

There are three kinds. `pgas_transports._native` is C. A `.pyx` holds primitives, whose Python form
is the `.py` beside it. A `.py` with only a `.pxd` beside it is compiled as it is, with those types.
"""

import hashlib
import os
import shutil
from glob import glob
from pathlib import Path

import Cython
import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

ROOTS = ["pgas", "transports/pgas_transports"]
NATIVE = "transports/pgas_transports/native"
HEADERS = [NATIVE, "pgas/_raw"]
SHARED = "pgas_transports._cython"
"""Holds the part of Cython's runtime that each module would otherwise compile for itself."""
CORES = len(os.sched_getaffinity(0))
GENERATED = Path("build/cython")


def extension(name: str, sources: list[str]) -> Extension:
    return Extension(
        name,
        sources,
        depends=sorted(header for folder in HEADERS for header in glob(f"{folder}/*.h")),
        include_dirs=[*HEADERS, numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=[
            "-O2",
            "-g0",
            "-fno-plt",
            "-Wno-array-bounds",
            "-Wno-unused-function",
            "-fvisibility=hidden",
        ],
    )


def drop_stale_c() -> str:
    """Returns a digest of all the declarations that C is made from, and removes C made from others.

    Cython misses some changes to a `.pxd`, and all to numpy's. It would keep C, or take it from
    its cache, that has the old layout of a class.
    """
    digest = hashlib.sha256(f"{Cython.__version__} {numpy.__version__}".encode())
    for root in ROOTS:
        for types in sorted(Path(root).rglob("*.pxd")):
            digest.update(types.read_bytes())
    stamp = GENERATED / digest.hexdigest()
    if not stamp.exists():
        shutil.rmtree(GENERATED, ignore_errors=True)
        GENERATED.mkdir(parents=True)
        stamp.touch()
    return stamp.name


def compiled() -> list[Extension]:
    declarations, cache = drop_stale_c(), os.environ.get("CYTHON_CACHE_DIR")
    modules = [extension(SHARED, [])]
    for root in ROOTS:
        for types in sorted(Path(root).rglob("*.pxd")):
            primitives = types.with_suffix(".pyx")
            source = primitives if primitives.exists() else types.with_suffix(".py")
            if source.stem != "__init__":
                name = ".".join(source.with_suffix("").relative_to(Path(root).parent).parts)
                modules.append(extension(name, [str(source)]))
    found: list[Extension] = cythonize(
        modules,
        build_dir=str(GENERATED),
        include_path=[".", "transports"],
        shared_utility_qualified_name=SHARED,
        nthreads=CORES,
        quiet=True,
        cache=cache and f"{cache}/{declarations}",
        # Annotations are for mypy: as C types, they would refuse arguments before our checks do.
        compiler_directives={
            "language_level": 3,
            "annotation_typing": False,
            "auto_pickle": False,
        },
    )
    return found


class BuildAllOrNone(build_ext):
    """Without a compiler pgas still runs, over TCP. But compiled modules need one another."""

    def build_extensions(self) -> None:
        try:
            self.build_extension(self.extensions[0])
        except (CCompilerError, ExecError, PlatformError) as error:
            self.warn(f"pgas will be interpreted, since C cannot be compiled here: {error}")
            self.extensions = []
        self.parallel = CORES  # Given as an option, it would be reset by an editable install.
        super().build_extensions()


if __name__ == "__main__":  # `cythonize` may start processes that import this file.
    setup(
        packages=find_packages(include=["pgas", "pgas.*"]) + find_packages("transports"),
        package_dir={"pgas": "pgas", "pgas_transports": "transports/pgas_transports"},
        ext_modules=[
            extension("pgas_transports._native", sorted(glob(f"{NATIVE}/*.c"))),
            *compiled(),
        ],
        cmdclass={"build_ext": BuildAllOrNone},
    )
