# SPDX-License-Identifier: GPL-2.0
# Turns the lines of bench/guest/filter into a table.

BEGIN { printf "%-28s %10s %10s %7s   %s\n", "Filters on " kernel, "C tracer", "module", "ratio", "target" }

{
	peer = $1; ours = $2; target = $3
	sub(/^[0-9]+ [0-9]+ [0-9]+ /, "")
	printf "%-28s %8.3f s %8.3f s %7.2f   %s %d\n", $0, peer / 1e9, ours / 1e9, peer / ours,
		(peer >= target * ours ? "meets" : "MISSES"), target
}
