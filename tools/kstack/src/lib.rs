// SPDX-License-Identifier: GPL-2.0

//! Stack frame sizes, deltas and worst cases of Linux kernel binaries.

pub mod cli;
mod commands;
pub mod names;
pub mod terminal;
