# SPDX-License-Identifier: GPL-2.0
# usage: awk -f compiler.awk STACK_USAGE TABLES. Fails if a row's size is not its function's.

function plain(name) {
	sub(/.*:/, "", name)
	sub(/[.+].*/, "", name)
	return name
}

# Static functions share names, so a name can have several sizes.
FNR == NR {
	name = plain($1)
	if ($3 == "static")
		fixed[name, $2] = 1
	else if ($3 == "aligns")
		slack[name] = 8
	else if ($3 == "dynamic")
		varying[name] = 1e9
	else if ($2 > varying[name])
		varying[name] = $2
	if ($2 >= largest[name])
		largest[name] = $2
	next
}

/^ *[0-9]+\)/ {
	name = plain($4)
	# x86 counts an interrupt's last four registers to the function that it stopped.
	interrupted = callee ~ /^(asm_(sysvec|common|exc)_|el1h_64_)/
	callee = name
	rows++
	unnamed += name == "[unknown]"
	# Row 0 has no frame yet, and the last row holds all up to the stack's top.
	if ($1 == "0)" || $2 == $3 || !(name in largest) || seen[$4, $3]++)
		next
	sites++
	padded = (name, $3 - slack[name]) in fixed || (name, $3 + slack[name]) in fixed
	if (!((name, $3) in fixed || padded || $3 <= varying[name] || interrupted && $3 <= largest[name] + 40)) {
		print $4 " has " $3 " bytes, and the compiler says " largest[name]
		wrong++
	}
}

END {
	printf "note: %d call sites, %d wrong; %d of %d rows have no name\n", sites, wrong, unnamed, rows
	exit wrong || sites < 100 || unnamed * 20 > rows
}
