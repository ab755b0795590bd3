// SPDX-License-Identifier: GPL-2.0

//! Sets of traced functions, chosen with ftrace's filter syntax.
//!
//! ftrace exports neither its filter files nor `:mod:`. So we keep the set ourselves, and hand
//! ftrace the finished one.

mod matcher;
pub(crate) mod syntax;

use super::symbols::{Names, StoredAddress, Symbols};
use crate::kapi::{
    alloc::{retain, zeroed},
    cpu::cond_resched_killable,
    fs::text::Text,
    kallsyms::{NameBuffer, Style},
    sort::sort,
    trace::ftrace::{is_freed_init_text, Glob},
};
use core::ops::Range;
use kernel::prelude::*;
pub(crate) use matcher::Matcher;
use syntax::ModulePattern;

/// A set of call sites.
pub(crate) struct Filter {
    /// The addresses of the call sites, sorted, as they were in `epoch`.
    sites: KVVec<usize>,
    epoch: usize,
    /// Whether sites were unloaded, or are yet to be loaded. That must not turn a narrow filter into
    /// one of all functions.
    has_absent_sites: bool,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            sites: KVVec::new(),
            epoch: 0,
            has_absent_sites: false,
        }
    }
}

impl Filter {
    pub(crate) fn sites(&self) -> &[usize] {
        &self.sites
    }

    /// Whether no function has been chosen, which is not the same as all of them having gone.
    pub(crate) fn is_unset(&self) -> bool {
        self.sites.is_empty() && !self.has_absent_sites
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        let mut sites = KVVec::new();
        sites.extend_from_slice(&self.sites, GFP_KERNEL)?;
        Ok(Self { sites, ..*self })
    }

    /// Drops the sites whose code may have gone since the filter was last looked at.
    pub(crate) fn refresh(&mut self, names: &Names<'_>) {
        let epoch = self.epoch;
        self.drop_sites(names.epoch(), |site| names.is_stale(site, epoch));
    }

    /// Drops the sites in `gone` from an installed filter, and calls `install` if there were any.
    ///
    /// `gone` is the text that was unloaded last, and no other has its addresses yet. An installed
    /// filter is told of every range, so it need not rely on the log, which merges them.
    pub(crate) fn remove_unloaded(
        &mut self,
        gone: &Range<usize>,
        symbols: &Symbols,
        install: impl FnOnce(&Self) -> Result,
    ) {
        if self.drop_sites(symbols.epoch(), |site| gone.contains(&site)) && install(self).is_err() {
            pr_warn!("an unloaded module's functions could not be taken out of the filter\n");
        }
    }

    fn drop_sites(&mut self, epoch: usize, has_gone: impl Fn(usize) -> bool) -> bool {
        let before = self.sites.len();
        retain(&mut self.sites, |site| {
            !has_gone(site) && !is_freed_init_text(site)
        });
        self.epoch = epoch;
        self.has_absent_sites |= self.sites.len() != before;
        self.sites.len() != before
    }

    /// Adds or removes what one word matches, or changes nothing.
    ///
    /// As with the C tracer, no match is `EINVAL`, or `ENODEV` for a word that names a module.
    pub(crate) fn apply(
        &mut self,
        word: &[u8],
        matcher: &mut Matcher,
        symbols: &Symbols,
    ) -> Result {
        let pattern = syntax::parse(word).ok_or(EINVAL)?;
        let no_match = pattern.module.as_ref().map_or(EINVAL, |_| ENODEV);
        // Matching waits for ftrace, so the names are not locked meanwhile.
        let names = symbols.names();
        let (epoch, unloading) = (names.epoch(), names.recently_unloaded());
        let changes = names.changes();
        drop(names);
        let mut matched = matcher.sites(pattern.function, changes)?;
        if let Some(module) = &pattern.module {
            matched = in_module(&matched, module)?;
        }

        let names = symbols.names();
        self.refresh(&names);
        retain(&mut matched, |site| {
            !names.is_stale(site, epoch) && !unloading.contains(site)
        });
        drop(names);
        if matched.is_empty() {
            return Err(no_match);
        }
        sort(&mut matched);

        // Taking the matches out first also keeps an addition from making duplicates.
        self.sites.reserve(matched.len(), GFP_KERNEL)?;
        retain(&mut self.sites, |site| {
            matched.binary_search(&site).is_err()
        });
        if !pattern.remove {
            merge(&mut self.sites, &matched)?;
        }
        Ok(())
    }

    /// As [`Self::apply`], but a word that names a module may match nothing until that is loaded.
    pub(crate) fn apply_or_expect(
        &mut self,
        word: &[u8],
        matcher: &mut Matcher,
        symbols: &Symbols,
    ) -> Result {
        match self.apply(word, matcher, symbols) {
            Err(ENODEV) => {
                self.has_absent_sites |= syntax::parse(word).is_some_and(|it| !it.remove);
                Ok(())
            }
            result => result,
        }
    }

    /// Writes one function a line.
    pub(crate) fn show(&mut self, out: &mut Text, symbols: &Symbols) -> Result {
        let mut names = symbols.names();
        self.refresh(&names);
        for &address in &*self.sites {
            let stored = StoredAddress {
                address,
                epoch: self.epoch,
                style: Style::Function,
            };
            names.write(out, stored).map_err(|_| ENOMEM)?;
            writeln!(out)?;
            cond_resched_killable()?;
        }
        Ok(())
    }
}

fn in_module(candidates: &[usize], module: &ModulePattern<'_>) -> Result<KVVec<usize>> {
    let mut buffer = zeroed::<NameBuffer>()?;
    let glob = Glob::new(module.name)?;
    let mut sites = KVVec::new();
    for &site in candidates {
        let name = buffer.function(site).and_then(|function| function.module);
        if name.is_some_and(|name| glob.matches(name)) != module.inverted {
            sites.push(site, GFP_KERNEL)?;
        }
        cond_resched_killable()?;
    }
    Ok(sites)
}

/// Adds the sorted `more` to the sorted `sites`, from the end so that none is overwritten.
fn merge(sites: &mut KVVec<usize>, more: &[usize]) -> Result {
    let mut unmoved = sites.len();
    sites.extend_from_slice(more, GFP_KERNEL)?;
    for (lower, &new) in more.iter().enumerate().rev() {
        while unmoved > 0 && sites.get(unmoved - 1).is_some_and(|&old| old > new) {
            sites.swap(unmoved - 1, unmoved + lower);
            unmoved -= 1;
        }
        *sites.get_mut(unmoved + lower).ok_or(EINVAL)? = new;
    }
    Ok(())
}
