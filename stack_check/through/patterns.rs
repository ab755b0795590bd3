// SPDX-License-Identifier: GPL-2.0

//! Chooses code by its name, so that it need have no ftrace sites and need not be loaded yet.

use crate::{
    common::{filter::syntax, symbols::copy_of},
    kapi::{kallsyms::Function, trace::ftrace::Glob},
};
use kernel::prelude::*;

struct Pattern {
    word: KVec<u8>,
    remove: bool,
    function: Glob,
    /// Without one, `function` may also match the name of a module.
    module: Option<ModulePattern>,
}

struct ModulePattern {
    inverted: bool,
    name: Glob,
}

/// Words in the syntax of filters. The last one that matches decides.
#[derive(Default)]
pub(crate) struct Patterns(KVec<Pattern>);

impl Patterns {
    /// The most words. The hook tries each on every new address.
    const MAX: usize = 64;

    /// Fails with `EINVAL` for a malformed word, and with `E2BIG` for one too many.
    pub(crate) fn add(&mut self, word: &[u8]) -> Result {
        let parsed = syntax::parse(word).ok_or(EINVAL)?;
        if self.0.len() == Self::MAX {
            return Err(E2BIG);
        }
        let module = parsed.module.map(|module| {
            let inverted = module.inverted;
            Glob::new(module.name).map(|name| ModulePattern { inverted, name })
        });
        let without_suffix = parsed.function.split(|&byte| byte == b'.').next();
        let pattern = Pattern {
            word: copy_of(word)?,
            remove: parsed.remove,
            function: Glob::new(without_suffix.unwrap_or_default())?,
            module: module.transpose()?,
        };
        Ok(self.0.push(pattern, GFP_KERNEL)?)
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::default();
        self.0
            .iter()
            .try_for_each(|pattern| copy.add(&pattern.word))?;
        Ok(copy)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn choose(&self, function: &Function<'_>) -> bool {
        let is_in = |glob: &Glob| function.module.is_some_and(|name| glob.matches(name));
        let matches = |pattern: &&Pattern| match &pattern.module {
            Some(module) => {
                is_in(&module.name) != module.inverted && pattern.function.matches(function.name)
            }
            None => pattern.function.matches(function.name) || is_in(&pattern.function),
        };
        (self.0.iter().rev().find(matches)).is_some_and(|pattern| !pattern.remove)
    }
}
