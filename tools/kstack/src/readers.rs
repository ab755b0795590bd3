// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The layer that turns files into the model.
//!
//! A file's [`content`] is an ELF file or text. A [`binary`] is an [`elf`] file with the [`layout`]
//! of each function's frame and its [`debug_info`]. [`input`] reads the frames of any file or build
//! directory, and a [`program`] joins binaries that call each other. A [`recording_file`] is JSON,
//! or text with [`stack_trace`] tables or the messages of a kernel log. A boot [`image`] becomes an
//! ELF file, and [`places`] tells where the files that belong to a binary are. [`flow`] follows the
//! values within a function.

pub mod binary;
mod compression;
pub mod content;
pub mod debug_info;
mod elf;
pub mod flow;
mod image;
mod image_format;
pub mod input;
mod kernel_log;
mod layout;
mod mail;
pub mod places;
pub mod program;
pub mod recording_file;
pub mod stack_trace;
mod text;
pub mod user_symbols;

pub(crate) use elf::StoredPointer;
