"""One rank of Open MPI."""

from mpi4py import MPI

from lab.benchmark.peers.collectives import Group, run_rounds

if __name__ == "__main__":
    world = MPI.COMM_WORLD
    run_rounds(
        Group(
            rank=world.rank,
            ranks=world.size,
            barrier=world.Barrier,
            broadcast=world.Bcast,
            allreduce=lambda values: world.Allreduce(MPI.IN_PLACE, values),
        )
    )
