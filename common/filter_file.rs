// SPDX-License-Identifier: GPL-2.0

//! A file that behaves like ftrace's filter files.
//!
//! Each descriptor edits a copy of the filter, which takes effect in one step when it is closed.

use super::{
    filter::{syntax::is_separator, Filter, Matcher},
    plain_file::State,
    symbols::Symbols,
};
use crate::kapi::{
    fs::{
        file::{Access, File},
        text::Text,
    },
    kallsyms::MAX_NAME_LEN,
};
use kernel::{prelude::*, sync::Arc, uaccess::UserSliceReader};

/// Something that has a filter.
pub(crate) trait Filtered: State {
    /// What the file shows while no function has been chosen.
    const WHEN_UNSET: &'static str;

    fn symbols(&self) -> &Symbols;

    fn filter(&self) -> Result<Filter>;

    fn set_filter(&self, filter: Filter) -> Result;
}

pub(crate) struct FilterFile<T>(pub(crate) Arc<T>);

pub(crate) struct Edit {
    filter: Filter,
    matcher: Matcher,
    writable: bool,
    /// A word can be spread over several writes.
    word: KVec<u8>,
    accepted: bool,
    refused: bool,
}

impl Edit {
    /// Reads up to the end of one word, as ftrace does. Returns whether it got there.
    fn read_word(&mut self, input: &mut UserSliceReader) -> Result<bool> {
        while !input.is_empty() {
            let byte: u8 = input.read()?;
            if is_separator(byte) {
                if !self.word.is_empty() {
                    return Ok(true);
                }
            } else if self.word.len() == MAX_NAME_LEN {
                return Err(EINVAL);
            } else {
                self.word.push(byte, GFP_KERNEL)?;
            }
        }
        Ok(false)
    }

    fn apply_word(&mut self, symbols: &Symbols) -> Result {
        let word = core::mem::take(&mut self.word);
        self.filter.apply(&word, &mut self.matcher, symbols)?;
        self.accepted = true;
        Ok(())
    }
}

impl<T: Filtered> File for FilterFile<T> {
    type Open = Edit;

    fn open(&self, access: Access) -> Result<Edit> {
        if access.write {
            self.0.check_writable()?;
        }
        Ok(Edit {
            filter: if access.write && access.truncate {
                Filter::default()
            } else {
                self.0.filter()?
            },
            matcher: Matcher::default(),
            writable: access.write,
            word: KVec::new(),
            accepted: false,
            refused: false,
        })
    }

    fn show(&self, edit: &mut Edit, out: &mut Text) -> Result {
        if edit.filter.is_unset() {
            return write!(out, "{}", T::WHEN_UNSET);
        }
        edit.filter.show(out, self.0.symbols())
    }

    fn write(&self, edit: &mut Edit, input: &mut UserSliceReader) -> Result {
        let result = match edit.read_word(input) {
            Ok(true) => edit.apply_word(self.0.symbols()),
            other => other.map(drop),
        };
        if result.is_err() {
            edit.word = KVec::new();
            edit.refused = true;
        }
        result
    }

    fn release(&self, edit: &mut Edit) {
        if !edit.word.is_empty() {
            edit.refused |= edit.apply_word(self.0.symbols()).is_err();
        }
        // A mistyped `echo name > file` must not clear the filter and so trace everything.
        if edit.writable && (edit.accepted || !edit.refused) {
            if let Err(error) = self.0.set_filter(core::mem::take(&mut edit.filter)) {
                pr_warn!(
                    "the filter could not be changed: error {}\n",
                    error.to_errno()
                );
            }
        }
    }
}
