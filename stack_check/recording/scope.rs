// SPDX-License-Identifier: GPL-2.0

//! Which calls a recording is to keep.

use crate::{
    common::{
        filter::{syntax, Filter, Matcher},
        symbols::{copy_of, Symbols},
    },
    kapi::{module::Module, trace::ftrace::Glob},
    stack_check::through::patterns::Patterns,
};
use kernel::prelude::*;

/// A filter that also applies to the modules that are loaded later.
#[derive(Default)]
pub(crate) struct RecordingFilter {
    pub(in crate::stack_check) filter: Filter,
    words: KVec<KVec<u8>>,
    matcher: Matcher,
}

impl RecordingFilter {
    pub(crate) fn add(&mut self, word: &[u8], symbols: &Symbols) -> Result {
        let copy = copy_of(word)?;
        self.words.reserve(1, GFP_KERNEL)?;
        self.filter
            .apply_or_expect(word, &mut self.matcher, symbols)?;
        Ok(self.words.push(copy, GFP_KERNEL)?)
    }

    pub(in crate::stack_check) fn try_clone(&self) -> Result<Self> {
        let (filter, mut words) = (self.filter.try_clone()?, KVec::new());
        for word in &self.words {
            words.push(copy_of(word)?, GFP_KERNEL)?;
        }
        Ok(Self {
            filter,
            words,
            matcher: Matcher::default(),
        })
    }

    /// Whether a word names `module`. Matching the words again takes too long to do for any other.
    pub(in crate::stack_check) fn names(&self, module: &Module) -> Result<bool> {
        for word in &self.words {
            if let Some(named) = syntax::parse(word).and_then(|pattern| pattern.module) {
                if Glob::new(named.name)?.matches(module.name()) != named.inverted {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Adds what the words match now.
    pub(in crate::stack_check) fn match_again(&mut self, symbols: &Symbols) -> Result {
        let mut matcher = Matcher::default();
        for word in &self.words {
            match self.filter.apply_or_expect(word, &mut matcher, symbols) {
                // Its functions have been unloaded.
                Err(EINVAL) => {}
                result => result?,
            }
        }
        Ok(())
    }
}

/// Every call, those of some functions, or those whose chains pass through some code.
#[derive(Default)]
pub(crate) struct Scope {
    pub(crate) filter: RecordingFilter,
    pub(crate) through: Patterns,
    /// The bound of a lean recording, which takes no patterns.
    pub(crate) lean: Option<usize>,
    /// Whether the recording ends when anyone else wants the hook.
    pub(crate) yields: bool,
}
