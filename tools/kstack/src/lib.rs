// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Stack frame sizes, deltas and worst cases of Linux kernel binaries.
//!
//! [`input::read_frames`] lists the frames of any input, and an [`input::Reader`] also tells of its
//! progress and of code that it could not measure. For more than frames, load a
//! [`program::Program`]; its [`binary::Binary`]s have the calls and the debug information, and a
//! [`graph::CallGraph`] of it has the deepest chains. None of these prints anything.
//!
//! ```no_run
//! use kstack::{graph::CallGraph, names::Pattern, program::Program};
//!
//! let program = Program::load(&["vmlinux", "driver.ko"])?;
//! let graph = CallGraph::new(&program, &[Pattern::new("panic")]);
//! // The row `vfs_read+0x9c` of a stack trace.
//! for symbol in program.definitions("vfs_read") {
//!     let debug_info = program.binary(symbol.function).debug_info()?;
//!     let lines = debug_info.source_frames(symbol.address + 0x9c - 1)?;
//!     let locals = debug_info.locals(program.function(symbol.function))?;
//!     println!("{lines:?} {locals:?} {}", graph.worst(symbol.function).total);
//! }
//! # anyhow::Ok(())
//! ```

// The layers, from the bottom. Each names only those listed before it.
mod model;

mod readers;

mod analyses;

mod live;

mod output;

mod commands;

pub use analyses::{delta, graph};
#[doc(hidden)]
pub use commands::{exercise_pointers, exercise_report, main};
pub use model::{arch, frame, function, names, source};
pub use readers::{binary, debug_info, input, program};
