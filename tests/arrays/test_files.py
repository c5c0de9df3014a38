"""`save` and `load`, against numpy's own files."""

import errno
import os
import resource
import signal
import tempfile
import tracemalloc
import warnings
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from dist_arrays import assert_same, drawn, everywhere, holding, layouts, numbered
from numpy_cases import DTYPES, noise, same_values

import pgas
from pgas import DistArray


@asynccontextmanager
async def shared_folder():
    with tempfile.TemporaryDirectory() as own:
        yield Path(await pgas.broadcast(own))
        await pgas.barrier()


async def by_first(function, *args):
    await pgas.barrier()
    if pgas.rank_me() == 0:
        function(*args)
    await pgas.barrier()


@pytest.mark.spmd(ranks=4, **everywhere)
async def test_any_layout_saves_what_numpy_saves_and_loads_either_order():
    wide = {"shape": (3, 20_001), "grid": (2, 2), "halo": 1}  # Each writes runs of its own block.
    tall = {"shape": (20_001, 3), "grid": (2, 2)}
    async with shared_folder() as folder:
        ours, theirs = folder / "ours.npy", folder / "theirs.npy"
        for layout in [wide, tall, *await drawn(layouts(4), 12)]:
            whole = numbered(layout.pop("shape"))
            a = await holding(whole, **layout)
            await a.save(ours)
            assert_same(np.load(ours), whole, layout)
            await by_first(np.save, theirs, np.asfortranarray(whole))
            for path in ours, theirs:
                b = await DistArray.load(path, **layout)
                assert_same(b.local(), a.local(), layout)
                assert np.count_nonzero(b.local(halo=True)) == b.local().size
                await b.free()
            await a.free()
        assert sorted(os.listdir(folder)) == ["ours.npy", "theirs.npy"]


@pytest.mark.spmd(ranks=3)
async def test_every_dtype_and_header_version():
    warnings.filterwarnings("ignore", "Stored array in format 3.0")
    async with shared_folder() as folder:
        path = folder / "a.npy"
        for dtype in *DTYPES, np.dtype([("温度", ">f4"), ("at", "m8[s]")]):
            whole = noise(np.random.default_rng(1), (4, 5), dtype, "fortran")
            await by_first(np.save, path, whole)
            a = await DistArray.load(str(path))
            assert same_values(a.local(), whole[a.region()])
            await a.save(path)
            assert same_values(np.load(path), whole)
            await a.free()


@pytest.mark.spmd(ranks=2)
async def test_records_of_many_fields_load_again():
    a = await DistArray.from_local(np.ones(3, [(f"column_{i}", "f8") for i in range(600)]))
    async with shared_folder() as folder:
        await a.save(folder / "wide.npy")
        assert_same((await DistArray.load(folder / "wide.npy")).local(), a.local(), "wide")


@pytest.mark.spmd(ranks=2)
async def test_a_file_that_cannot_be_loaded_is_an_error_on_every_member():
    def make(folder):
        np.save(folder / "pickled.npy", np.array([{}, None]))
        np.save(folder / "scalar.npy", 3)
        np.savez(folder / "zipped.npz", np.ones(3))
        np.save(folder / "good.npy", np.ones(100))
        for name, length in ("cut", -1), ("headless", 20), ("empty", 0):
            (folder / f"{name}.npy").write_bytes((folder / "good.npy").read_bytes()[:length])
        for name, old, new in ("unclosed", b"}", b" "), ("negative", b"(100", b"(-99"):
            (folder / f"{name}.npy").write_bytes(
                (folder / "good.npy").read_bytes().replace(old, new)
            )

    async with shared_folder() as folder:
        await by_first(make, folder)
        for name in (
            "pickled.npy",
            "scalar.npy",
            "zipped.npz",
            "cut.npy",
            "headless.npy",
            "empty.npy",
            "unclosed.npy",
            "negative.npy",
        ):
            with pytest.raises(ValueError, match=name):
                await DistArray.load(folder / name)
        with pytest.raises(FileNotFoundError, match="absent"):
            await DistArray.load(folder / ("absent.npy" if pgas.rank_me() else "good.npy"))
        assert await (await DistArray.load(folder / "good.npy")).reduce() == 100


@pytest.mark.spmd(ranks=2)
async def test_a_save_that_fails_leaves_the_old_file_and_nothing_else():
    a = await holding(numbered((4000,)))
    async with shared_folder() as folder:
        path = folder / "a.npy"
        await by_first(path.write_text, "old")
        for wrong, error in (
            (folder, IsADirectoryError),
            (f"{folder}/new/", IsADirectoryError),
            (folder / "no/a.npy", FileNotFoundError),
        ):
            with pytest.raises(error, match=str(wrong)):
                await a.save(wrong)
        with pytest.raises(pgas.CollectiveMismatch, match="path"):
            await a.save(folder / f"{pgas.rank_me()}.npy")

        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
        for full in range(2):  # There is no room to create it; then none for rank 1's half.
            try:
                if pgas.rank_me() == full:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
                with pytest.raises(OSError, match=r"a\.npy") as caught:
                    await a.save(path)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            assert caught.value.errno == errno.EFBIG
            assert (os.listdir(folder), path.read_text()) == (["a.npy"], "old")


@pytest.mark.spmd(ranks=2)
async def test_save_follows_a_link_and_keeps_the_permissions():
    a = await holding(numbered((4,)))
    async with shared_folder() as folder:
        await by_first((folder / "real").touch, 0o600)
        await by_first((folder / "link").symlink_to, "real")
        await a.save(folder / "link")
        assert np.load(folder / "real").tolist() == [1, 2, 3, 4]
        assert (folder / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.spmd(ranks=2, **everywhere)
async def test_whole_array_calls_make_no_copy_of_a_block():
    whole = numbered((2048, 1024))
    a, b = await holding(whole, halo=1), await DistArray.allocate(whole.shape, float, grid=(1, 2))
    async with shared_folder() as folder:
        with (
            patch("pgas._arrays.files._CHUNK", 1 << 18),
            patch("pgas._arrays.array._CHUNK", 1 << 18),
        ):
            tracemalloc.start()
            await a.redistribute(out=b)
            await b.save(folder / "b.npy")
            c = await DistArray.load(folder / "b.npy", halo=1)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    assert peak < a.local().nbytes / 3
    assert_same(c.local(), a.local().astype(float))
    for array in a, b, c:
        await array.free()
