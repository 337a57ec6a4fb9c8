/* static_copy FROM TO: a program that no preload can reach. */
#include <stdio.h>

int
main(int argc, char **argv)
{
	FILE *from = argc == 3 ? fopen(argv[1], "r") : NULL;
	FILE *to = from != NULL ? fopen(argv[2], "w") : NULL;

	for (int byte; to != NULL && (byte = getc(from)) != EOF;) {
		putc(byte, to);
	}
	if (to == NULL || ferror(from) || fclose(to) != 0) {
		perror("static_copy");
		return 1;
	}
	return 0;
}
