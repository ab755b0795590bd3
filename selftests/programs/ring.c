// SPDX-License-Identifier: GPL-2.0
/*
 * usage: ring THREADS|mixed HAND_OVERS [FILE]
 *
 * Threads hand a byte round a ring of pipes. Prints the nanoseconds, the voluntary switches and all
 * the switches that this takes. FILE is reset just before, and copied to the output just after.
 * "mixed" is two threads, one of which reads an eventfd, so that one system call has two backtraces.
 */

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "clock.h"

#define MAX_THREADS 1000

static int pipes[MAX_THREADS][2];
static long threads;
static size_t token_size = 1;

static void take(long index)
{
	eventfd_t token;

	if (read(pipes[index][0], &token, token_size) <= 0)
		err(1, "read");
}

static void give(long index)
{
	if (write(pipes[(index + 1) % threads][1], &(eventfd_t){ 1 }, token_size) <= 0)
		err(1, "write");
}

static void *pass_on(void *index)
{
	for (;;) {
		take((long)index);
		give((long)index);
	}
	return NULL;
}

static void start_ring(void)
{
	struct rlimit files = { 3 * MAX_THREADS, 3 * MAX_THREADS };
	pthread_attr_t attributes;
	pthread_t thread;

	/* Otherwise a varying share of the hand-overs would be preemptions, and not sleeps. */
	if (sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){}))
		err(1, "sched_setscheduler");
	if (setrlimit(RLIMIT_NOFILE, &files))
		err(1, "setrlimit");
	for (long i = 0; i < threads; i++) {
		if (pipe(pipes[i]))
			err(1, "pipe");
	}
	if (token_size != 1 && (pipes[0][0] = pipes[0][1] = eventfd(0, 0)) < 0)
		err(1, "eventfd");
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
	for (long i = 1; i < threads; i++) {
		if (pthread_create(&thread, &attributes, pass_on, (void *)i))
			errx(1, "cannot start a thread");
	}
}

static void circle(long hand_overs)
{
	for (long i = 0; i < hand_overs / threads; i++) {
		give(0);
		take(0);
	}
}

int main(int argc, char **argv)
{
	static char text[1 << 20];
	struct rusage before, after;
	long long elapsed;
	long voluntary;
	ssize_t length;
	int file;

	threads = argc > 2 ? atol(argv[1]) : 0;
	if (argc > 2 && !strcmp(argv[1], "mixed")) {
		threads = 2;
		token_size = sizeof(eventfd_t);
	}
	if (threads < 2 || threads > MAX_THREADS)
		errx(2, "usage: ring THREADS|mixed HAND_OVERS [FILE]");
	start_ring();
	circle(3 * threads);

	file = open(argc > 3 ? argv[3] : "/dev/null", O_RDWR);
	if (write(file, "0", 1) != 1)
		err(1, "cannot reset the file");
	getrusage(RUSAGE_SELF, &before);
	elapsed = now();
	circle(atol(argv[2]));
	elapsed = now() - elapsed;
	getrusage(RUSAGE_SELF, &after);
	length = pread(file, text, sizeof(text), 0);
	if (length < 0)
		err(1, "cannot read the file");

	voluntary = after.ru_nvcsw - before.ru_nvcsw;
	printf("%lld %ld %ld\n%.*s", elapsed, voluntary,
	       voluntary + after.ru_nivcsw - before.ru_nivcsw, (int)length, text);
	return 0;
}
