#include "data/data.h"

#include <stdlib.h>

struct data *
data_create(struct store *store, struct cluster *cluster)
{
	struct data *data = malloc(sizeof(*data));

	if (data != NULL) {
		*data = (struct data){.store = store, .cluster = cluster};
	}
	return data;
}

void
data_destroy(struct data *data)
{
	free(data);
}
