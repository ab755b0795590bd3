// SPDX-License-Identifier: GPL-2.0
/* usage: without root|admin|ptrace|syslog COMMAND... Runs COMMAND without that privilege. */

#include <err.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define NOBODY 65534

static int give_up(const char *privilege)
{
	if (!strcmp(privilege, "root"))
		return setgid(NOBODY) || setuid(NOBODY);
	if (!strcmp(privilege, "admin"))
		return prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN);
	if (!strcmp(privilege, "ptrace"))
		return prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE);
	if (!strcmp(privilege, "syslog"))
		return prctl(PR_CAPBSET_DROP, CAP_SYSLOG);
	errx(2, "unknown privilege %s", privilege);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: without root|admin|ptrace|syslog COMMAND...");
	if (give_up(argv[1]))
		err(2, "%s", argv[1]);
	execvp(argv[2], argv + 2);
	err(2, "%s", argv[2]);
}
