/* mpi_io FILE: the ranks write interleaved blocks, first each by itself and then collectively, and read them
 * back. */
#include <mpi.h>

#include "check.h"

#define BLOCKS 200
#define BLOCK_INTS 25
#define INTS (BLOCKS * BLOCK_INTS)

#define MPI_OK(call) CHECK((call) == MPI_SUCCESS)

static int rank, ranks;

/* The file is to hold the integers from 0. This makes the half that starts at `first` show one rank's blocks.
 */
static void
view_blocks_of(MPI_File file, int owner, int first, int numbers[INTS])
{
	MPI_Datatype strided;

	MPI_OK(MPI_Type_vector(BLOCKS, BLOCK_INTS, ranks * BLOCK_INTS, MPI_INT, &strided));
	MPI_OK(MPI_Type_commit(&strided));
	first += owner * BLOCK_INTS;
	MPI_OK(MPI_File_set_view(file, first * sizeof(int), MPI_INT, strided, "native", MPI_INFO_NULL));
	MPI_OK(MPI_Type_free(&strided));
	for (int i = 0; i < INTS; i++) {
		numbers[i] = first + i / BLOCK_INTS * ranks * BLOCK_INTS + i % BLOCK_INTS;
	}
}

int
main(int count, char **words)
{
	static int numbers[INTS], back[INTS];
	MPI_File file;

	MPI_OK(MPI_Init(&count, &words));
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_OK(MPI_File_open(MPI_COMM_WORLD, words[1], MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL,
			     &file));

	view_blocks_of(file, rank, 0, numbers);
	MPI_OK(MPI_File_write(file, numbers, INTS, MPI_INT, MPI_STATUS_IGNORE));
	view_blocks_of(file, rank, ranks * INTS, numbers);
	MPI_OK(MPI_File_write_all(file, numbers, INTS, MPI_INT, MPI_STATUS_IGNORE));
	MPI_OK(MPI_File_sync(file));
	MPI_OK(MPI_Barrier(MPI_COMM_WORLD));

	view_blocks_of(file, (rank + 1) % ranks, 0, numbers);
	MPI_OK(MPI_File_read_all(file, back, INTS, MPI_INT, MPI_STATUS_IGNORE));
	CHECK(memcmp(numbers, back, sizeof(back)) == 0);
	view_blocks_of(file, (rank + 1) % ranks, ranks * INTS, numbers);
	MPI_OK(MPI_File_read(file, back, INTS, MPI_INT, MPI_STATUS_IGNORE));
	CHECK(memcmp(numbers, back, sizeof(back)) == 0);

	MPI_OK(MPI_File_close(&file));
	return MPI_Finalize();
}
