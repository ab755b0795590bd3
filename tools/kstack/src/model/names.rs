// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Function names: demangling and compiler suffixes.

pub(crate) mod cpp;
mod pattern;

use std::borrow::Cow;
use std::fmt;

pub use pattern::Pattern;

/// The longest demangled name. A mangled name can refer to its own parts, so a short one could
/// expand to gigabytes.
const MAX_DEMANGLED: usize = 16 << 10;

/// Suffixes of a function that the compiler changed but that is still the whole function.
const VARIANTS: [&str; 4] = ["isra", "constprop", "specialized", "argprom"];
/// Suffixes that only make a local name unique.
const UNIQUIFIERS: [&str; 4] = ["llvm", "lto_priv", "__uniq", "localalias"];

/// Every module has these aliases of functions that have better names.
pub(crate) const MODULE_ALIASES: [&str; 2] = ["init_module", "cleanup_module"];
/// LLVM's name, before a number, for instructions that it has moved out of several functions.
pub(crate) const OUTLINED: &str = "OUTLINED_FUNCTION_";

/// A string that refuses to grow beyond [`MAX_DEMANGLED`].
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

/// The source's name for a Rust or C++ symbol, without hashes. Other names come back unchanged.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    if !symbol.starts_with("_R") && !symbol.starts_with("_Z") {
        return Cow::Borrowed(symbol);
    }
    let mut name = Bounded(String::new());
    let written = if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        fmt::write(&mut name, format_args!("{rust:#}"))
    } else if let Ok(cpp) = cpp_demangle::Symbol::new(symbol) {
        cpp.structured_demangle(&mut name, &Default::default())
    } else {
        Err(fmt::Error)
    };
    written.map_or(Cow::Borrowed(symbol), |()| Cow::Owned(name.0))
}

/// Drops the dotted suffixes of `name` that are numbers or are `unwanted`.
fn without_suffixes(name: &str, unwanted: impl Fn(&str) -> bool) -> Cow<'_, str> {
    if name.starts_with(OUTLINED) {
        return Cow::Borrowed(OUTLINED);
    } else if !name.contains('.') {
        return Cow::Borrowed(name);
    }
    let mut pieces = name.split('.');
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        // Demangled C++ spells a suffix as `f() [clone .isra.0]`.
        let word = piece.trim_end_matches(']');
        let is_number = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
        if !is_number && !unwanted(word) {
            kept.push('.');
            kept.push_str(piece);
        }
    }
    Cow::Owned(kept)
}

/// `name` without the numbers that change from build to build: `f.isra.0` gives `f.isra`.
pub fn unnumbered(name: &str) -> Cow<'_, str> {
    without_suffixes(name, |suffix| UNIQUIFIERS.contains(&suffix))
}

/// The function that `name` is a whole copy of: `f.isra.0` gives `f`, `f.part.0` gives `f.part`.
pub fn original(name: &str) -> Cow<'_, str> {
    without_suffixes(name, |suffix| {
        UNIQUIFIERS.contains(&suffix) || VARIANTS.contains(&suffix)
    })
}

/// `name` as the source has it, without any suffix.
pub fn stem(name: &str) -> &str {
    name.split_once('.').map_or(name, |(stem, _)| stem)
}

/// `name` as a call in the source spells it: `<a::B<T> as c::D>::f::<U>` gives `a::B::f`.
pub fn plain_path(name: &str) -> String {
    let mut path = String::new();
    // `in_qualifier` holds within the leading `<...>`, and `in_trait` after its ` as `.
    let (mut in_qualifier, mut in_trait) = (name.starts_with('<'), false);
    let mut nesting = 0_usize;
    let mut rest = &name[usize::from(in_qualifier)..];
    while let Some(c) = rest.chars().next() {
        in_trait |= in_qualifier && nesting == 0 && rest.starts_with(" as ");
        match c {
            '<' => nesting += 1,
            '>' if nesting > 0 => nesting -= 1,
            '>' => (in_qualifier, in_trait) = (false, false),
            '(' | '.' if nesting == 0 && !in_qualifier => break,
            _ if nesting == 0 && !in_trait => path.push(c),
            _ => {}
        }
        rest = &rest[c.len_utf8()..];
    }
    path.replace("::::", "::").trim_end_matches("::").to_owned()
}

/// A Rust function's name without its generic arguments, which can fill a line.
pub fn brief(function: &str) -> Cow<'_, str> {
    if function.contains('<') && !function.ends_with(')') {
        plain_path(function).into()
    } else {
        function.into()
    }
}

/// Whether the kernel can show a module under `name`.
pub(crate) fn is_module_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The components of a source path, written with either kind of slash.
pub fn path_components(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split(['/', '\\'])
        .filter(|component| !matches!(*component, "" | "."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demangles_without_hashes() {
        assert_eq!(demangle("_ZN4demo4walk17h0123456789abcdefE"), "demo::walk");
        assert_eq!(demangle("_RNvCs1234_4demo4walk"), "demo::walk");
        assert_eq!(demangle("_ZN2ns3putEi"), "ns::put(int)");
        assert_eq!(demangle("_Reset"), "_Reset");
        assert_eq!(demangle("i"), "i");
    }

    #[test]
    fn suffixes() {
        assert_eq!(unnumbered("f.part.0.isra.12"), "f.part.isra");
        assert_eq!(unnumbered("f.llvm.8812345"), "f");
        assert_eq!(unnumbered("log(char*, ...)"), "log(char*, ...)");
        assert_eq!(original("f.part.0.isra.12"), "f.part");
        assert_eq!(stem("f.part.0.isra.12"), "f");
    }

    #[test]
    fn plain_paths() {
        assert_eq!(plain_path("<a::B<T> as c::D<E>>::f::<U>"), "a::B::f");
        assert_eq!(plain_path("<a::Device>::probe"), "a::Device::probe");
        assert_eq!(plain_path("ns::put(int)"), "ns::put");
        assert_eq!(plain_path("fill.isra.0"), "fill");
    }
}
