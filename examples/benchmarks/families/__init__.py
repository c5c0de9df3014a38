"""The rows. Each file here is a family, and is found by being here: a new one needs no other edit.

A *form* is an async generator. It prepares its data, says what result it expects, and yields the
side named `pgas` and then its peers, of which the quickest counts. `forms.form` makes a row of it
for each combination of its axes:

    @form("reduce_all of {size}", size=SIZES)
    async def reduce_all(bench: Bench, size: int) -> Sides:
        data, out = np.ones(size // 8), np.empty(size // 8)
        bench.expected = 2 * data
        yield on_all("pgas", lambda: pgas.reduce_all(data))
        yield on_all("Allreduce", lambda: comm.Allreduce(data, out), read=lambda: out)

- Each side is checked once, before it is timed. Give each its own `out`, or the check cannot fail.
- Without MPI a form is stopped at its first `yield`, so it may use `comm` and `MPI` only after it.
- For peers other than mpi4py pass `Job(mpi=False)`, and import them inside the form. With
  `Job(ranks=0, mpi=False)` it runs outside any job, and can start a pool or a job of its own.
- `bench.cleanup` is an exit stack that unwinds after the row. Use small sizes if `bench.quick`.
- A plain `async def` is a form that measures for itself, into `bench.figures` or `bench.times`.
- A family is in the `wide` section, which is the default and makes the geometric means, unless it
  sets `SECTION` to a name of its own.
"""
