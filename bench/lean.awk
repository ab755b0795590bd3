# SPDX-License-Identifier: GPL-2.0
# Turns the lines of bench/guest/lean into a table.

{ sum[$1, $2] += $3; count[$1, $2]++ }

function mean(mode, measure) { return sum[mode, measure] / count[mode, measure] }

function percent(mode, measure) { return 100 * (mean(mode, measure) / mean("off", measure) - 1) }

function row(name, peer, ours, is_met, target) {
	printf "%-40s %10s %10s   %s %s\n", name, peer, ours, is_met ? "meets" : "MISSES", target
}

function cost(name, measure, target) {
	target *= x86 ? 1 : 2
	row(sprintf("%s (%.0f off)", name, mean("off", measure)), sprintf("%+.1f%%", percent("c", measure)),
		sprintf("%+.1f%%", percent("lean", measure)), percent("lean", measure) <= target, "+" target "%")
}

function seconds(mode, measure) { return sprintf("%.3f s", mean(mode, measure) / 1e9) }

END {
	printf "%-40s %10s %10s   %s\n", "Instructions on " kernel, "C tracer", "--lean", "target"
	split("file fork pipe", loops)
	for (i = 1; i <= 3; i++) cost(loops[i], loops[i], 2)
	cost("unseen workload", "workload", 5)
	row("learning, to unhook " mean("lean", "unhooked") " functions", "", seconds("lean", "learning"),
		mean("lean", "learning") <= 2e9, "2 s")

	resident = mean("lean", "resident") / 1024
	in_kernel = (mean("lean", "kernel_memory") - mean("off", "kernel_memory")) / 1024
	row(sprintf("idle watch, %.1f MiB of it in the kernel", in_kernel), "",
		sprintf("%.1f MiB", resident + in_kernel), resident + in_kernel < 20, "20 MiB")
}
