# SPDX-License-Identifier: GPL-2.0
# Turns the lines of bench/guest/record into a table.

{ sum[$1, $2, $3] += $4; count[$1, $2, $3]++ }

function mean(mode, loop, pass) { return sum[mode, loop, pass] / count[mode, loop, pass] }

function percent(mode, loop, pass) { return 100 * (mean(mode, loop, pass) / mean("off", loop, "later") - 1) }

function row(loop, pass,    peer, ours, floor, target) {
	peer = percent("c", loop, pass)
	ours = percent("record", loop, pass)
	floor = percent("floor", loop, pass)
	if (pass == "first")
		target = x86 ? peer / 2 : ""
	else
		target = x86 ? (peer / 4 < 35 ? peer / 4 : 35) : peer / 3
	printf "%-32s %+8.1f%% %+8.1f%% %+11.1f%% %+8.1f%%   %s\n",
		sprintf("%s, %s (%.0f off)", loop, pass, mean("off", loop, "later")), peer, ours, floor,
		percent("floor0", loop, pass),
		target == "" ? "" : sprintf("%s %+.1f%%", ours <= target && floor <= target ? "meets" : "MISSES", target)
}

END {
	printf "%-32s %9s %9s %12s %9s   %s\n", "Instructions on " kernel, "C tracer", "record", "--floor 2048",
		"--floor 0", "target"
	split("file fork pipe", loops)
	for (i = 1; i <= 3; i++) row(loops[i], "later")
	for (i = 1; i <= 3; i++) row(loops[i], "first")

	printf "\n%-32s %9s %12s %12s   %s\n", "--through", "C tracer", "a module", "shmem_*", "target"
	for (i = 1; i <= 3; i++) {
		peer = percent("c", loops[i], "later")
		idle = percent("idle", loops[i], "later")
		busy = percent("busy", loops[i], "later")
		printf "%-32s %+8.1f%% %+11.1f%% %+11.1f%%   %s\n", loops[i] ", later", peer, idle, busy,
			idle < peer && busy < peer ? "meets it" : "MISSES it"
	}
}
