"""The peers of `pgas_cases`, in mpi4py."""
