// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Runs the commands that read binaries on code that is compiled for each test.
//!
//! The tests need gcc, g++, aarch64-linux-gnu-gcc, binutils, rustc, clang, ld.lld, llvm-objcopy,
//! dwz,
//! gzip, xz, zstd, bzip2, lz4 and lzop. `LLVM` gives the version suffix of the LLVM tools; the default is `-19`.

mod architectures;
mod check;
mod command_line;
mod compilers;
mod delta;
mod explain;
mod growth;
mod headroom;
mod images;
mod input_limits;
mod inputs;
mod kernel_logs;
mod layers;
mod overflows;
mod pasted_frames;
mod pasted_tables;
mod peaks_and_limits;
mod predictions;
mod prologues;
mod properties;
mod recordings;
mod sleeps;
mod split_debug;
mod support;
mod symbols;
mod unmeasured_code;
mod worst;
