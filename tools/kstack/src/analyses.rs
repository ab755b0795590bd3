// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The layer that computes results from frames, binaries and recordings that have been read.

pub mod coverage;
pub mod delta;
mod error_paths;
pub mod graph;
pub mod growth;
pub mod headroom;
pub mod inference;
pub mod listed_sizes;
pub mod lock_trees;
mod paths;
pub mod pointers;
pub mod recorded_binaries;
