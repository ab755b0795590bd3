// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A code address in the kernel, as the kernel prints it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::frame::Address;
use crate::model::names;

/// What the module prints for frames that it could not tell apart.
const UNKNOWN: &str = "[unknown]";

/// What the module prints for the random offset of a system call.
const RANDOM_OFFSET: &str = "[random_offset]";

/// A symbol with an offset, a bare address, or `[unknown]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The demangled name, or else the address, or else `[unknown]`.
    pub function: String,
    /// The mangled name, if it differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    /// The distance from the symbol.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// The module, unless the code is the kernel's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// Only where there is no symbol.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
}

impl Location {
    /// The location of a frame of which nothing is known.
    pub fn unknown() -> Self {
        Self::named(UNKNOWN)
    }

    /// The function that the linker knows as `symbol`.
    pub fn named(symbol: &str) -> Self {
        let function = names::demangle(symbol).into_owned();
        Self {
            symbol: (function != symbol).then(|| symbol.to_owned()),
            function,
            offset: None,
            module: None,
            address: None,
        }
    }

    /// Reads the location that `words` start with, and ignores what follows it.
    ///
    /// It is `name`, `name+0x1/0x2` or either with `[module]`, an address, or an address and then
    /// one of the others.
    pub fn parse(words: &[&str]) -> Option<Self> {
        let (&first, rest) = words.split_first()?;
        if first == UNKNOWN || first == RANDOM_OFFSET {
            return Some(Self::named(first));
        }
        let Some(address) = parse_address(first) else {
            return Self::parse_symbol(words);
        };
        let named = Self::parse_symbol(rest).filter(|location| location.offset.is_some());
        named.or(Some(Self {
            address: Some(Address(address)),
            ..Self::named(&format!("{address:#x}"))
        }))
    }

    /// As [`Location::parse`], for a piece of a line that the kernel wrote.
    pub fn from_text(text: &str) -> Self {
        Self::parse(&text.split_whitespace().collect::<Vec<_>>()).unwrap_or_else(Self::unknown)
    }

    fn parse_symbol(words: &[&str]) -> Option<Self> {
        let (&first, rest) = words.split_first()?;
        let (symbol, offset) = match first.split_once("+0x") {
            Some((symbol, numbers)) => {
                let offset = numbers.split(|c: char| !c.is_ascii_hexdigit()).next()?;
                (symbol, Some(u64::from_str_radix(offset, 16).ok()?))
            }
            None => (first, None),
        };
        if symbol.is_empty() || symbol.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        // A build id may follow the module's name inside the brackets.
        let module = (rest.first().and_then(|word| word.strip_prefix('[')))
            .map(|name| name.trim_end_matches(']'))
            .filter(|name| names::is_module_name(name));
        Some(Self {
            offset,
            module: module.map(str::to_owned),
            ..Self::named(symbol)
        })
    }

    /// The name that the linker knows, if there is one.
    pub fn symbol(&self) -> Option<&str> {
        (self.address.is_none() && self.function != UNKNOWN && !self.is_random_offset())
            .then(|| self.symbol.as_deref().unwrap_or(&self.function))
    }

    /// Whether it stands for frames of which nothing is known.
    pub fn is_unknown(&self) -> bool {
        self.function == UNKNOWN
    }

    /// Whether it stands for the random offset, which is no frame that anyone could shrink.
    pub fn is_random_offset(&self) -> bool {
        self.function == RANDOM_OFFSET
    }

    /// The function that it is in, without an offset or a compiler's suffix.
    pub fn whole_function(&self) -> Self {
        let whole = self.symbol().map(|symbol| Self::named(names::stem(symbol)));
        Self {
            module: self.module.clone(),
            ..whole.unwrap_or_else(|| self.clone())
        }
    }

    /// `symbol [module]`, as the kernel names its function.
    pub fn function_symbol(&self) -> String {
        self.with_symbol(None).to_string()
    }

    /// `symbol+0x1 [module]`, as the kernel names it.
    pub fn site_symbol(&self) -> String {
        self.with_symbol(self.offset).to_string()
    }

    fn with_symbol(&self, offset: Option<u64>) -> Self {
        Self {
            function: self.symbol().unwrap_or(UNKNOWN).to_owned(),
            offset,
            ..self.clone()
        }
    }

    /// Whether it has an offset, is an address or is in brackets, so that it cannot be a word of a
    /// sentence.
    pub fn cannot_be_prose(&self) -> bool {
        self.offset.is_some() || self.symbol().is_none()
    }

    /// The function and its module, without the offset.
    pub fn name(&self) -> String {
        match &self.module {
            Some(module) => format!("{} [{module}]", self.function),
            None => self.function.clone(),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        if let Some(offset) = self.offset {
            write!(f, "+{offset:#x}")?;
        }
        (self.module.as_ref()).map_or(Ok(()), |module| write!(f, " [{module}]"))
    }
}

/// Reads `0xADDRESS`, `[<ADDRESS>]`, `<ADDRESS>` or a whole 64-bit address without a prefix.
fn parse_address(word: &str) -> Option<u64> {
    let bare = word.trim_matches(['[', '<', '>', ']']);
    let digits = bare.strip_prefix("0x").unwrap_or(bare);
    let is_marked = digits.len() < word.len() || digits.len() == 16;
    u64::from_str_radix(digits, 16).ok().filter(|_| is_marked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_spelling() {
        for (text, shown) in [
            ("vfs_read+0x9c/0x350", "vfs_read+0x9c"),
            ("f.isra.0+0x5/0x30 [ext4] <- here", "f.isra.0+0x5 [ext4]"),
            ("f+0x5/0x30 [ext4 0123abcd]", "f+0x5 [ext4]"),
            ("f+0x5/0x30 [...]", "f+0x5"),
            ("[<ffffffff81000010>] f+0x10/0x20", "f+0x10"),
            ("0xffffffff81000010 f+0x10/0x20 [m]", "f+0x10 [m]"),
            ("0xffffffffa0000010 oops", "0xffffffffa0000010"),
            ("ffffffff81000010", "0xffffffff81000010"),
            ("_RNvCs1234_4demo4walk+0x8/0x40", "demo::walk+0x8"),
            ("add", "add"),
            ("[unknown]", "[unknown]"),
        ] {
            assert_eq!(Location::from_text(text).to_string(), shown);
        }
    }
}
