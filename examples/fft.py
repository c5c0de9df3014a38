"""A 3-D Fourier transform, on pencils.

A rank can transform an axis only if it holds whole lines along it. So the cube is cut along the
other two, and is redistributed before each new axis.

    pgas-run -n 4 examples/fft.py
"""

from typing import Any

import numpy as np
from common import Parser, check, heading, say
from numpy.typing import NDArray

import pgas
from pgas import DistArray


def field(size: int, region: tuple[slice, ...]) -> NDArray[Any]:
    """Part of a cube that holds a plane wave and a lopsided bump."""
    x, y, z = np.ix_(*(np.arange(size)[side] / size for side in region))
    bump = np.exp(-20 * (x - 0.3) ** 2 - 40 * (y - 0.5) ** 2 - 60 * (z - 0.6) ** 2)
    cube: NDArray[Any] = np.exp(2j * np.pi * (x + 2 * y + 3 * z)) + bump
    return cube


async def transform(pencils: list[DistArray]) -> None:
    """From the first of `pencils` into the last. `pencils[k]` is whole along axis `k`."""
    for axis, cube in enumerate(pencils):
        if axis:
            await pencils[axis - 1].redistribute(out=cube)
        cube.local()[...] = np.fft.fft(cube.local(), axis=axis)


async def main() -> None:
    parser = Parser(__doc__)
    parser.add_number("--size", 64, "cells on a side", least=1)
    size = parser.parse_args().size
    heading(f"fft: {size} x {size} x {size} cells")

    grids = (1, -1, -1), (-1, 1, -1), (-1, -1, 1)
    pencils = [await DistArray.allocate((size,) * 3, complex, grid=grid) for grid in grids]
    signal, _, spectrum = pencils
    signal.local()[...] = field(size, signal.region())
    await transform(pencils)

    expected = np.fft.fftn(field(size, np.s_[:, :, :]))[spectrum.region()]
    error = await pgas.reduce_all(abs(spectrum.local() - expected).max(initial=0), max)
    wave = await pgas.rget(spectrum[1 % size, 2 % size, 3 % size])
    say(f"amplitude at (1, 2, 3): {abs(wave) / spectrum.size:.6f}")
    for cube in pencils:
        await cube.free()
    check(error < 1e-12 * size**3, "the transform equals numpy's fftn")


if __name__ == "__main__":
    pgas.run(main)
