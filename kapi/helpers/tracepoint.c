// SPDX-License-Identifier: GPL-2.0

#include <linux/tracepoint.h>

void rst_tracepoint_synchronize(void)
{
	tracepoint_synchronize_unregister();
}
