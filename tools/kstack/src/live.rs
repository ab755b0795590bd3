// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The layer that drives the running kernel: what it offers, and its tracers.

mod c_tracer;
pub mod control;
pub mod diagnosis;
pub mod latency;
pub mod lean;
pub mod module;
mod record_file;
pub mod sleep;
pub mod system;
pub mod tracer;
pub mod watch;
pub mod workload;

use crate::model::recording::Recording;

/// The tables of either stack tracer at one moment.
struct Snapshot {
    recording: Recording,
    /// Whether the tracer was on.
    is_enabled: bool,
}
