"""What pyproject.toml cannot say: two source roots, and C that may fail to build."""

from glob import glob

import numpy
from setuptools import Extension, find_packages, setup

NATIVE = "transports/pgas_transports/native"


def extension(name: str, folder: str) -> Extension:
    return Extension(
        name,
        sources=sorted(glob(f"{folder}/*.c")),
        depends=sorted({*glob(f"{folder}/*.h"), *glob(f"{NATIVE}/*.h")}),
        include_dirs=[NATIVE, numpy.get_include()],
        extra_compile_args=["-std=c11", "-O3", "-Wall", "-fvisibility=hidden"],
        optional=True,  # Without a compiler, pgas still runs, over TCP.
    )


setup(
    packages=find_packages(include=["pgas", "pgas.*"]) + find_packages("transports"),
    package_dir={"pgas": "pgas", "pgas_transports": "transports/pgas_transports"},
    ext_modules=[
        extension("pgas_transports._native", NATIVE),
        extension("pgas._fastpath._native", "pgas/_fastpath"),
    ],
)
