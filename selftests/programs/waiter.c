// SPDX-License-Identifier: GPL-2.0
/* Threads that wait in user space for known causes. See usage(). */

#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "clock.h"

/* Asking for its frame's address gives a function a frame pointer, and rules out a tail call. */
#define KEEP_FRAME() asm volatile("" : : "r"(__builtin_frame_address(0)) : "memory")
#define FRAMED __attribute__((noinline))

pthread_mutex_t apple_mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t pear_mutex = PTHREAD_MUTEX_INITIALIZER;

/* syscall() leaves the frame pointer alone, which other functions of the C library may not. */
FRAMED void nap_inner(long milliseconds)
{
	struct timespec length = { milliseconds / 1000, milliseconds % 1000 * 1000000 };

	syscall(SYS_nanosleep, &length, NULL);
	KEEP_FRAME();
}

FRAMED void nap_middle(long milliseconds)
{
	nap_inner(milliseconds);
	KEEP_FRAME();
}

FRAMED void nap_outer(long milliseconds)
{
	nap_middle(milliseconds);
	KEEP_FRAME();
}

static pid_t locker;

static void *lock_and_unlock(void *mutex)
{
	__atomic_store_n(&locker, gettid(), __ATOMIC_SEQ_CST);
	pthread_mutex_lock(mutex);
	pthread_mutex_unlock(mutex);
	return NULL;
}

static int is_asleep(pid_t tid)
{
	char path[64], state = 0;
	FILE *file;

	sprintf(path, "/proc/self/task/%d/stat", tid);
	file = fopen(path, "r");
	if (!file || fscanf(file, "%*d %*s %c", &state) != 1 || fclose(file))
		err(1, "%s", path);
	return state == 'S';
}

static pthread_t start_locker(pthread_mutex_t *mutex)
{
	pthread_t thread;
	pid_t tid;

	pthread_mutex_lock(mutex);
	locker = 0;
	if (pthread_create(&thread, NULL, lock_and_unlock, mutex))
		errx(1, "cannot start a thread");
	while (!(tid = __atomic_load_n(&locker, __ATOMIC_SEQ_CST)) || !is_asleep(tid))
		sched_yield();
	return thread;
}

static void hold_mutexes(long milliseconds)
{
	pthread_t apple = start_locker(&apple_mutex), pear = start_locker(&pear_mutex);

	nap_outer(milliseconds);
	pthread_mutex_unlock(&apple_mutex);
	pthread_join(apple, NULL);
	nap_outer(milliseconds);
	pthread_mutex_unlock(&pear_mutex);
	pthread_join(pear, NULL);
}

static long long hogged;

static void *hog(void *milliseconds)
{
	long long start;

	prctl(PR_SET_NAME, "hog");
	start = now();
	while (now() - start < (long)milliseconds * 1000000)
		;
	hogged = now() - start;
	return NULL;
}

static void starve(long milliseconds)
{
	pthread_attr_t attributes;
	pthread_t thread;
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(0, &one);
	/* Both are real-time threads, so the hog runs to its end before this one can go on. */
	if (sched_setaffinity(0, sizeof(one), &one) ||
	    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }))
		err(1, "cannot become a real-time thread of CPU 0");
	pthread_attr_init(&attributes);
	if (pthread_create(&thread, &attributes, hog, (void *)milliseconds))
		errx(1, "cannot start a thread");
	while (!__atomic_load_n(&hogged, __ATOMIC_SEQ_CST))
		sched_yield();
	printf("%lld\n", hogged);
}

static void usage(void)
{
	errx(2, "usage: waiter mutexes MS  hold up a thread at apple_mutex for MS, and one at pear_mutex for 2 MS\n"
		"       waiter starve MS   let the thread hog have the CPU for MS; print its nanoseconds");
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "mutexes"))
		hold_mutexes(atol(argv[2]));
	else if (argc == 3 && !strcmp(argv[1], "starve"))
		starve(atol(argv[2]));
	else
		usage();
	return 0;
}
