# SPDX-License-Identifier: GPL-2.0
# Turns the lines of bench/guest/latency into a table.

BEGIN { print kernel ": added to the file, fork and pipe loops" }

$1 == "none" { base[$2] = $3; next }

$2 == "file" { printf "%-16s", $1 }

{ printf " %5.1f%%%s", 100 * ($3 / base[$2] - 1), $2 == "pipe" ? "\n" : "" }
