// SPDX-License-Identifier: GPL-2.0
/* usage: loop file|fork|pipe ROUNDS. Prints the nanoseconds that one round takes. */

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"

static char page[4096];
static int there[2], back[2];

static void file_round(void)
{
	int fd = open("/tmp/loop", O_CREAT | O_RDWR, 0600);

	if (write(fd, page, sizeof(page)) != sizeof(page) ||
	    pread(fd, page, sizeof(page), 0) != sizeof(page) || close(fd) || unlink("/tmp/loop"))
		err(1, "/tmp/loop");
}

static void fork_round(void)
{
	pid_t child = fork();

	if (child == 0)
		_exit(0);
	if (child < 0 || waitpid(child, NULL, 0) != child)
		err(1, "fork");
}

static void pipe_round(void)
{
	if (write(there[1], page, 1) != 1 || read(back[0], page, 1) != 1)
		err(1, "pipe");
}

static void start_partner(void)
{
	if (pipe(there) || pipe(back))
		err(1, "pipe");
	if (fork())
		return;
	close(there[1]);
	while (read(there[0], page, 1) == 1 && write(back[1], page, 1) == 1)
		;
	_exit(0);
}

int main(int argc, char **argv)
{
	int rounds = argc == 3 ? atoi(argv[2]) : 0;
	void (*round)(void) = NULL;
	long long start;

	if (rounds > 0 && !strcmp(argv[1], "file"))
		round = file_round;
	if (rounds > 0 && !strcmp(argv[1], "fork"))
		round = fork_round;
	if (rounds > 0 && !strcmp(argv[1], "pipe"))
		round = pipe_round;
	if (!round)
		errx(2, "usage: loop file|fork|pipe ROUNDS");
	if (round == pipe_round)
		start_partner();

	for (int i = 0; i < rounds / 10; i++)
		round();
	start = now();
	for (int i = 0; i < rounds; i++)
		round();
	printf("%lld\n", (now() - start) / rounds);
	return 0;
}
