// SPDX-License-Identifier: GPL-2.0

//! Finds the deepest kernel stacks, and records where tasks sleep.
//!
//! The module is a struct of registrations. Each undoes itself when dropped, so neither unloading
//! nor a failed load needs code of its own.

mod arch;
mod filter;
mod kapi;
mod stack_check;
mod stats;
mod symbols;
mod tracefs_files;

use core::ops::Range;
use filter::Filter;
use kapi::{
    debugfs::Directory,
    notifier::{Notifier, TextListener},
    params,
};
use kernel::{prelude::*, sync::Arc};
use stack_check::{control::Control, Tracer};
use stats::Stats;
use symbols::{Escaped, Symbols};

module! {
    type: RustStackTracer,
    name: "rust_stack_tracer",
    description: "Stack tracer and sleep backtraces",
    license: "GPL",
}

/// Fields are dropped in order: the ways in go first.
struct RustStackTracer {
    _files: tracefs_files::Files,
    _directory: Directory,
    _on_panic: Notifier<Tracer>,
    _on_stack_overflow: Notifier<Tracer>,
    _on_text_going: Notifier<AddressHolders>,
}

impl kernel::Module for RustStackTracer {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let symbols = Symbols::new()?;
        let stats = Arc::new(Stats::default(), GFP_KERNEL)?;
        let tracer = Tracer::new(symbols.clone(), stats.clone())?;
        let control = Control::new(tracer.clone())?;

        let holders = AddressHolders {
            symbols,
            control: control.clone(),
        };
        let on_text_going = Notifier::on_text_going(Arc::new(holders, GFP_KERNEL)?)?;
        let on_panic = Notifier::on_panic(tracer.clone())?;
        let on_stack_overflow = Notifier::on_stack_overflow(tracer)?;
        apply_parameters(&control)?;

        let mut directory = Directory::new(c"rust_stack_tracer")?;
        Ok(Self {
            _files: tracefs_files::Files::new(&mut directory, &control, &stats)?,
            _directory: directory,
            _on_panic: on_panic,
            _on_stack_overflow: on_stack_overflow,
            _on_text_going: on_text_going,
        })
    }
}

fn apply_parameters(control: &Control) -> Result {
    let mut filter = Filter::default();
    let words = params::filter().split(|&byte| byte == b',' || filter::syntax::is_separator(byte));
    for word in words.filter(|word| !word.is_empty()) {
        if let Err(error) = filter.apply(word, control.symbols()) {
            kapi::log::error(format_args!(
                "filter: '{}' matches no function that can be traced",
                Escaped(word)
            ));
            // A built-in tracer gets no second chance, so it starts without that pattern.
            if cfg!(MODULE) {
                return Err(error);
            }
        }
    }
    control.set_filter(filter)?;
    control.set_enabled(params::enabled().into())
}

/// Everything that holds addresses of other modules' text.
struct AddressHolders {
    symbols: Arc<Symbols>,
    control: Arc<Control>,
}

impl TextListener for AddressHolders {
    fn text_going(&self, range: Range<usize>) {
        let mut names = self.symbols.names();
        self.control.tracer.text_going(&range, &mut names);
        names.retire(range);
        self.control.text_gone(&names);
    }
}
