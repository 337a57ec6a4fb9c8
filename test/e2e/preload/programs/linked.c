/* A program that links libbbio.so has both bbio.h and the mount. */
#include <unistd.h>

#include "bbio.h"
#include "check.h"

int
main(void)
{
	struct bbio_options options;
	struct bbio_message why;
	struct bbio_file file;
	struct bbio *client;
	char text[8] = {0};

	OK(bbio_options_init(&options, &why));
	CHECK((client = bbio_create(&options)));
	OK(bbio_open(client, BBIO_PATH("/linked"), O_CREAT | O_WRONLY, 0600, &file, NULL));
	CHECK(bbio_pwrite(client, &file, "hello", 5, 0) == 5);
	bbio_destroy(client);
	CHECK(read(OK(open("/bb/linked", O_RDONLY)), text, 7) == 5 && strcmp(text, "hello") == 0);
	return 0;
}
