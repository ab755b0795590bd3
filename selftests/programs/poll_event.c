// SPDX-License-Identifier: GPL-2.0
/* usage: poll_event FILE MILLISECONDS. Reads FILE, waits for POLLPRI, and reads it again. */

#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void show(int fd)
{
	char text[64];
	ssize_t length = pread(fd, text, sizeof(text), 0);

	if (length < 0)
		err(2, "read");
	printf("%.*s", (int)length, text);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	struct pollfd file = { .events = POLLPRI };

	if (argc != 3)
		errx(2, "usage: poll_event FILE MILLISECONDS");
	file.fd = open(argv[1], O_RDONLY);
	if (file.fd < 0)
		err(2, "%s", argv[1]);

	show(file.fd);
	if (poll(&file, 1, atoi(argv[2])) != 1)
		errx(1, "no event");
	show(file.fd);
	return 0;
}
