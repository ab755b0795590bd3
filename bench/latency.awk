# SPDX-License-Identifier: GPL-2.0
# Turns the lines of bench/guest/latency into a table.

$1 == "none" {
	split($0, base)
	print kernel ": added to the file, fork and pipe loops"
	next
}

{
	printf "%-16s", $1
	for (i = 2; i <= 4; i++) printf " %5.1f%%", 100 * ($i / base[i] - 1)
	print ""
}
